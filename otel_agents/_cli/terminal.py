"""Output. What comes from a trace is the user's text, and never markup or a control sequence."""

import json
import os
import re
import sys
from datetime import datetime
from typing import Any, NoReturn

from rich.console import Console
from rich.text import Text

from otel_agents._values.privacy import utf8_safe

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class UsageError(Exception):
    """Bad usage or input: exit code 2."""


def reader_left() -> NoReturn:
    """The pipe is closed, as by `| head`. Exit as a shell tool does, since Rich's and Typer's 1 means a violation."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise SystemExit(141)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        reader_left()


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    made = _Console(file=stream, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = max(made.width, 120)
    return made


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(_spelled_out, utf8_safe(str(text))), style)


def visible(text: str) -> str:
    """For a page: line breaks and tabs stay. Other controls are spelled out, as one could reverse what is around it."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in "\n\t" else _spelled_out(match), text)


def _spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def json_text(value: Any, *, indent: int | None = None, ascii_only: bool = False) -> str:
    """With control characters escaped, including those that JSON would let through."""
    text = utf8_safe(json.dumps(value, ensure_ascii=ascii_only, indent=indent))
    return re.sub("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]", lambda match: f"\\u{ord(match[0]):04x}", text)


def print_json(value: Any) -> None:
    text = json_text(value, indent=2, ascii_only=not (sys.stdout.encoding or "").lower().startswith("utf"))
    try:
        print(text, flush=True)
    except BrokenPipeError:
        reader_left()


def fail(message: str) -> None:
    console(stderr=True).print(plain("error: ", "bold red") + plain(message), soft_wrap=True)


def note(message: str) -> None:
    """Something to know beside the result. It goes to standard error, so JSON output stays JSON."""
    console(stderr=True).print(plain(f"note: {message}", "yellow"), soft_wrap=True)


def clock(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9).strftime("%Y-%m-%d %H:%M:%S")


def duration(start: int, end: int) -> str:
    seconds = (end - start) / 1e9
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"
