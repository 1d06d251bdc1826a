"""Where runs are kept: the local store, files, Jaeger and Tempo. They share one error and two limits on size."""

#: The most that is read in one piece, uncompressed: a JSON document or line, a server's answer, a row of the store.
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_TRACE_BYTES = 2**30


class StorageError(Exception):
    """Runs cannot be read as asked. The message names the cause, for a person to read."""

    def __init__(self, message: str, builtin: type[Exception] = ValueError) -> None:
        super().__init__(message)
        #: What `load_run` and `load_runs` raise in its place.
        self.builtin = builtin


def check_size(size: int, what: str, *, whole_trace: bool = False) -> None:
    if size > (limit := MAX_TRACE_BYTES if whole_trace else MAX_DOCUMENT_BYTES):
        raise StorageError(f"{what} is too large: the limit is {limit / 2**20:g} MiB, uncompressed")
