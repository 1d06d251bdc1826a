"""Golden cases: their format, and how they are made from a trace or a checkpointer."""
