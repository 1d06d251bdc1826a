"""A judge of meaning that runs a small natural language inference (NLI) model in this process."""

import math
import os
import re
import textwrap
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from otel_agents._provenance.judge import Judge
from otel_agents._provenance.prose.text import terms

DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
# These thresholds were chosen on one half of the data that docs/provenance.md describes.
_ENTAILED = 0.9
_CONTRADICTED = 0.995
_FOREIGN = 0.45
# With the premise, this fits the 512 tokens that such models read. The rest would be cut off unseen.
_LONGEST_SENTENCE = 1000

# Sentences are added until the premise has this many characters.
_ENOUGH = 150
_LONGEST_PIECE = 600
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

#: From a premise and a sentence to the chances of entailment and of contradiction.
_Classifier = Callable[[str, str], tuple[float, float]]


def nli_judge(model: str | os.PathLike[str] = DEFAULT_MODEL) -> Judge:
    """A `judge` for `audit` and `grounded` that needs no chat model. It needs the extra `nli`.

    `model` is the name on the Hugging Face hub, or the folder, of a classifier with the label "entailment". It is
    loaded now. The default reads only English. Its "no" is often wrong: see docs/provenance.md.
    """
    name = os.fspath(model)
    classify = _load(name)

    def judge(sentence: str, evidence: str) -> bool | None:
        if len(sentence) > _LONGEST_SENTENCE:
            raise ValueError(f"it takes sentences of up to {_LONGEST_SENTENCE:,} characters")
        letters = [each for each in sentence if each.isalpha()]
        if name == DEFAULT_MODEL and 2 * sum(map(str.isascii, letters)) < len(letters):
            raise ValueError(f"{name} reads only English")
        premise = _select_premise(sentence, evidence)
        entailed, contradicted = classify(premise.text, sentence) if premise.text else (0.0, 0.0)
        if entailed >= _ENTAILED:
            return True
        # The model finds most true summaries "neutral", so that counts only beside words which the evidence lacks.
        return False if contradicted >= _CONTRADICTED or (1 - entailed) * premise.foreign >= _FOREIGN else None

    return judge


def _load(name: str) -> _Classifier:
    try:
        import torch  # noqa: F401
        from transformers import pipeline
    except ImportError as error:
        raise ImportError("the NLI judge needs an extra: pip install 'otel-agents[nli]'") from error
    classifier: Any = pipeline("text-classification", model=name, top_k=None, truncation=True)
    if "entailment" not in (labels := [label.lower() for label in classifier.model.config.id2label.values()]):
        raise ValueError(f"{name} is no NLI model: its labels are {', '.join(labels)}, and none is entailment")
    # A tokenizer fails if two threads use it at once.
    lock = threading.Lock()

    # `audit` asks again with each likely paragraph, which often gives the same premise.
    @lru_cache(maxsize=256)
    def classify(premise: str, sentence: str) -> tuple[float, float]:
        with lock:
            (scores,) = classifier([{"text": premise, "text_pair": sentence}])
        chances = {each["label"].lower(): each["score"] for each in scores}
        return chances["entailment"], chances.get("contradiction", 0.0)

    return classify


class _Premise(NamedTuple):
    text: str
    #: About what share of the claim's words is nowhere in the evidence.
    foreign: float


def _select_premise(claim: str, evidence: str) -> _Premise:
    """The few sentences of the evidence that bear on the claim, since a small model reads short texts best.

    `evidence` is as `evidence_text` gives it, or plain text.
    """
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
    return _Premise(text, (len(wanted) - len(counts)) / (len(wanted) + _BENEFIT_OF_DOUBT))


def _sentences(evidence: str) -> Iterator[str]:
    for passage in filter(None, map(_PASSAGE.match, re.split(r"\n\n(?=\[)", evidence))):
        place, text = passage["place"] or "", passage["text"]
        names = [word for word in place.split()[1:] if not word.isdigit()]
        if names and ", paragraph" not in place and len(text) < _ENOUGH:
            yield _field(names, text)
        else:
            yield from (part for sentence in _BREAK.split(text) for part in textwrap.wrap(sentence, _LONGEST_PIECE))


def _field(path: list[str], value: str) -> str:
    """A field of data as a sentence. The model takes "outdoor seating: no" for a yes, but not "No outdoor seating"."""
    words = [_WORD_BREAK.sub(" ", name).lower() for name in path[-2:]]
    name = words[-1] if " " in words[-1] else " ".join(words)
    return _FLAGS.get(value, "{}: {}.").format(name, value)
