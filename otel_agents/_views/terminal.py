"""Puts text on a terminal. What comes from a trace is the user's text, and never markup or a control sequence.

It lays out boxes itself, since Rich's panels and tables take milliseconds each, which is too slow for a long run.
"""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from rich import box
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from otel_agents._values.privacy import utf8_safe
from otel_agents._views.wording import visible

_STYLES = {"ok": "green", "held": "green", "error": "red", "violated": "bold red", "cached": "cyan", "restored": "cyan"}
_STYLES["dead"] = "red"
_NARROWEST = 12
_LINES_AT_ONCE = 200

_Line = list[Segment]


def exit_on_closed_pipe() -> NoReturn:
    """Exits as a shell tool does when `| head` closes its pipe. Rich and Typer would exit with 1, a violation."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise SystemExit(141)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        exit_on_closed_pipe()


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    made = _Console(file=stream, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = max(made.width, 120)
    return made


def plain(text: object, style: str = "") -> Text:
    text = str(text)
    return Text(text if text.isprintable() else visible(utf8_safe(text)), style)


def style_of(outcome: str) -> str:
    """For an outcome or a verdict."""
    return _STYLES.get(outcome, "yellow")


def outcome_text(outcome: str) -> Text:
    return plain(outcome, style_of(outcome))


class Box(NamedTuple):
    title: Text
    lines: list[Text]
    footer: str
    border: str


class Row(NamedTuple):
    """Boxes side by side, each a column wide."""

    boxes: Sequence[Box]
    columns: int


class Indented(NamedTuple):
    parts: Iterable["Part"]
    by: int
    #: Stands in the margin of the first line.
    label: Text | None = None


Part = Text | Row | Indented


def draw(out: Console, parts: Iterable[Part], *, wrap: bool = True) -> None:
    """Prints as it goes, so that a long run begins to show at once."""
    lines = _Layout(out).lines(parts, out.width if wrap else 10**9)
    while some := list(itertools.islice(lines, _LINES_AT_ONCE)):
        out.print(Segments(segment for line in some for segment in (*line, Segment.line())), crop=False)


class _Layout:
    def __init__(self, out: Console) -> None:
        self._out = out
        self._box = box.ROUNDED.substitute(out.options)

    def lines(self, parts: Iterable[Part], width: int) -> Iterator[_Line]:
        width = max(width, _NARROWEST)
        for part in parts:
            if isinstance(part, Row):
                yield from self._row(part, width // part.columns)
            elif isinstance(part, Indented) and not part.label and width - part.by < self._out.width // 3:
                yield from self.lines(part.parts, width)  # nested so deeply that more margin would leave no room
            elif isinstance(part, Indented):
                margin = _padded(self._segments(part.label) if part.label else [], part.by)
                for line in self.lines(part.parts, width - part.by):
                    yield margin + line
                    margin = _padded([], part.by)
            else:
                yield from self._wrapped(part, width)

    def _wrapped(self, text: Text, width: int) -> list[_Line]:
        lines = [text] if text.cell_len <= width else text.wrap(self._out, width, overflow="fold")
        return [self._segments(line) for line in lines]

    def _segments(self, text: Text) -> _Line:
        if text.spans and self._out.color_system:
            return list(text.render(self._out))
        return [Segment(text.plain, self._out.get_style(text.style))]

    def _row(self, row: Row, width: int) -> Iterator[_Line]:
        for pieces in itertools.zip_longest(*(self._boxed(each, width) for each in row.boxes)):
            yield [segment for piece in pieces for segment in piece or _padded([], width)]

    def _boxed(self, content: Box, width: int) -> Iterator[_Line]:
        style, shape = self._out.get_style(content.border), self._box
        title, lines = content.title, content.lines
        if title.cell_len > width - 6:
            title, lines = title.copy(), [title, *lines]
            title.truncate(width - 6, overflow="ellipsis")
        left, right = f"{shape.top_left}{shape.top} ", f" {shape.top * (width - 5 - title.cell_len)}{shape.top_right}"
        yield [Segment(left, style), *self._segments(title), Segment(right, style)]
        for line in (line for text in lines for line in self._wrapped(text, width - 4)):
            yield [Segment(f"{shape.mid_left} ", style), *_padded(line, width - 3), Segment(shape.mid_right, style)]
        footer = f" {content.footer} {shape.bottom}".rjust(width - 2, shape.bottom)
        yield [Segment(f"{shape.bottom_left}{footer}{shape.bottom_right}", style)]


def _padded(line: _Line, width: int) -> _Line:
    return [*line, Segment(" " * (width - Segment.get_line_length(line)))]
