"""The real handlers and client on AWS in memory, with no HTTP."""
