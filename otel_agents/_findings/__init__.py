"""What goes wrong across many runs, and what sets those runs apart from the sound ones."""
