"""Reads the sentences, figures, dates, quotations and citations of a text. It knows nothing of runs."""
