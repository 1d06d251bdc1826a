"""The record as spans, and back."""
