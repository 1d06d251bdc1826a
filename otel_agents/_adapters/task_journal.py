"""Remembers, for one task that a gate has paused, which calls were made and which a person has answered for.

LangGraph runs a paused task again from its start, and hands out answers in the order of the `interrupt()` calls, which
parallel tools do not keep. So a gate's interrupt has an id of its own, which stands for one call with its arguments,
and a call that had finished is answered from here.

`TaskJournal.saved` is a stored format: tests/samples/task-journal-1.json must stay readable.
"""

import base64
import concurrent.futures
import contextlib
import functools
import json
import sys
import threading
from collections import Counter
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
from otel_agents.invariants._requested_calls import requested_of
from otel_agents.invariants._rule import InvariantViolation

VERSION = 1
APPROVE = "approve"
#: How the id of a gate's interrupt begins. LangGraph needs 32 hexadecimal digits.
QUESTION_PREFIX = "07e1a9e275"
SUBGRAPHS = "subgraph_counter"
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
        #: The endings that this attempt has added without an approval.
        self.added: list[Json] = []
        #: The approvals that this attempt's model calls have used, each with the list that it came from.
        #: A model call is not kept, so it is made again after a pause.
        self.lent: list[tuple[list[Json], Json]] = []
        #: The interrupts that requested calls have raised in this attempt, by their places in the reply.
        self.pauses: dict[int, tuple[Any, ...]] = {}
        #: LangGraph's counters of the task's `interrupt()` and @task calls, by name.
        self.counters: dict[str, Callable[[], int]] = {}
        self.took_an_answer = False
        for call in self.saved["calls"].values():
            for question in (asked := call["questions"]).keys() & answers.keys():
                shown, answer, self.took_an_answer = asked[question], answers[question], True
                call["questions"] = {}
                call["answers"] += 1
                if isinstance(answer, str) and answer == APPROVE:
                    call["approvals"].append(shown)
                else:
                    call["rejection"] = [shown["rules"], answer if type(answer) is str else ""]

    @cached_property
    def requested(self) -> Counter[tuple[str, str | None]]:
        return Counter(requested_of(self.task))

    def call(self, key: str) -> Json:
        blank: Json = {"endings": [], "subgraphs": [], "questions": {}, "answers": 0, "approvals": []}
        with self.lock:
            found: Json = self.saved["calls"].setdefault(key, {**blank, "rejection": None})
        return found

    def without_approvals(self) -> Json:
        """What to keep while approved calls run, so that their answers do not count again if the process is killed."""
        return {**self.saved, "calls": {key: {**call, "approvals": []} for key, call in self.saved["calls"].items()}}

    def stopped(self, *, is_paused: bool) -> None:
        """The attempt has paused, or else failed."""
        with self.lock:
            if is_paused:
                for approvals, approval in self.lent:
                    approvals.append(approval)
            else:  # a retry makes its calls again, as it would without a gate, but for those that a person approved
                stale = {id(ending) for ending in self.added}
                for call in self.saved["calls"].values():
                    call["endings"] = [it for it in call["endings"] if id(it) not in stale and "error" not in it]
                    call["rejection"] = None
            self.used, self.added, self.lent, self.pauses = {}, [], [], {}

    def unfinished_calls(self) -> "set[concurrent.futures.Future[None]]":
        """The calls to wait for as the task pauses. Once there are none, no other may begin."""
        with self.lock:
            self.is_closed = not self.running
            return self.running.copy()

    def ask_in_order(self, error: GraphInterrupt) -> None:
        """Of parallel calls that paused, only one is heard. Makes that the reply's first, whichever was quickest."""
        if self.is_needed and any(args is error.args for args in self.pauses.values()):
            error.args = self.pauses[min(self.pauses)]

    def counting(self, name: str, count: Callable[[], int]) -> Callable[[], int]:
        """LangGraph finds answers, @task results and subgraphs by counting, and a skipped call had its share."""
        if name == SUBGRAPHS:
            return functools.partial(self._next_subgraph, count)
        self.counters[name] = count

        def counted() -> int:
            entry = running_entry.get()
            while entry and entry.journal is self:
                entry.counts[name] += 1
                entry = entry.outer
            return count()

        return counted

    def _next_subgraph(self, count: Callable[[], int]) -> int:
        """A resumed call gets the number that it had, in whatever order parallel calls now start."""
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
        self.outer = outer if (outer := running_entry.get()) and outer.journal is journal else None
        # An id that the task was not handed comes from its own code or model, and will differ when it runs again.
        times_handed = journal.requested[name, id] if id and not self.outer else 0
        identity = [self.outer.key if self.outer else "", name, bool(times_handed) and id]
        #: What an approval is tied to.
        self._exact = _digest(json.dumps([*identity, arguments], sort_keys=True, default=self._describe))
        #: What all else is tied to. Middleware may add a new argument each time, so the id is enough if it is unique.
        self.key: str = _digest(json.dumps(identity)) if times_handed == 1 else self._exact
        self.call = journal.call(self.key)
        self._place = list(journal.requested).index((name, id)) if times_handed else None
        self.subgraphs: list[int] = []
        self.counts: Counter[str] = Counter()
        self._approval: Json | None = None
        self._done: concurrent.futures.Future[None] = concurrent.futures.Future()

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
        for name in Counter(ending.get("counts")).elements():
            journal.counting(name, journal.counters[name])()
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
        """For a call of a tool."""
        journal = self.journal
        ending: Json | None = None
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
                    ending.update({"counts": dict(self.counts)} if self.counts else {})
                    self.call["endings"].append(ending)
                    journal.added += [] if self._approval else [ending]
                    journal.used[self.key] = journal.used.get(self.key, 0) + 1
                elif isinstance(error, GraphInterrupt):  # the call goes on after the resume
                    if self._place is not None:
                        journal.pauses[self._place] = error.args
                    self.call["subgraphs"][:0] = self.subgraphs
                    self.call["approvals"] += [self._approval] if self._approval else []
        finally:
            with journal.lock:
                journal.running.discard(self._done)
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                self._done.set_result(None)

    def rejection(self) -> Rejection | None:
        return Rejection(*self.call["rejection"]) if self.call["rejection"] else None

    def waiting(self) -> Collection[str]:
        return {rule for shown in self.call["questions"].values() for rule in shown["rules"]}

    def use_approval(self, rules: Collection[str]) -> bool:
        with self.journal.lock:
            given = (shown for shown in self.call["approvals"] if shown["call"] == self._exact)
            self._approval = next((shown for shown in given if set(rules) <= set(shown["rules"])), None)
            if self._approval:
                self.call["approvals"].remove(self._approval)
                self.journal.lent += [] if self._name else [(self.call["approvals"], self._approval)]
        return self._approval is not None

    def question(self, call: AgentCall, verdicts: Sequence[Verdict]) -> Exception | None:
        if not self._is_data:
            return None
        rules = sorted(verdict.invariant for verdict in verdicts)
        # The count makes an answer that is delivered twice miss the next question about the same call.
        digest = _digest(json.dumps([self.journal.task.id, self._exact, self.call["answers"], rules]))
        question = QUESTION_PREFIX + digest[len(QUESTION_PREFIX) :]
        with self.journal.lock:
            self.call["questions"][question] = {"call": self._exact, "rules": rules}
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
    is_named = _loaded(cls.__module__, cls.__qualname__) is cls
    is_failure = isinstance(error, Exception) and not cls.__module__.startswith("langgraph.")
    return [cls.__module__, cls.__qualname__, list(error.args)] if is_plain and is_named and is_failure else None


def _loaded(module: str, name: str) -> object:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def _rebuilt(module: str, name: str, args: list[Any]) -> Exception:
    """No module is imported and no `__init__` is run, so a checkpoint cannot choose code to run."""
    cls = _loaded(module, name)
    if not (isinstance(cls, type) and issubclass(cls, Exception)):
        return RuntimeError(*args)
    error = cls.__new__(cls)
    error.args = tuple(args)
    return error
