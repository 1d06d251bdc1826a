"""What can go wrong in reading stored runs."""

#: The most that is read in one piece, uncompressed: a JSON document or line, a server's answer, a row of the store.
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_TRACE_BYTES = 2**30


class StorageError(Exception):
    """The message names the cause, for a person to read."""


def too_large(what: str, limit: int) -> StorageError:
    return StorageError(f"{what} is too large: the limit is {limit / 2**20:g} MiB, uncompressed")
