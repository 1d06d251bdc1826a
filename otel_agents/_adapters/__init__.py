"""Connects the recorder to LangGraph, LangChain and plain Python."""
