"""Where a command's result and its complaints go."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.text import Text

from otel_agents._storage.source import RunSource
from otel_agents._views.terminal import console, exit_on_closed_pipe, plain
from otel_agents._views.wording import json_text

STANDARD_OUTPUT = Path("-")


class UsageError(Exception):
    """Bad usage or input: exit code 2."""


def say(*lines: Text | str, stderr: bool = False) -> None:
    """Each stays one line, however long, so that a path or an id in it can be copied."""
    out = console(stderr=stderr)
    for line in lines:
        out.print(plain(line) if isinstance(line, str) else line, soft_wrap=True)


def note(message: str) -> None:
    """Something to know beside the result. It goes to standard error, so JSON output stays JSON."""
    say(plain(f"note: {message}", "yellow"), stderr=True)


def print_json(value: Any) -> None:
    text = json_text(value, indent=2, ascii_only=not (sys.stdout.encoding or "").lower().startswith("utf"))
    try:
        print(text, flush=True)
    except BrokenPipeError:
        exit_on_closed_pipe()


def write_output(pieces: Iterable[bytes], output: Path, source: RunSource) -> None:
    """Writes the file that `-o` names, whole or not at all, and gzipped if it ends in .gz. `-` is standard output."""
    from otel_agents._storage.whole_file import write_whole

    if output == STANDARD_OUTPUT:
        try:
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            exit_on_closed_pipe()
        return
    try:
        if output.exists() and not output.is_file():  # a pipe, or a device such as /dev/stdout
            with open(output, "wb") as stream:
                stream.writelines(pieces)
            return
        target = Path(os.path.realpath(output))
        if source.is_kept_in(target):
            raise UsageError(f"{output} is where the runs are read from; choose another file")
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        write_whole(target, pieces, partial=partial, gzipped=output.suffix.lower() == ".gz")
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror or error}") from error
