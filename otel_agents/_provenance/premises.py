"""Picks the few sentences of the evidence that bear on a claim, since a small NLI model reads short texts best."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from otel_agents._provenance.prose.text import terms

# Sentences are added until the premise has this many characters.
_ENOUGH = 150
_LONGEST = 600
# What a word is still worth once a chosen sentence has it.
_REPEATED = 0.3
# The number of words at which a sentence's matches count half.
_WORDY = 40
# Added to a claim's words, so that a heading or a greeting is not wholly foreign.
_BENEFIT_OF_DOUBT = 4
_FLAGS = {"true": "{}: yes.", "false": "No {}.", "no": "No {}.", "null": "{}: unknown."}
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|_")
_PASSAGE = re.compile(r"(?:\[(?P<place>[^\n]*?)\] )?(?P<text>.*)", re.DOTALL)
_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")


class Premise(NamedTuple):
    text: str
    #: About what share of the claim's words is nowhere in the evidence.
    foreign: float


def select_premise(claim: str, evidence: str) -> Premise:
    """`evidence` is as `evidence_text` gives it, or plain text."""
    wanted = terms(claim)
    found = {sentence: terms(sentence) for sentence in _sentences(evidence)}
    counts = Counter(term for each in found.values() for term in each & wanted)
    weights = {term: math.log(1 + len(found) / count) for term, count in counts.items()}
    rest = {sentence: sorted(each & wanted) for sentence, each in found.items() if each & wanted}
    chosen: set[str] = set()
    while rest and sum(map(len, chosen)) < _ENOUGH:
        best = max(rest, key=lambda it: sum(weights[term] for term in rest[it]) / (_WORDY + len(found[it])))
        chosen.add(best)
        for term in rest.pop(best):
            weights[term] *= _REPEATED
    text = " ".join(sentence for sentence in found if sentence in chosen)
    return Premise(text, (len(wanted) - len(counts)) / (len(wanted) + _BENEFIT_OF_DOUBT))


def _sentences(evidence: str) -> Iterator[str]:
    for passage in filter(None, map(_PASSAGE.match, re.split(r"\n\n(?=\[)", evidence))):
        place, text = passage["place"] or "", passage["text"]
        names = [word for word in place.split()[1:] if not word.isdigit()]
        if names and ", paragraph" not in place and len(text) < _ENOUGH:
            yield _field(names, text)
        else:
            yield from (part for sentence in _BREAK.split(text) for part in textwrap.wrap(sentence, _LONGEST))


def _field(path: list[str], value: str) -> str:
    """A field of data as a sentence. The model takes "outdoor seating: no" for a yes, but not "No outdoor seating"."""
    words = [_WORD_BREAK.sub(" ", name).lower() for name in path[-2:]]
    name = words[-1] if " " in words[-1] else " ".join(words)
    return _FLAGS.get(value, "{}: {}.").format(name, value)
