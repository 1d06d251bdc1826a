"""`audit`: what each sentence of a text rests on."""

from typing import Any

from otel_agents._model.run import Run
from otel_agents._provenance.checker import Checker
from otel_agents._provenance.citations import Forms, Marks
from otel_agents._provenance.evidence import Evidence
from otel_agents._provenance.judges import as_judge
from otel_agents._provenance.leaves import PARTLY_REDACTED
from otel_agents._provenance.sentences import split_sentences
from otel_agents._provenance.verdicts import Audit, Sentence
from otel_agents._values.secrets import MASK

MAX_LENGTH = 1_000_000


def audit(run: Run | None, text: str, *, judge: Any = None, citations: Forms = None) -> Audit:
    """Check each sentence of a text against the run's sources, observations and input.

    Figures, dates, quotations and citations are checked without a model. `judge` adds a check of meaning: a LangChain
    chat model, or a function of (sentence, evidence) that returns True, False, or None for no opinion.
    `citations` adds forms of citation mark: regular expressions with the groups `source` and `paragraph`.
    With no run, as from `current_run()` with tracing off, every sentence is `unknown`.
    """
    if not isinstance(text, str):
        raise TypeError(f"audit takes a text, got a {type(text).__name__}")
    return audit_recorded(run, text, "", judge, Marks(citations))


def audit_recorded(run: Run | None, text: str, gap: str, judge: Any, marks: Marks) -> Audit:
    """`gap` says how some of the text itself was withheld, if it was."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the text has {len(text):,} characters, and audit takes up to {MAX_LENGTH:,}")
    judge, spans = as_judge(judge), list(split_sentences(text, marks))
    if run is None:
        return Audit(tuple(Sentence(span.text, "unknown", "no run is being traced") for span in spans))
    evidence = Evidence(run, text)
    sentences = []
    for span in spans:
        is_cut = span is spans[-1] and gap != PARTLY_REDACTED
        if gap and (is_cut or MASK in span.text):
            sentences.append(Sentence(span.text, "unknown", f"the text {gap}"))
        else:
            sentences.append(Checker(span, evidence, judge).check())
    if gap and not any(sentence.verdict == "unknown" for sentence in sentences):
        sentences.append(Sentence("", "unknown", f"the text {gap}"))
    return Audit(tuple(sentences))
