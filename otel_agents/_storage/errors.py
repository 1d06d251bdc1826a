"""What can go wrong in reading stored runs."""


class StorageError(Exception):
    """The message names the cause, for a person to read."""
