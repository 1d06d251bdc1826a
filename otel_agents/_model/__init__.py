"""A run and its parts, to spans and back."""
