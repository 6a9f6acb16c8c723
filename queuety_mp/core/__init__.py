"""Decisions, as pure code: no I/O and no clock."""
