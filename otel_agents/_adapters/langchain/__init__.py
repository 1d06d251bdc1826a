"""Records the model, tool and retriever calls that nodes make."""
