"""What a user says of an app from outside it: where its evidence is, and which figures are judgements."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias

from otel_agents._provenance.prose.figures import Figure

Names: TypeAlias = str | Iterable[str]

# How far a judgement's figure may be from the words that name it.
_REACH = 40


@dataclass(frozen=True)
class Declared:
    keys: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    judgements: tuple[str, ...] = ()

    @classmethod
    def of(cls, keys: Names, nodes: Names, tools: Names, judgements: Names) -> "Declared":
        given = {"evidence_keys": keys, "evidence_nodes": nodes, "evidence_tools": tools, "judgements": judgements}
        return cls(*(_names(option, names) for option, names in given.items()))

    def has_tool(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.tools)

    def has_node(self, path: Sequence[str]) -> bool:
        """`path` has the node's callers, and then the node. A name matches at any depth."""
        return any(fnmatchcase("/".join(path[at:]), each) for each in self.nodes for at in range(len(path)))

    def has_key(self, path: Sequence[object]) -> bool:
        """Whether a place in the state is under a declared key or path."""
        return any(fnmatchcase(".".join(map(str, path[: key.count(".") + 1])), key) for key in self.keys)

    def judgements_in(self, prose: str, figures: Sequence[Figure]) -> Iterator[tuple[Figure, str]]:
        """Each figure that is a judgement, with the words that mark it: the nearest amount, or both ends of a range."""
        amounts = [each for each in figures if each.values and not (each.is_year or each.doubtful)]
        for phrase in self.judgements:
            words = r"[\W_]+".join(map(re.escape, re.split(r"[\s_]+", phrase.strip())))
            for found in re.finditer(rf"(?<![A-Za-z]){words}", prose, re.IGNORECASE):
                if marked := _nearest(found, amounts):
                    ends = (it for it in amounts if it.partner == marked.values[0] and it.values[0] == marked.partner)
                    yield from ((each, phrase) for each in (marked, *ends))


def _nearest(words: re.Match[str], amounts: Sequence[Figure]) -> Figure | None:
    """The one right before, as in "a $210 price target", or else the next, or else the last."""
    before = [each for each in amounts if 0 <= words.start() - each.end <= _REACH]
    after = [each for each in amounts if 0 <= each.start - words.end() <= _REACH]
    if before and not before[-1].measure and not words.string[before[-1].end : words.start()].strip(" *-"):
        return before[-1]
    return next(iter(after or before[-1:]), None)


def _names(option: str, given: Names) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{option}= takes names, got a {type(name).__name__}")
        if not name.strip(" _"):
            raise ValueError(f"{option}= got an empty name")
    return tuple(map(str, names))
