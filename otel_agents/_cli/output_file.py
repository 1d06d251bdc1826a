"""Writes the file that `-o` names."""

import gzip
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from otel_agents._cli.terminal import UsageError, reader_left
from otel_agents._storage.source import RunSource

STANDARD_OUTPUT = Path("-")


def write_output(pieces: Iterable[bytes], output: Path, source: RunSource) -> None:
    """Whole or not at all, and gzipped if its name ends in .gz. `-` is standard output."""
    from otel_agents._storage.whole_file import replacing

    if output == STANDARD_OUTPUT:
        _print(pieces)
        return
    try:
        if output.exists() and not output.is_file():  # a pipe, or a device such as /dev/stdout
            with open(output, "wb") as stream:
                stream.writelines(pieces)
            return
        target = Path(os.path.realpath(output))
        if source.is_kept_in(target):
            raise UsageError(f"{output} is where the runs are read from; choose another file")
        with replacing(target, target.with_name(f".{target.name}.{os.getpid()}.partial")) as file:
            if output.suffix == ".gz":
                with gzip.GzipFile("", "wb", 6, file) as zipped:
                    zipped.writelines(pieces)
            else:
                file.writelines(pieces)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror or error}") from error


def _print(pieces: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        reader_left()
