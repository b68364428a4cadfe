"""Real programs, started on loopback and stopped again."""
