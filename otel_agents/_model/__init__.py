"""The read-only `Run` and its parts, as users see them."""
