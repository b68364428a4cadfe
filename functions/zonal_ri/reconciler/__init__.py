"""Keeps the ledger true: the recount, and the two things that prompt one."""
