"""What stands for the reducer's name in a plain pipeline's merges. Stored traces depend on these."""

#: The code between two agents changed the key.
PIPELINE_CODE = "pipeline code"
#: One of several agents that ran at once on the same object edited the key.
CONCURRENT_EDIT = "concurrent edit"
#: Several agents that ran at once returned the key.
LAST_TO_END = "last to end"
#: Agents overlapped on different states, and the record turns from one of these to another.
OTHER_STATE = "another agent's state"
