"""A case as it is first read from a trace or a thread."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._values.document import CUT, MISSING, OPAQUE, REDACTED, SCRUBBED, SHAPE, Recorded
from otel_agents.testing._golden import earlier_turns
from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._golden.values import CaseConverter

_MAX_PATHS = 12
_WHY = {
    CUT: "was cut",
    REDACTED: "was redacted",
    SCRUBBED: "held a secret",
    SHAPE: "was captured as a shape only",
    OPAQUE: "is an object that cannot be stored",
}
_CURE = {
    CUT: "record it again with a higher OTEL_AGENTS_MAX_STRING_LENGTH or OTEL_AGENTS_MAX_EVENT_SIZE",
    REDACTED: "record it again without that `redact` path, and for the text of messages with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    SHAPE: "record it again with OTEL_AGENTS_CAPTURE=values, unless it is an UntrackedValue, which no trace holds",
}


@dataclass
class CaseDraft:
    """The parts of a case, with their values still encoded as in a trace."""

    description: str
    input: Recorded
    state: dict[str, Recorded] = field(default_factory=dict)
    context: Recorded = MISSING
    resume: list[Recorded] = field(default_factory=list)
    baseline: list[list[str]] | None = None
    #: None for a thread's first turn.
    past: EarlierTurns | None = None
    #: Whether the run ended in a pause.
    paused: bool = False
    #: What the person should know about the case.
    notes: list[str] = field(default_factory=list)
    #: For a trace, the arguments that would read the same run from its checkpointer.
    thread_hint: str | None = None

    def fields(self, omit: Collection[str] = ()) -> dict[str, Any]:
        """The fields of the case's file. Raises CaseError if a value was cut, redacted or never recorded."""
        converter = CaseConverter(omit)
        parts = {"input": self.input, "state": self.state, "context": self.context, "resume": self.resume}
        fields = {
            name: converter.convert(doc, name)
            for name, doc in parts.items()
            if doc is not MISSING and (name == "input" or converter.keeps(name))
        }
        if self.past is not None:
            converter.keeps(earlier_turns.FIELD)
            fields[earlier_turns.FIELD] = earlier_turns.as_field(self.past, omit)
        if unused := [path for path in omit if path not in converter.omitted]:
            raise CaseError(f"--omit {unused[0]}: the case has no such value; paths look like input.customer.token")
        if converter.withheld:
            raise CaseError(self._refusal(converter.withheld))
        expect = {"may_pause": True} if self.paused else None
        return {"description": self.description, **fields, "expect": expect, "baseline": self.baseline}

    def _refusal(self, withheld: dict[str, str]) -> str:
        why = _WHY if self.thread_hint is not None else {**_WHY, SHAPE: "is an UntrackedValue"}
        listed = [f"{path} {why.get(kind, 'is not known')}" for path, kind in withheld.items()]
        more = f", and {len(listed) - _MAX_PATHS} more" if len(listed) > _MAX_PATHS else ""
        cures = ["leave a value out with --omit PATH (a secret never goes into a case)"]
        if self.thread_hint is not None:
            cures = [_CURE[kind] for kind in dict.fromkeys(withheld.values()) if kind in _CURE] + cures
            if not all(path.startswith("context") for path in withheld):
                cures.insert(0, f"read the whole input from the app's checkpointer, with {self.thread_hint}")
        return f"the case would not be the run: {', '.join(listed[:_MAX_PATHS])}{more}. You can {'; or '.join(cures)}"
