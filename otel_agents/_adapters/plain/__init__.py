"""Traces agents that are plain Python functions."""
