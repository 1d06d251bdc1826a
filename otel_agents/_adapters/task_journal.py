"""Remembers, for one task that a gate has paused, which calls were made and which a person has answered for.

LangGraph runs a paused task again from its start, and hands out answers in the order of the `interrupt()` calls, which
parallel tools do not keep. So a gate's interrupt has an id of its own, which stands for one call with its arguments,
and a call that had finished is answered from here.

`TaskJournal.saved` is a stored format: tests/samples/task-journal-1.json must stay readable.
"""

import base64
import concurrent.futures
import contextlib
import json
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import xxhash
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from otel_agents._record.notes import AgentCall, ToolCallRecord, Verdict
from otel_agents._record.run import TaskRecord
from otel_agents._recording.call_gates import Rejection
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._values.atoms import describe
from otel_agents._values.document import MISSING, OPAQUE, REDACTED, SCALARS, TYPE, Frozen
from otel_agents._values.restore import restore
from otel_agents.invariants._requested_calls import requested_ids
from otel_agents.invariants._rule import InvariantViolation

VERSION = 1
APPROVE = "approve"
#: How the id of a gate's interrupt begins. LangGraph needs 32 hexadecimal digits.
QUESTION_PREFIX = "07e1a9e275"
Json = dict[str, Any]

#: The innermost journalled call under way.
running_entry: ContextVar["JournalEntry | None"] = ContextVar("otel_agents_journal_entry", default=None)


class TaskJournal:
    def __init__(
        self, task: TaskRecord, saved: Json | None, answers: Mapping[str, Any], serde: Any, outer: "TaskJournal | None"
    ) -> None:
        """`answers` are this invocation's, by interrupt id. `outer` is for the task that this one runs under."""
        self.task, self.answers, self.serde, self.outer = task, answers, serde, outer
        self.lock = threading.RLock()
        #: Whether a gate has asked, in this task or below it. Only then is the journal saved.
        self.is_needed = saved is not None
        #: Whether the task has paused, so that a call which begins only now must wait for the resume.
        self.is_closed = False
        self.running: set[concurrent.futures.Future[None]] = set()
        self.saved: Json = saved or {"version": VERSION, "task": task.id, "order": 0, "calls": {}, "subgraphs": []}
        #: By call, how many of its endings this attempt has been given, or has added.
        self.used: dict[str, int] = {}
        self.took_an_answer = False
        for call in self.saved["calls"].values():
            for question in call["questions"].keys() & answers.keys():
                rules, answer, self.took_an_answer = call["questions"].pop(question), answers[question], True
                call["answers"] += 1
                if isinstance(answer, str) and answer == APPROVE:
                    call["approvals"].append(rules)
                else:
                    call["rejection"] = [rules, answer if type(answer) is str else ""]

    @cached_property
    def requested(self) -> set[str]:
        return requested_ids(self.task)

    def begin_attempt(self) -> None:
        self.used = {}
        if not self.is_needed:  # a retry of a task that never paused makes its calls again, as it would without us
            self.saved["calls"] = {}

    def forget_failures(self) -> None:
        """The task has failed, so whoever tries it again means to try its failed and rejected calls again."""
        with self.lock:
            for call in self.saved["calls"].values():
                call["endings"] = [ending for ending in call["endings"] if "error" not in ending]
                call["rejection"] = None

    def unfinished_calls(self) -> "set[concurrent.futures.Future[None]]":
        """The calls to wait for as the task pauses. Once there are none, no other may begin."""
        with self.lock:
            self.is_closed = not self.running
            return self.running.copy()

    def next_subgraph(self, count: Callable[[], int]) -> int:
        """LangGraph finds a subgraph's checkpoints by this number, so a resumed call must get the one that it had."""
        entry = running_entry.get()
        with self.lock:
            if entry is None or entry.journal is not self:
                entry = None
            if entry and entry.call["subgraphs"]:
                number: int = entry.call["subgraphs"].pop(0)
            else:
                number = next(each for each in iter(count, None) if each not in self.saved["subgraphs"])
            if entry:
                entry.subgraphs.append(number)
                self.saved["subgraphs"] += [] if number in self.saved["subgraphs"] else [number]
            return number


def journal_of(attempt: OpenNodeRun | None) -> TaskJournal | None:
    """A `traceable` function is an attempt with no task of the engine's, so it uses its caller's."""
    while attempt and attempt.journal is None and attempt.node.caller:
        attempt = attempt.recorder.last_attempt(attempt.node.caller.task)
    return attempt.journal if attempt else None


class JournalEntry:
    """One call, from just before its gates until it ends. It is the `Asker` of those gates."""

    def __init__(
        self, attempt: OpenNodeRun, journal: TaskJournal, name: str, arguments: Frozen, id: str | None
    ) -> None:
        self.journal, self._attempt, self._name, self._id = journal, attempt, name, id
        self._is_data = True
        outer = running_entry.get()
        # An id that the task was not handed comes from its own code or model, and will differ when it runs again.
        identity = [outer.key if outer and outer.journal is journal else "", name, id in journal.requested and id]
        self.key: str = _digest(json.dumps([*identity, arguments], sort_keys=True, default=self._describe))
        self.subgraphs: list[int] = []
        self._approval: list[str] | None = None
        self._done: concurrent.futures.Future[None] = concurrent.futures.Future()
        blank: Json = {
            "endings": [],
            "questions": {},
            "answers": 0,
            "approvals": [],
            "rejection": None,
            "subgraphs": [],
        }
        with journal.lock:
            self.call: Json = journal.saved["calls"].setdefault(self.key, blank)

    def _describe(self, value: object) -> object:
        described = describe(value)
        self._is_data &= described[TYPE] not in (OPAQUE, REDACTED) or "value" in described
        return described

    def begin(self) -> Any:
        """What the tool gave before the pause, which may be raised. MISSING if it is to be called now."""
        journal = self.journal
        with journal.lock:
            if journal.is_closed:
                raise GraphInterrupt(())
            if (used := journal.used.get(self.key, 0)) == len(self.call["endings"]):
                journal.running.add(self._done)
                return MISSING
            ending, journal.used[self.key] = self.call["endings"][used], used + 1
        if "error" in ending:
            raise _rebuilt(*ending["error"])
        if "result" not in ending:
            raise InvariantViolation(
                f"{self._name} ran before a gate paused this node, and the checkpointer could not keep its result. It "
                "is not run again. Make it return plain data, or call it in another node."
            )
        kind, data = ending["result"]
        result = journal.serde.loads_typed((kind, base64.b64decode(data)))
        if isinstance(result, ToolMessage) and self._id:
            result.tool_call_id = self._id
        return result

    def end(self, result: Any = MISSING, error: BaseException | None = None) -> None:
        """With neither, nothing is kept, as for a model call."""
        journal, ending = self.journal, None
        try:
            if result is not MISSING:
                ending = {}
                with contextlib.suppress(Exception):  # the tool may return any object
                    kind, data = journal.serde.dumps_typed(result)
                    ending["result"] = [kind, base64.b64encode(data).decode()]
            elif error and (parts := _parts_of(error)):
                ending = {"error": parts}
            with journal.lock:
                if ending is not None:
                    self.call["endings"].append(ending)
                    journal.used[self.key] = journal.used.get(self.key, 0) + 1
                elif isinstance(error, GraphInterrupt):  # the call goes on after the resume
                    self.call["subgraphs"][:0] = self.subgraphs
                    self.call["approvals"] += [self._approval] if self._approval else []
        finally:
            with journal.lock:
                journal.running.discard(self._done)
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                self._done.set_result(None)

    def rejection(self) -> Rejection | None:
        return Rejection(*self.call["rejection"]) if self.call["rejection"] else None

    def use_approval(self, rules: Collection[str]) -> bool:
        with self.journal.lock:
            self._approval = next((shown for shown in self.call["approvals"] if set(rules) <= set(shown)), None)
            if self._approval:
                self.call["approvals"].remove(self._approval)
        return self._approval is not None

    def question(self, call: AgentCall, verdicts: Sequence[Verdict]) -> Exception | None:
        if not self._is_data:
            return None
        rules = sorted(verdict.invariant for verdict in verdicts)
        # The count makes an answer that is delivered twice miss the next question about the same call.
        digest = _digest(json.dumps([self.journal.task.id, self.key, self.call["answers"], rules]))
        question = QUESTION_PREFIX + digest[len(QUESTION_PREFIX) :]
        with self.journal.lock:
            self.call["questions"][question] = rules
        journal: TaskJournal | None = self.journal
        while journal:
            journal.is_needed, journal = True, journal.outer
        self._attempt.paused_by = f"the gate on {call.name}"
        shown: Json = {"type": "model_call", "name": call.name}
        if isinstance(call, ToolCallRecord):
            shown.update(type="tool_call", args=restore(call.arguments), id=call.id)
        value = {
            "question": f'May {call.agent} call {call.name}? Answer "{APPROVE}", or anything else to deny it.',
            "call": shown,
            "agent": call.agent,
            "rules": [{"name": each.invariant, "verdict": each.verdict, "message": each.message} for each in verdicts],
        }
        return GraphInterrupt((Interrupt(value=value, id=question),))


def _digest(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


def _parts_of(error: BaseException) -> list[Any] | None:
    """What rebuilds the exception, if its class and its arguments are all there is to it."""
    cls = type(error)
    is_plain = not vars(error).keys() - {"__notes__"} and all(type(each) in SCALARS for each in error.args)
    is_named = getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls
    is_failure = isinstance(error, Exception) and error.args and not cls.__module__.startswith("langgraph.")
    return [cls.__module__, cls.__qualname__, list(error.args)] if is_plain and is_named and is_failure else None


def _rebuilt(module: str, name: str, args: list[Any]) -> Exception:
    """No module is imported and no `__init__` is run, so a checkpoint cannot choose code to run."""
    cls = getattr(sys.modules.get(module), name, None)
    if not (isinstance(cls, type) and issubclass(cls, Exception)):
        return RuntimeError(*args)
    error = cls.__new__(cls)
    error.args = tuple(args)
    return error
