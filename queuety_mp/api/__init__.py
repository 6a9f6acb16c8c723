"""What users call: the builder, runs and the one-line forms."""
