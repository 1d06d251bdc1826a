"""Keeps what gates need of a run with its checkpoints, which are all that workers share.

A committed step goes into the metadata of the checkpoint that it makes. A step that stops midway makes no checkpoint,
so it goes where LangGraph keeps that step's own results: into a pending write, here for a task that does not exist.
The entry router's attempt is kept in the same two places, under a key of its own, since it is no step.
An invocation also notes that it has resumed a checkpoint, so that one which was killed there is noticed.
"""

import base64
import dataclasses
import json
import uuid
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.evidence_format import DETAILS, KINDS, VALUES, VERSION, Json, StepWriter, parse
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._adapters.langgraph.rule_code import ANYTHING, names_used
from otel_agents._record.run import StepRecord
from otel_agents._recording.recorder import Recorder
from otel_agents._values.document import MISSING, Recorded, is_object
from otel_agents._values.encode import Encoder
from otel_agents._values.privacy import HIDE
from otel_agents.invariants._call_judge import about_calls
from otel_agents.invariants._rule import Invariant
from otel_agents.invariants._scope import applies

#: LangGraph copies a config's keys into the metadata, but none with this prefix. So a server's client cannot forge it.
KEY = "__otel_agents__"
#: The arguments of the checkpointer's `put_writes`, or None if there is nothing to write.
PendingWrite = tuple[Any, ...] | None
_ABOUT_STEPS = frozenset({"steps", "trajectory", "ran", "visits", "merges", "state_before", "state_after", "input"})
_NOTES = frozenset(KINDS) | VALUES
_AUDITED = frozenset({"sources", "text", "observations", "value", "input"})
_MAX_VALUE = 65_536
_known_reads: weakref.WeakKeyDictionary[Invariant, set[str]] = weakref.WeakKeyDictionary()


def needs_of(recorder: Recorder) -> frozenset[str]:
    """The attributes of `Run` and its parts that gates read of this run. An outer graph's gate sees only its notes."""
    wanted: set[str] = set()
    for member in recorder.lineage():
        for gate in member.processor.gates:
            if applies(gate, member.record) or (member.record.dynamic and gate.graph is None):
                wanted |= _reads(gate) & (_NOTES | _ABOUT_STEPS | DETAILS if member is recorder else _NOTES)
    for rule in recorder.processor.rules:
        # These look across the runs of a request, and the thread's next turn reads what this one has kept.
        is_wide = rule in recorder.processor.gates and (rule.within != "run" or about_calls([rule]))
        if is_wide or rule.within == "thread":
            wanted |= _reads(rule) & (_NOTES | _ABOUT_STEPS | DETAILS)
    return frozenset(wanted if wanted - VALUES - DETAILS else ())


def _reads(gate: Invariant) -> set[str]:
    if gate not in _known_reads:
        try:
            names = names_used(gate)
        except Exception:  # inspecting the app's objects can fail, and keeping everything is the safe choice
            names = {ANYTHING}
        # Prompts are too large to keep on a mere chance. A gate that does read one then shuts.
        names |= (_NOTES - {"prompt", "tools"}) | _ABOUT_STEPS | DETAILS if ANYTHING in names else set()
        names |= {"model_calls"} if "usage" in names else set()
        _known_reads[gate] = names | _AUDITED if "audit" in names else names
    return _known_reads[gate]


def entry_in(metadata: Any) -> Json | None:
    return parse(metadata.get(KEY))


def body_of(entry: Json, serde: Any) -> Json:
    """The part of an entry that holds its `steps`."""
    if "body" not in entry:
        return entry
    kind, data = entry["body"]
    body: Json = json.loads(serde.loads_typed((kind, base64.b64decode(data))))
    return body


def entries_among(writes: Iterable[tuple[str, str, Any]] | None) -> list[Json]:
    """The evidence in a checkpoint's pending writes, oldest first."""
    found = (parse(value) for _, channel, value in tuple(writes or ()) if channel == KEY)
    return sorted(filter(None, found), key=lambda entry: entry.get("order", 0))


class EvidenceWriter:
    """One invocation's entries. The methods that return a write leave it to the caller, who may have to await it."""

    def __init__(self, recorder: Recorder, needs: frozenset[str], serde: Any) -> None:
        self.id = uuid.uuid4().hex[:16]
        #: Whether a gate counts calls. Every invocation must then leave an entry, since any may have made some.
        self.counts_calls = not needs.isdisjoint(("tool_calls", "model_calls"))
        self._recorder = recorder
        self._needs = needs
        self._serde = serde
        self._keeps_each_step = not needs.isdisjoint((*KINDS, *DETAILS))
        self._writer = StepWriter(needs, self._encode)
        #: The sequence number of its last pending write, by which a checkpoint's entries are sorted.
        self.order = 0
        self._has_stopped = False
        #: Gives the thread's tool calls so far, if a rule has `within="thread"`.
        self.thread_calls: Callable[[StepWriter], Json | None] | None = None

    def checkpoint(self, metadata: dict[str, Any], step: StepRecord | None) -> None:
        """Adds an entry to the metadata of a checkpoint that is about to be saved. `step` made it, if any did."""
        # A checkpoint tells which nodes ran, but not which tasks they called.
        if self._keeps_each_step or (step and any(node.task.kind == semconv.TASK_CALL for node in step.attempts)):
            metadata[KEY] = self._text(**self._sealed(steps=[self._writer.write(step)]) if step else self._router())

    def only_checkpoint(self, metadata: dict[str, Any]) -> None:
        """Under durability="exit", the one checkpoint stands for all the steps of the invocation."""
        record = self._recorder.record
        start: Json = {"since": record.checkpoint_start} if record.resumed else {"opening": record.opening_step}
        given = {"input": self._encode(record.input)} if "input" in self._needs and record.input is not MISSING else {}
        steps = [self._writer.write(step) for step in record.steps if step.committed]
        metadata[KEY] = self._text(**start, **self._sealed(steps=steps, **given), **self._router())

    def resuming(self, loop: EngineLoop, *, missed: bool) -> PendingWrite:
        """Notes the resume. `missed` says that an invocation which kept no evidence had stopped at this checkpoint."""
        self.order = max([self.order, *(each.get("order", 0) for each in entries_among(loop.pending_writes))])
        return self._write(loop, event="resumed", missed=missed) if self.counts_calls else None

    def stopping(self, loop: EngineLoop) -> PendingWrite:
        if self._has_stopped:
            return None
        record, self._has_stopped = self._recorder.record, True
        step = next((step for step in record.steps[-1:] if not step.committed and step.attempts), None)
        self._recorder.memory.invocations[self.id] = record.steps
        has_finished = step and any(node.completed for node in step.attempts)
        is_needed = has_finished or (self.counts_calls and not (loop.is_nested and record.outcome == semconv.OK))
        # Without this entry the invocation reads as killed, so gates stay shut. That is right for a damaged record.
        if not (loop.checkpoint_is_saved and is_needed) or record.problems:
            return None
        marks = sorted(engine.stop_marks(loop.pending_writes), key=repr)
        calls = self.thread_calls and self.thread_calls(self._writer)
        more = {"thread": self._sealed(**calls)} if calls else {}
        more.update({} if record.steps else self._router())
        return self._write(loop, event="stopped", marks=marks, steps=[self._writer.write(step)] if step else [], **more)

    def _router(self) -> Json:
        if (node := self._recorder.record.entry) is None:
            return {}
        return {"router": self._sealed(**self._writer.write(StepRecord(node.step, node.task.states, attempts=[node])))}

    def _write(self, loop: EngineLoop, **fields: Any) -> PendingWrite:
        self.order += 1
        config = loop.checkpoint_config(checkpoint_ns=loop.namespace)
        return config, [(KEY, self._text(order=self.order, **fields))], str(uuid.uuid4())

    def _sealed(self, **body: Any) -> Json:
        """Applies the checkpointer's serializer, which may encrypt the app's data. LangGraph skips it for metadata."""
        kind, data = self._serde.dumps_typed(json.dumps(body, separators=(",", ":")))
        return {"body": [kind, base64.b64encode(data).decode()]}

    def _text(self, **fields: Any) -> str:
        # Text, since that is the one type that every checkpointer gives back as it was.
        return json.dumps({"version": VERSION, "by": self.id, **fields}, separators=(",", ":"))

    def _encode(self, doc: Recorded) -> Recorded:
        # The checkpoint holds the whole state already, so only secrets and what the app asked to hide are hidden.
        shared = self._recorder.writer.privacy
        policy = dataclasses.replace(shared.policy, shape_only=False, message_text=True, max_string_length=_MAX_VALUE)
        privacy = dataclasses.replace(shared, policy=policy, hidden=shared.hidden.copy())
        # What the entry router did is kept before the input is recorded as state.
        given = self._recorder.record.input
        state = self._recorder.tracker.docs if self._recorder.record.steps or not is_object(given) else given
        for key in shared.untracked_keys:
            privacy.learn(state.get(key), HIDE)
        return Encoder(privacy, 3 * _MAX_VALUE).encode(doc, privacy.for_copy() + privacy.untracked_in(doc))
