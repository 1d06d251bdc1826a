"""Records runs as they happen."""
