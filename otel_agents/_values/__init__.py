"""Snapshot, diff, scrub, encode and restore a value."""
