"""The only place where handlers run."""
