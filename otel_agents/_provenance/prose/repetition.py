"""Finds where a text repeats earlier ones: their whole sentences, their figures, or a field's true or false."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Generic, TypeVar

from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.passages import Passage
from otel_agents._provenance.prose.text import HAN, narrow

_Who = TypeVar("_Who")
_TOKEN = re.compile(rf"[{HAN}]|[^\W_{HAN}]+")
_BREAK = re.compile(r"\n|(?<=[.!?])\s|[。！？]")
# A shorter sentence may be there by chance.
_SHORTEST = 3


class EarlierTexts(Generic[_Who]):
    """Each text is added with who wrote it."""

    def __init__(self) -> None:
        self._sentences: dict[tuple[str, ...], dict[int, dict[tuple[str, ...], _Who]]] = defaultdict(dict)
        self._figures: dict[Hashable, list[tuple[_Who, Figure]]] = defaultdict(list)
        self._flags: set[tuple[object, ...]] = set()

    def add(self, passage: Passage, who: _Who) -> None:
        if passage.is_flag:
            self._flags.add((*passage.path[-1:], passage.text))
        for sentence in _BREAK.split(passage.text):
            if len(words := tuple(_TOKEN.findall(narrow(sentence).lower()))) >= _SHORTEST:
                self._sentences[words[:_SHORTEST]].setdefault(len(words), {}).setdefault(words, who)
        for figure in passage.figures:
            for key in {*_keys(figure), *_reformatted(figure)} if not figure.is_article else ():
                self._figures[key].append((who, figure))
        # Code may split 4812,977,310 at its commas.
        for value in passage.readings:
            self._figures[value].append((who, Figure(str(value), 0, 0, (value,))))

    def sentences_in(self, text: str) -> Iterator[tuple[int, int, _Who]]:
        """The start and end of each sentence that it repeats."""
        tokens = list(_TOKEN.finditer(narrow(text))) if self._sentences else []
        words, at = tuple(token[0].lower() for token in tokens), 0
        while at < len(words):
            by_length = self._sentences.get(words[at : at + _SHORTEST], {})
            length = max((n for n, known in by_length.items() if words[at : at + n] in known), default=0)
            if length:
                yield tokens[at].start(), tokens[at + length - 1].end(), by_length[length][words[at : at + length]]
            at += length or 1

    def has_flag(self, passage: Passage) -> bool:
        return passage.is_flag and (*passage.path[-1:], passage.text) in self._flags

    def like(self, figure: Figure) -> Iterator[tuple[_Who, Figure]]:
        """The earlier figures that code could have turned into this one."""
        return (each for key in _keys(figure) for each in self._figures.get(key, ()))


def _keys(figure: Figure) -> Iterator[Hashable]:
    yield from map(abs, figure.values)
    if figure.scale != 1 and figure.significant_digits > 1:
        yield abs(figure.values[0]) / figure.scale  # code printed 4.2 as $4.2M
    yield from (("time", minute) for minute in figure.minutes)
    yield from ((day.month, day.day or day.year) for day in figure.days)


def _reformatted(figure: Figure) -> Iterator[Decimal]:
    """What it becomes when code parses or prints it: 4.2 million as 4.2, 12% as 0.12, or 12.46 as 12.5."""
    yield from (Decimal(day.year) for day in figure.days if day.year)
    for value in map(abs, figure.values[:1]):
        shown = [value, value / figure.scale]
        shown += [value / 100] if figure.unit == "%" else [value * 100] if value < 1 else []
        for each in shown:
            yield each
            yield from (round(each, places) for places in range(3) if 10 ** (1 - places) <= each < 10**18)
