"""Records a run as it happens, whichever engine runs it."""
