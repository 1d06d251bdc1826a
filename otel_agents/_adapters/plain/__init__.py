"""Traces agents that are plain Python functions."""

#: The name of every function that `traceable` has wrapped.
agent_names: set[str] = set()
