"""`audit`: what each sentence of a text rests on."""

from typing import Any, NamedTuple

from otel_agents._model.run import Run, unwrap
from otel_agents._model.state import reads
from otel_agents._provenance.checker import SentenceChecker
from otel_agents._provenance.declared import Declared, Names
from otel_agents._provenance.evidence import Evidence
from otel_agents._provenance.judge import as_judge
from otel_agents._provenance.leaves import PARTLY_REDACTED, leaves, role_of
from otel_agents._provenance.prose.citations import CitationForms, CitationMarks
from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.sentences import split_sentences
from otel_agents._provenance.results import Audit, Sentence
from otel_agents._values.document import MISSING, Recorded, is_object, type_of
from otel_agents._values.privacy import parse_pattern
from otel_agents._values.secrets import MASK
from otel_agents._values.unknown import UnknownValue
from otel_agents._values.walk import is_marker, unboxed

_MAX_LENGTH = 1_000_000


def audit(
    run: Run | None,
    text: str,
    *,
    judge: Any = None,
    citations: CitationForms = None,
    evidence_keys: Names = (),
    evidence_nodes: Names = (),
    evidence_tools: Names = (),
    judgements: Names = (),
) -> Audit:
    """Check each sentence of a text against the run's evidence.

    Figures, dates, quotations and citations are checked without a model. `judge` adds a check of meaning: a LangChain
    chat model, or a function of (sentence, evidence) that returns True, False, or None for no opinion.
    `citations` adds forms of citation mark: regular expressions with the groups `source` and `paragraph`.
    The `evidence_` arguments name state keys, nodes and tools whose values count, even if a model wrote them.
    `judgements` are words, such as "price target", whose figure needs no source.
    With no run, as from `current_run()` with tracing off, every sentence is `unknown`.
    """
    if not isinstance(text, str):
        raise TypeError(f"audit takes a text, got a {type(text).__name__}")
    declared = Declared.of(evidence_keys, evidence_nodes, evidence_tools, judgements)
    return audit_recorded(run, text, "", judge, CitationMarks(citations), declared)


def audit_recorded(run: Run | None, text: str, gap: str, judge: Any, marks: CitationMarks, declared: Declared) -> Audit:
    """`gap` says how some of the text itself was withheld, if it was."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"the text has {len(text):,} characters, and audit takes up to {_MAX_LENGTH:,}")
    judge, spans = as_judge(judge), list(split_sentences(text, marks))
    if run is None:
        return Audit(tuple(Sentence(span.text, "unknown", "no run is being traced") for span in spans))
    evidence = Evidence(unwrap(run), text, declared)
    sentences, operands = [], list[Figure]()
    for span in spans:
        is_cut = span is spans[-1] and gap != PARTLY_REDACTED
        if gap and (is_cut or MASK in span.text):
            sentences.append(Sentence(span.text, "unknown", f"the text {gap}"))
        else:
            sentences.append(SentenceChecker(span, evidence, judge, operands).check())
    if gap and not any(sentence.verdict == "unknown" for sentence in sentences):
        sentences.append(Sentence("", "unknown", f"the text {gap}"))
    return Audit(tuple(sentences))


class NoText(LookupError):
    """The state has no text at that key."""


class AuditedText(NamedTuple):
    text: str
    #: How some of it was withheld, if it was.
    gap: str
    #: The nodes that last wrote it.
    writers: tuple[str, ...]


def text_at(run: Run, key: str) -> AuditedText:
    """`key` may be a path, such as `article.body`. A list of messages stands for the last reply in it."""
    as_of = unwrap(run)
    step, timeline = as_of.state_step, as_of.record.timeline
    top, *path = [key] if key in timeline.all_keys() else parse_pattern(key) or [key]
    if (seen := reads.get()) is not None:
        seen[top, step] = None
    try:
        doc = timeline.doc(top, step)
    except UnknownValue:
        return AuditedText("", "is not known, since the run is incomplete", ())
    for part in path:
        doc = _child(doc, part)
    if doc is MISSING or doc is None:
        raise NoText(f"the state has no {key!r}; its keys are {', '.join(timeline.keys(step)) or 'none'}")
    found = [leaf for leaf in leaves(_last_reply(doc)) if not leaf.is_data and leaf.path[-1:] != ("type",)]
    if not found and doc not in ([], {}):
        raise NoText(f"{key!r} holds no text")
    writers: tuple[str, ...] = ()
    for each in as_of.visible_steps():
        if each.committed:
            writers = tuple(dict.fromkeys(node.name for node in each.nodes if top in node.written_keys)) or writers
    # Nothing after a cut can be taken for whole, so the text ends at the first gap.
    end = next((index + 1 for index, leaf in enumerate(found) if leaf.gap and leaf.text and "cut" in leaf.gap), None)
    gap = next((leaf.gap for leaf in found if "cut" in leaf.gap), "") or next((f.gap for f in found if f.gap), "")
    return AuditedText("\n\n".join(leaf.text for leaf in found[:end]), gap, writers)


def _child(doc: Recorded, part: str) -> Recorded:
    if is_marker(doc):
        return doc
    doc = unboxed(doc)
    if type(doc) is list and part.removeprefix("-").isdecimal() and -len(doc) <= int(part) < len(doc):
        return doc[int(part)]
    return doc.get(part, MISSING) if is_object(doc) else MISSING


def _last_reply(doc: Recorded) -> Recorded:
    items = doc if type(doc) is list else [doc]
    messages = [item for item in items if is_object(item) and "content" in item and role_of(item)]
    if not messages:
        return doc
    reply = next((each for each in reversed(messages) if role_of(each) in ("ai", "assistant")), None)
    if reply is None:
        raise NoText("no message is a model's reply")
    content = reply["content"]
    if type(content) is not list:
        return content
    return [block.get("text") if type(block) is dict and not type_of(block) else block for block in content]
