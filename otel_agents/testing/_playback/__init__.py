"""Records the calls of a run in a file, and answers a later run's calls from it."""
