"""Connects the recorder to LangGraph's engine."""
