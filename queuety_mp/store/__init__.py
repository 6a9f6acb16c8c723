"""Runs on disk. Sees only bytes and JSON."""
