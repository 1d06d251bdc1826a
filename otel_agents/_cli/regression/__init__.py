"""The commands for regression tests."""
