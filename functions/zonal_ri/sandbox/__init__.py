"""Stand-ins for AWS, for the demo, local trials and the tests. Nothing here can reach real AWS."""
