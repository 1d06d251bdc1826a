"""A judge of meaning that runs a small natural language inference (NLI) model in this process."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from otel_agents._provenance.judge import Judge
from otel_agents._provenance.premises import select_premise

DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
# These thresholds were chosen on one half of the data that docs/provenance.md describes.
_ENTAILED = 0.9
_CONTRADICTED = 0.995
_FOREIGN = 0.45
# With the premise, this fits the 512 tokens that such models read. The rest would be cut off unseen.
_LONGEST_SENTENCE = 1000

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
        premise = select_premise(sentence, evidence)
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
