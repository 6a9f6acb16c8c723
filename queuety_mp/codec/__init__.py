"""Code, values and exceptions to bytes and back."""
