"""Looks for one number, date or phrase in a value, and in a run's state step after step."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from decimal import Context, Decimal
from typing import NamedTuple

from otel_agents._provenance.leaves import Leaf, is_credential, leaves, unpacked
from otel_agents._provenance.model_texts import MessagePart
from otel_agents._provenance.prose.citations import CitationMarks
from otel_agents._provenance.prose.figures import Figure, find_figures, other_readings
from otel_agents._provenance.prose.passages import conversions, kind_of, rounds_to
from otel_agents._provenance.prose.text import excerpt, spaced
from otel_agents._provenance.prose.units import same_unit
from otel_agents._record.timeline import States, Timeline
from otel_agents._values.document import MISSING, Op, Path
from otel_agents._values.unknown import UnknownValue

_MAX_LENGTH = 10_000
# Past these digits a float holds noise: 0.1 + 0.2 is 0.3.
_FLOAT, _TINY = Context(prec=15), Decimal("1e-9")


class SearchResult(NamedTuple):
    """`any(result)` says whether the value is there or may be: it has a hit or a gap."""

    #: An excerpt for each place that holds the value, and what happened to each place that cannot be read.
    hits: dict[Path, str]
    gaps: dict[Path, str]


_NOTHING = SearchResult({}, {})


class ValueSearch:
    def __init__(self, value: object, *, roughly: bool = False) -> None:
        """`roughly` also finds the figures that it could be rounded or converted from."""
        self._roughly = roughly
        self.text = str(value).strip()
        if not 0 < len(self.text) <= _MAX_LENGTH:
            raise ValueError(f"the value to follow must have 1 to {_MAX_LENGTH:,} characters")
        figures = find_figures(self.text)
        only = figures[0] if len(figures) == 1 else None
        is_bare = only and not (self.text[: only.start] + self.text[only.end :]).strip(" $€£¥￥+")
        self._figure = only if is_bare else None
        #: The value as a figure that others may be rounded or converted to, if it is one.
        self.amount = only if only and (is_bare or only.measure) and _is_distinctive(only) else None
        self._phrase = spaced(self.text)
        self._marks = CitationMarks()
        # The same text is met in step after step.
        self.find = functools.cache(self._find)

    def scan(self, leaves: Iterable[Leaf]) -> SearchResult:
        found = SearchResult({}, {})
        for path, text, gap, is_data in leaves:
            if (at := self.find(text, is_data)) is not None:
                found.hits[path] = excerpt(text, at)
            if gap:
                found.gaps[path] = gap
        return found

    def scan_texts(self, parts: Iterable[MessagePart]) -> SearchResult:
        """The first hit in a prompt or a reply. It has no place in the state, so its path is empty."""
        for _, text, _, is_data in (leaf for part in parts for leaf in part.leaves):
            if (at := self.find(text, is_data)) is not None:
                return SearchResult({(): excerpt(text, at)}, {})
        return _NOTHING

    def doubt_about(self, prompt: Iterable[MessagePart]) -> str:
        """For a prompt with no hit: why it may hold the value all the same, as ORD88213 holds 88213."""
        wanted = set(map(abs, self._figure.values if self._figure else ()))
        texts = (leaf.text for part in prompt for leaf in part.leaves if wanted)
        found = next((digits for text in texts for digits, value in other_readings(text) if value in wanted), None)
        return f"its prompt has {found[0]}, which may be the same" if found else ""

    def nearest(self, parts: Iterable[MessagePart], said: str) -> str | None:
        """The figure of a prompt that is most like the value. `said` are the words around the value."""
        wanted = next(
            (each for each in find_figures(said) if self._figure and _is_same(self._figure, each, True)), None
        )
        wanted = wanted or self._figure or self.amount
        texts = dict.fromkeys(leaf.text for leaf in unpacked(leaf for part in parts for leaf in part.leaves))
        seen = (each for text in texts for each in find_figures(self._marks.split(text)[0]) if not each.doubtful)
        alike = [each for each in seen if wanted and _are_comparable(wanted, each)]
        return str(min(alike, key=functools.partial(_distance, wanted))) if wanted and alike else None

    def _find(self, text: str, is_data: bool = False) -> int | None:
        if (parts := list(unpacked([whole := Leaf((), text)]))) != [whole]:
            found = next((part.text for part in parts if self.find(part.text, part.is_data) is not None), None)
            return None if found is None else max(0, text.find(found))
        wanted, agrees = (self.amount, _is_near) if self._roughly and self.amount else (self._figure, _is_same)
        if wanted:
            figures = find_figures(self._marks.split(text)[0])
            return next((seen.start for seen in figures if agrees(wanted, seen, is_data)), None)
        is_there = self._phrase in spaced(text) if self._phrase.strip() else self.text in text
        return max(0, text.lower().find(self.text.lower()[:12])) if is_there else None


def _is_distinctive(figure: Figure) -> bool:
    """Too many other figures would round to an amount with a single significant digit."""
    return bool(figure.values) and not (figure.is_year or figure.doubtful) and figure.significant_digits > 1


def _are_comparable(first: Figure, second: Figure) -> bool:
    return kind_of(first) == kind_of(second) or {kind_of(first), kind_of(second)} == {"number", "percentage"}


def _distance(wanted: Figure, seen: Figure) -> tuple[bool, bool, bool, Decimal]:
    """Nearest is the same unit, then two digits swapped, then the same thing counted, and then the closest size."""
    a, b = _size(wanted), _size(seen)
    apart = abs(a - b) / (max(a, b) or 1)
    is_alike = apart < Decimal("0.1") or (wanted.noun == seen.noun != "")
    other_unit = not same_unit(wanted.unit, seen.unit) and bool(wanted.unit or seen.unit == "%")
    return other_unit, not (wanted.values and _is_transposed(a, b)), not is_alike, apart


def _is_transposed(first: Decimal, second: Decimal) -> bool:
    """Short numbers would meet this by chance."""
    # The first test keeps a figure such as 1e999999 from being spelt out.
    if max(abs(first.adjusted()), abs(second.adjusted())) > 20 or len(first.normalize().as_tuple().digits) < 4:
        return False
    a, b = f"{first.normalize():f}", f"{second.normalize():f}"
    swaps = (a[:at] + a[at + 1] + a[at] + a[at + 2 :] for at in range(len(a) - 1) if a[at : at + 2].isdigit())
    return a != b and b in swaps


def _size(figure: Figure) -> Decimal:
    if figure.days:
        year, month, day = figure.days[0]
        return (year or 0) + Decimal(month * 31 + (day or 0)) / 404
    return Decimal(figure.minutes[0]) if figure.minutes else abs(figure.values[0])


def _is_same(wanted: Figure, seen: Figure, is_data: bool) -> bool:
    if wanted.days:
        return any(day.covers(reading) for day in wanted.days for reading in seen.days)
    if wanted.minutes or seen.minutes:
        return not set(wanted.minutes).isdisjoint(seen.minutes)
    if seen.days:
        return wanted.is_year and seen.days[0].year == wanted.values[0]
    values = tuple(map(_FLOAT.plus, seen.values)) if seen.precision < _TINY else seen.values
    asked = _FLOAT.plus(wanted.values[0]) if wanted.precision < _TINY else wanted.values[0]
    if seen.is_article:
        return False
    if wanted.unit == "%" and seen.unit != "%":
        return is_data and asked in (values[0], values[0] * 100)
    if wanted.unit and seen.unit and not same_unit(wanted.unit, seen.unit):
        return False
    # Whoever asks for 4.2 also means "4.2 million".
    as_written = wanted.scale == 1 and asked == values[0] / seen.scale
    # A field such as revenue_millions holds only the digits.
    is_bare_field = is_data and wanted.significant_digits > 1 and asked == values[0] * wanted.scale
    return as_written or is_bare_field or asked in values


def _is_near(wanted: Figure, seen: Figure, is_data: bool) -> bool:
    if not seen.values or seen.is_year or seen.doubtful:
        return False
    if wanted.measure and seen.measure:
        return any(rounds_to(value, wanted) for value in conversions(seen, wanted))
    value = abs(seen.values[0])
    if wanted.unit == "%" and not seen.unit:
        return is_data and (rounds_to(value, wanted) or rounds_to(value * 100, wanted))
    return (not (wanted.unit and seen.unit) or same_unit(wanted.unit, seen.unit)) and rounds_to(value, wanted)


class StateSearch:
    """Where the state holds the value. A step costs only as much as it changed."""

    def __init__(self, search: ValueSearch) -> None:
        self._search = search
        self._changes: dict[int, list[tuple[str, list[Op]]]] = {}
        self.states: States | None = None
        #: Only the keys that have a hit or a gap.
        self.keys: dict[str, SearchResult] = {}

    def __getitem__(self, key: str) -> SearchResult:
        return self.keys.get(key, _NOTHING)

    @property
    def has_value(self) -> bool:
        return any(found.hits for found in self.keys.values())

    def open(self, states: States, step: int) -> dict[str, SearchResult]:
        """Moves to the state of another invocation. Returns the earlier result for each key that it read again."""
        self.states, self._changes = states, defaultdict(list)
        if isinstance(states, Timeline):
            for key in states.all_keys():
                for number, ops in states.changes(key):
                    self._changes[number].append((key, ops))
        return self._read_all(step)

    def advance(self, step: int) -> dict[str, SearchResult]:
        """Moves to the state after this step. Returns the earlier result for each key that it read again."""
        states = self.states
        if not isinstance(states, Timeline) or (states.lost_from is not None and step >= states.lost_from):
            return self._read_all(step)
        return {key: self._read(key, step, ops) for key, ops in self._changes.get(step, ())}

    def _read_all(self, step: int) -> dict[str, SearchResult]:
        assert self.states is not None
        try:
            keys = self.states.keys(step)
        except UnknownValue:
            self.keys = {"": SearchResult({}, {(): "is not known"})}
            return {}
        return {key: self._read(key, step, []) for key in dict.fromkeys([*keys, *self.keys])}

    def _read(self, key: str, step: int, ops: list[Op]) -> SearchResult:
        assert self.states is not None
        before = self[key]
        try:
            doc = MISSING if is_credential(key) else self.states.doc(key, step)
        except UnknownValue:
            found = SearchResult({}, {(key,): "is not known"})
        else:
            if ops and (before is _NOTHING or all(op.op == "add" and op.path for op in ops)):
                added = (leaf for op in ops if op.op != "remove" for leaf in leaves(doc, (key,), op.path))
                new = self._search.scan(added)
                found = SearchResult({**before.hits, **new.hits}, {**before.gaps, **new.gaps}) if any(new) else before
            else:
                found = self._search.scan(leaves(doc, (key,)))
        if any(found):
            self.keys[key] = found
        else:
            self.keys.pop(key, None)
        return before
