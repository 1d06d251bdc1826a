"""Turns the leaves of a recorded value into an item of evidence."""

from collections.abc import Iterable, Iterator

from otel_agents._provenance.leaves import PARTLY_REDACTED, Leaf, unpacked
from otel_agents._provenance.prose.citations import paragraphs
from otel_agents._provenance.prose.passages import EvidenceItem, Passage
from otel_agents._values.patch import to_pointer
from otel_agents._values.secrets import MASK

# A text of a record that is this short may be its name, or a number.
_SHORT = 60


def filled(item: EvidenceItem, found: Iterable[Leaf], label: str = "") -> EvidenceItem:
    """A text gives a passage for each paragraph, and a structured value one for each leaf."""
    for path, text, gap, is_data in unpacked(found, flags=True):
        item.gap = item.gap or gap
        if path or is_data:
            name = " ".join(map(str, (label or item.id, *path)))
            item.passages.append(Passage(item, None, text, name, is_data, bool(gap), (item, *path)))
        else:
            item.passages += _paragraphs(item, text, gap, label)
    return item


def one_for_each(name: str, found: Iterable[Leaf], *, may_be_generated: bool, time: int = 0) -> Iterator[EvidenceItem]:
    """For a value such as the input, whose parts are unrelated. Each item's id is `name` and the leaf's place."""
    for path, text, gap, is_data in unpacked(found, flags=True):
        item = EvidenceItem(name + to_pointer(path), gap=gap, may_be_generated=may_be_generated, time=time)
        label = " ".join(map(str, path))
        if is_data or (len(path) > 1 and "\n" not in text and len(text) < _SHORT):
            item.passages.append(Passage(item, None if is_data else 1, text, label, is_data, bool(gap), (name, *path)))
        else:
            item.passages += _paragraphs(item, text, gap, label)
        yield item


def _paragraphs(item: EvidenceItem, text: str, gap: str, label: str) -> Iterator[Passage]:
    parts = paragraphs(text)
    for number, part in enumerate(parts, 1):
        is_partial = bool(gap) and (MASK in part or (number == len(parts) and gap != PARTLY_REDACTED))
        yield Passage(item, number, part, label, is_partial=is_partial)
