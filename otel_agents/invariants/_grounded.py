"""The built-in rule that a text rests on the run's sources."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Unpack

from otel_agents._model.run import Run
from otel_agents._model.state import State
from otel_agents._values.unknown import UnknownValue
from otel_agents.invariants._rule import Invariant, NotYet, Options, Violation, build

if TYPE_CHECKING:
    from otel_agents._provenance.prose.citations import CitationForms

_MAX_QUOTED = 5


def grounded(
    key: str | Callable[[State], str],
    *,
    judge: Any = None,
    citations: "CitationForms" = None,
    evidence_keys: str | Iterable[str] = (),
    evidence_nodes: str | Iterable[str] = (),
    evidence_tools: str | Iterable[str] = (),
    judgements: str | Iterable[str] = (),
    **options: Unpack[Options],
) -> Invariant:
    """`audit` finds no problem in the text at this key or path, or in the one that this function picks from the state.

    With no `graph`, `after` or `before`, it has no verdict on a run whose state lacks the key.
    """
    # Imported here: compiling their patterns would slow the start of every app.
    from otel_agents._provenance.audit import AuditedText, NoText, audit_recorded, text_at
    from otel_agents._provenance.declared import Declared
    from otel_agents._provenance.judge import as_judge
    from otel_agents._provenance.prose.citations import CitationMarks
    from otel_agents._provenance.why import inventors

    marks, judge = CitationMarks(citations), as_judge(judge)
    declared = Declared.of(evidence_keys, evidence_nodes, evidence_tools, judgements)
    is_scoped = any(options.get(name) for name in ("graph", "after", "before"))

    def check(run: Run) -> bool | Violation:
        try:
            subject = text_at(run, key) if isinstance(key, str) else AuditedText(key(run.state), "", ())
        except NoText:
            if is_scoped:
                raise
            raise NotYet from None
        result = audit_recorded(run, subject.text, subject.gap, judge, marks, declared)
        if problems := result.problems:
            quoted = [f'"{each.text}" is {each.verdict}: {each.reason}' for each in problems[:_MAX_QUOTED]]
            more = [f"and {len(problems) - _MAX_QUOTED} more"] if len(problems) > _MAX_QUOTED else []
            claims = [claim for each in problems for claim in each.claims][:_MAX_QUOTED]
            return Violation("; ".join([*quoted, *more]), inventors(run, claims) or subject.writers)
        if unknown := [each for each in result if each.verdict == "unknown"]:
            raise UnknownValue(unknown[0].reason)
        return True

    return build(check, f"grounded_{key}" if isinstance(key, str) else "grounded", options, reads=["audit"])
