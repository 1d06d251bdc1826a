"""Finds `repeated_call`: a call that had completed, and ran again."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.notes import AgentCall, Hazard, ModelCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.diff import differ
from otel_agents.invariants import _calls as calls
from otel_agents.invariants._calls import Doc

_MAX_TASKS = 1024
_MAX_CALLS = 64

#: A tool's or a model's name, and a fingerprint of what it was given.
_Request = tuple[str, int | None]


class ReplyWatch:
    """Finds the calls that one reply asked for twice, once both have run."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        #: The tool calls of the latest reply, and of the reply that each id was last seen in.
        self._latest: list[Doc] = []
        self._by_id: dict[object, list[Doc]] = {}

    def check(self, made: list[tuple[AgentCall, NodeRunRecord]]) -> Iterator[Hazard]:
        """`made` are the calls of a step's last attempts, each with its attempt."""
        before, own = self._latest, dict[NodeRunRecord, list[Doc]]()
        batches: dict[int, tuple[list[Doc], list[ToolCallRecord]]] = {}
        for call, node in sorted(made, key=lambda each: each[0].time):
            if isinstance(call, ModelCallRecord):
                if asked := calls.asked_by(call):
                    self._latest = own[node] = asked
                    self._by_id.update((part["id"], asked) for part in asked if part.get("id"))
            elif call.outcome == semconv.OK:
                # A node that passes a tool only the arguments leaves no id, so the nearest reply is taken.
                nearest = own.get(node, self._latest if node.task.kind == semconv.TASK_CALL else before)
                asked = self._by_id.get(call.id, nearest)
                if asked or (self._record.resumed and call.id):
                    batches.setdefault(id(asked), (asked, []))[1].append(call)
        for asked, ran in batches.values():
            if len(ran) > 1:
                yield from _duplicates(asked, ran)


def _duplicates(asked: list[Doc], made: list[ToolCallRecord]) -> Iterator[Hazard]:
    wanted = Counter((part.get("name"), calls.fingerprint(part.get("arguments"))) for part in asked)
    groups: dict[tuple[str, _Request], list[ToolCallRecord]] = defaultdict(list)
    for call in made:
        groups[call.node, _request(call)].append(call)
    for (node, request), (first, *others) in groups.items():
        # After a pause the reply is not at hand, but the ids show that the model asked more than once.
        asked_twice = wanted[request] > 1 if asked else any(call.id != first.id for call in others)
        # With no arguments and a new result each time, it is a draw, such as a die or a new id.
        is_draw = not first.arguments and all(differ(first.result, call.result) for call in others)
        if others and asked_twice and not is_draw and request[1] is not None:
            agent = calls.agent_of(first)
            message = (
                f"{agent} asked for {first.name} {len(others) + 1} times with the same arguments in one reply, and "
                "each call ran. Drop the duplicates before the tools run, or make the tool safe to repeat."
            )
            yield Hazard(semconv.REPEATED_CALL, first.name, (node,), first.step, "", (agent,), message)


class UnfinishedTasks:
    """What the tasks of stopped runs had called, since a resume starts them again. It keeps only fingerprints."""

    def __init__(self) -> None:
        #: By task id, oldest first. A model's request comes with a fingerprint of its reply.
        self._tasks: dict[str, dict[_Request, int | None]] = {}
        self._lock = threading.Lock()

    def keep(self, record: RunRecord) -> None:
        """Call as a run ends, if it did not end well."""
        step = record.steps[-1]
        if record.checkpoint_end is None or step.committed:
            return
        for node in (node for node in step.nodes if not node.completed):
            # After a failure, asking the model again is the point of the resume.
            kinds = AgentCall if node.outcome == semconv.INTERRUPTED else ToolCallRecord
            done = [call for call in _unsaved_calls(node) if isinstance(call, kinds)][:_MAX_CALLS]
            if done:
                found = {_request(call): _reply(call) for call in done}
                with self._lock:
                    self._tasks[node.task.id] = found
                    if len(self._tasks) > _MAX_TASKS:
                        del self._tasks[next(iter(self._tasks))]

    def repeats(self, step: StepRecord) -> Iterator[Hazard]:
        """Call as the first step of a resumed run closes."""
        for node in step.nodes:
            with self._lock:
                earlier = self._tasks.pop(node.task.id, None)
            for call in _unsaved_calls(node) if earlier else ():
                request = _request(call)
                if earlier and request in earlier and request[1] is not None:
                    if isinstance(call, ToolCallRecord):
                        what = f"called {call.name} again with the same arguments"
                    elif _reply(call) != earlier[request]:
                        what = "asked its model again, and got another reply than before the pause"
                    else:
                        continue
                    agent = calls.agent_of(call)
                    where = "" if agent == node.name else f" in {node.name}"
                    message = (
                        f"On the resume, {agent}{where} {what}, since a node that stopped starts over. "
                        "Move the call after the interrupt, or into a node or @task of its own."
                    )
                    key = call.name if isinstance(call, ToolCallRecord) else node.name
                    yield Hazard(semconv.REPEATED_CALL, key, (node.name,), step.number, "", (agent,), message)


def _unsaved_calls(node: NodeRunRecord) -> Iterator[AgentCall]:
    """Its completed calls, and those of subgraphs that have no checkpoints to resume from."""
    for call in calls.own_calls(node):
        if isinstance(call, ModelCallRecord):
            if call.outcome == semconv.OK and not call.cached and not call.wrapped:
                yield call
        # An async node does not wait for the siblings of a tool that pauses, but they run on.
        elif call.outcome == semconv.OK or (call.outcome, node.outcome) == (semconv.CANCELLED, semconv.INTERRUPTED):
            yield call
    for inner in (inner for inner in node.subgraphs if inner.checkpoint_end is None):
        yield from (call for step in inner.steps for each in step.attempts for call in _unsaved_calls(each))


def _request(call: AgentCall) -> _Request:
    if isinstance(call, ToolCallRecord):
        return call.name, calls.fingerprint(call.arguments)
    return call.model, calls.question_of(call)


def _reply(call: AgentCall) -> int | None:
    return calls.content_of(calls.reply_of(call) or []) if isinstance(call, ModelCallRecord) else None
