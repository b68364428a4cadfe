"""Seeded histories of the real handlers, store and client under faults. docs/testing.md has the method."""
