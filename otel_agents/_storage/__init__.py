"""Where finished runs are kept and read from."""
