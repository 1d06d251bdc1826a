"""The mutable record of a run, which the recorder fills and the span reader rebuilds."""
