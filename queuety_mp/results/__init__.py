"""Reads a run's outputs and failures back from its log."""
