"""Starts, watches, stops and replaces workers. Knows no workflows."""
