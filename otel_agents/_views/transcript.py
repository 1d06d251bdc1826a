"""A run, or a thread's runs, as a conversation. The terminal, JSON and HTML each draw this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from otel_agents._provenance.why import HOW_TO_RECORD_TEXT
from otel_agents._record.notes import Call, ModelCallRecord
from otel_agents._record.run import NodeRunRecord
from otel_agents._record.usage import Usage, total
from otel_agents._values.document import MISSING, Recorded
from otel_agents._views.account import RunAccount
from otel_agents._views.messages import ChatMessage, RequestedCall, as_message, text_of

MESSAGE, INPUT, REPLY, CALL, AGENT = "message", "input", "reply", "call", "agent"
QUESTION, ANSWER, WRITE, ERROR = "question", "answer", "write", "error"
FAILED, DENIED, HELD, PAUSED, RETRIED = "failed", "denied", "held for approval", "paused", "failed, and was retried"


@dataclass(eq=False)
class Utterance:
    """One thing that was said or done."""

    kind: str
    who: str
    text: str = ""
    #: What follows `who` in its heading.
    verb: str = ""
    #: Empty if it went well. Otherwise such as "failed", "denied" or "running".
    status: str = ""
    #: Why it failed or was denied.
    reason: str = ""
    #: For a call.
    name: str = ""
    arguments: Recorded = MISSING
    result: str = ""
    reasoning: str = ""
    #: For a reply, the calls that it asked for and that this run does not show.
    requests: list[RequestedCall] = field(default_factory=list)
    node: NodeRunRecord | None = None
    call: Call | None = None
    run: RunAccount | None = None
    #: What happened inside a call or a sub-agent.
    inner: list["Utterance"] = field(default_factory=list)

    def family(self) -> Iterator["Utterance"]:
        yield self
        for each in self.inner:
            yield from each.family()

    @property
    def size(self) -> int:
        return sum(1 for _ in self.family())

    @property
    def is_notable(self) -> bool:
        return any(each.status not in ("", RETRIED) or each.kind in (QUESTION, ANSWER) for each in self.family())

    def prompt(self) -> list[ChatMessage]:
        prompt = self.call.prompt if isinstance(self.call, ModelCallRecord) else MISSING
        docs = prompt if type(prompt) is list else [] if prompt is MISSING else [prompt]
        return [as_message(doc) or ChatMessage("prompt", text_of(doc)) for doc in docs]


@dataclass
class Turn:
    """A fresh input and all that came of it: one run, and those that resumed it."""

    parts: list[tuple[RunAccount, list[Utterance]]]

    @property
    def usage(self) -> Usage:
        return total(run.usage for run, _ in self.parts)

    @property
    def size(self) -> int:
        return sum(each.size for _, said in self.parts for each in said)

    @property
    def is_notable(self) -> bool:
        return any(run.violations() or run.hazards() or any(it.is_notable for it in said) for run, said in self.parts)


def flattened(said: Iterable[Utterance]) -> list[Utterance]:
    """Each of them, and all that is inside them."""
    return [each for top in said for each in top.family()]


def is_conversation(said: list[Utterance]) -> bool:
    return any(each.kind in (MESSAGE, REPLY) for each in flattened(said))


def notes_on(parts: Iterable[tuple[RunAccount, list[Utterance]]]) -> list[str]:
    """What the reader of these runs' transcripts must know."""
    lacks_text = any(run.record.lacks_message_text and is_conversation(said) for run, said in parts)
    return [HOW_TO_RECORD_TEXT] if lacks_text else []
