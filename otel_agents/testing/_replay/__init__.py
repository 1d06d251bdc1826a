"""Runs golden cases on the graph of today: replay, drift, blame and explore."""
