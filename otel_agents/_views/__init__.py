"""One account of a run, and the ways to draw it: as text for a terminal, as JSON and as an HTML page."""
