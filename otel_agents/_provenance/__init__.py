"""Where a value or a sentence came from."""
