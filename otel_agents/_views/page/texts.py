"""The app's texts on a page: cut short but there in full, and with each figure leading to `why`."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from otel_agents._model.run import Run
from otel_agents._provenance.prose.figures import find_figures
from otel_agents._provenance.results import Provenance
from otel_agents._provenance.why import why
from otel_agents._record.run import RunRecord
from otel_agents._values.render import words
from otel_agents._views.messages import WHOLE, ChatMessage
from otel_agents._views.page.templating import Addresses

# In characters: of the values that a page holds in full, of its repeated prompts, and of texts searched for figures.
_PAGE_BUDGET, _PROMPT_BUDGET, _FIGURE_BUDGET = 16_000_000, 1_000_000, 200_000
# A report holds `why` for so many figures, and for fewer where each takes a walk through many attempts.
_MAX_ANSWERS, _MIN_ANSWERS, _ATTEMPTS_WALKED = 60, 5, 1500
# How long a call took, with its tokens and cost. Those figures are ours, and the run has no origin for them.
_CALL_FACTS = re.compile(r"\((?:\w+ after )?[\d.]+ (?:ms|s|min|h)\b[^()]{0,80}\)")


class Shortened(NamedTuple):
    short: str
    #: Empty if `short` is all of it.
    whole: str = ""


class PageTexts:
    """What one page has shown so far."""

    def __init__(self) -> None:
        self._left, self._prompts_left, self.figures_left = _PAGE_BUDGET, _PROMPT_BUDGET, _FIGURE_BUDGET
        self._prompts = 0
        self._first_shown: dict[tuple[object, ...], int] = {}

    def shortened(self, text_within: Callable[[int], str] | str, limit: int) -> Shortened:
        """`text_within` is a text, or gives it cut to a length."""
        cut = text_within if callable(text_within) else lambda length: words(text_within, length)
        if len(short := cut(limit)) < limit and "…" not in short:
            return Shortened(short)
        if self._left <= 0:
            return Shortened(short, "This page is too large to hold more. `otel-agents show --json` has this value.")
        self._left -= len(whole := cut(WHOLE))
        return Shortened(short, "" if whole == short else whole)

    def prompt(self, messages: list[ChatMessage]) -> tuple[int, list[ChatMessage | tuple[int, int]]]:
        """The prompt's number and its messages.

        Each call of an agent repeats the last one's. Once that has taken much room, such messages give way to their
        count and the number of the prompt that has the first of them.
        """
        self._prompts += 1
        shown: list[ChatMessage | tuple[int, int]] = []
        for message in messages:
            first = self._first_shown.setdefault(message.content, self._prompts)
            if first == self._prompts or self._prompts_left > 0:
                self._prompts_left -= (len(message.text) + 100) * (first != self._prompts)
                shown.append(message)
            elif shown and not isinstance(last := shown[-1], ChatMessage):
                shown[-1] = last[0] + 1, last[1]
            else:
                shown.append((1, first))
        return self._prompts, shown


class FigureLinks:
    """Served, a figure leads to a page of its own. A report holds the answers for the figures that it meets first."""

    def __init__(self, record: RunRecord, addresses: Addresses, texts: PageTexts) -> None:
        self._record, self._addresses, self._texts = record, addresses, texts
        self._answers: dict[str, Provenance | None] = {}
        #: The figures whose answers the page must hold, each with its number.
        self.held: dict[str, int] = {}

    @cached_property
    def _most(self) -> int:
        attempts = sum(len(run.all_attempts()) for run in self._record.family())
        return min(_MAX_ANSWERS, _ATTEMPTS_WALKED // max(1, attempts))

    def prefer(self, texts: Iterable[str]) -> None:
        """Has a report hold the figures of these texts, and a few of them however long the run is."""
        for text in () if self._addresses.served else texts:
            for start, end in self.spans(text):
                self._hold(text[start:end], max(_MIN_ANSWERS, self._most))

    def _hold(self, figure: str, most: int) -> None:
        if figure not in self.held and len(self.held) < most and self.answer(figure):
            self.held[figure] = len(self.held) + 1

    def answer(self, figure: str) -> Provenance | None:
        if figure not in self._answers:
            try:
                self._answers[figure] = why(Run(self._record), figure)
            except ValueError:
                self._answers[figure] = None
        return self._answers[figure]

    def address(self, figure: str) -> str:
        if self._addresses.served:
            return self._addresses.run(self._record.id, self._record.trace_id, "/why", value=figure)
        self._hold(figure, self._most)
        return f"#why{self.held[figure]}" if figure in self.held else ""

    def pieces(self, text: str) -> Iterator[tuple[str, str]]:
        """The text in pieces, each with an address if it is a figure."""
        done = 0
        for start, end in self.spans(text) if self._addresses.served or self.held or self._most else ():
            if start >= done and (address := self.address(text[start:end])):
                yield from ((text[done:start], ""), (text[start:end], address))
                done = end
        yield text[done:], ""

    def spans(self, text: str) -> list[tuple[int, int]]:
        if len(text) > self._texts.figures_left or not any(map(str.isdigit, text)):
            return []
        self._texts.figures_left -= len(text)
        # A lone digit is everywhere, so following one tells nothing.
        found = (
            each
            for each in find_figures(_CALL_FACTS.sub(lambda it: " " * len(it[0]), text))
            if not each.doubtful and len(each.text) > 1
        )
        return sorted((each.start, each.end) for each in found if any(map(str.isdigit, each.text)))
