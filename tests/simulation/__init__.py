"""Seeded histories of the real handlers, store and client under faults. docs/promises.md has the method."""
