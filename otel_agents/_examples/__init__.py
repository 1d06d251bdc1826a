"""Example apps, which a reader can copy."""
