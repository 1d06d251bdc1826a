"""Finds interrupts that never paused the run, and answers that no interrupt took."""

import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._record.notes import Hazard
from otel_agents._record.run import RunRecord
from otel_agents._recording.agent_names import running_tool
from otel_agents._recording.context import attempts_by_task_id, current_attempt
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents.invariants._calls import runner_of

_REFUSAL = re.compile(r"\s*(no?\b|reject|den[yi]|declin|cancel|abort|stop)", re.IGNORECASE)


def note_interrupt(raiser: FrameType) -> None:
    """A GraphInterrupt is being made in this frame. If the app asked for it, its attempt should end with it."""
    if not engine.asks_for_the_app(raiser):
        return
    task_id, attempt = engine.calling_task_id(get_config()) or "", current_attempt.get()
    if attempt is None or attempt.node.task.id != task_id:
        attempt = attempts_by_task_id.get(task_id)
    if attempt is not None:
        tool = running_tool.get()
        attempt.paused_by = f"the tool {tool[1]}" if tool and tool[0] is attempt.node else attempt.node.name


def note_nested_ending(recorder: Recorder, error: BaseException | None) -> None:
    """A subgraph has ended. If it paused, so should the attempt that ran it."""
    record = recorder.record
    caller = recorder.parent.last_attempt(record.calling_node.task) if recorder.parent and record.calling_node else None
    if caller is None or caller.node is not record.calling_node:
        return
    if isinstance(error, GraphInterrupt):
        caller.paused_by = f"the agent {record.agent}" if record.agent else f"the subgraph {record.title}"
    elif caller.paused_by and type(record.command) is dict and "resume" in record.command:
        caller.paused_by = ""  # the node caught the interrupt in order to answer it


def check_swallowed(attempt: OpenNodeRun, outcome: str, error: BaseException | None) -> None:
    """Call as an attempt ends in which an interrupt was raised."""
    node = attempt.node
    if outcome == semconv.OK:
        effect = "went on without pausing, so nobody was asked"
    elif outcome == semconv.ERROR and any(isinstance(each, GraphInterrupt) for each in _causes(error)):
        effect = "turned that into an error, so nobody was asked"
    else:
        # A @task hands its interrupt to whoever waits for its result.
        if (
            outcome == semconv.INTERRUPTED
            and node.caller
            and (caller := attempt.recorder.last_attempt(node.caller.task))
        ):
            caller.paused_by = f"the task {node.name}"
        return
    if attempt.paused_by == node.name:
        what = f"{node.name} called interrupt(), and then {effect}"
    else:
        what = f"An interrupt was raised in {attempt.paused_by}, and {node.agent} {effect}"
    message = f"{what}. Let GraphInterrupt through: put `except GraphBubbleUp: raise` before any wider `except`."
    hazard = Hazard(semconv.LOST_INTERRUPT, node.name, (node.name,), node.step, agents=(node.agent,), message=message)
    attempt.recorder.report_once(hazard, node)


def _causes(error: BaseException | None, depth: int = 8) -> Iterator[BaseException]:
    if error is not None and depth:
        yield error
        inner = error.exceptions if isinstance(error, BaseExceptionGroup) else (error.__cause__ or error.__context__,)
        for each in inner:
            yield from _causes(each, depth - 1)


#: By run under way, the answer that its request was resumed with.
answer_watches: dict[RunRecord, "AnswerWatch"] = {}


class AnswerWatch:
    """Follows what the caller gave as `Command(resume=...)`, through the run and its subgraphs."""

    def __init__(self, loop: EngineLoop, command: dict[str, Any]) -> None:
        by_id = loop.answers_by_id
        self._ids = None if by_id is None else set(by_id)
        self._answers = {id(answer) for answer in ([command["resume"]] if by_id is None else by_id.values())}
        self._asked, self._waiting = engine.interrupt_ids(loop.pending_writes)
        # An update or a goto can be meant to lead the run past its question.
        self._may_skip = bool(self._waiting) and len(command) > 1
        self.taken = False
        answer = command["resume"]
        is_refusal = answer is False or (type(answer) is str and _REFUSAL.match(answer) is not None)
        self._is_go_ahead = type(answer) in (str, bool, int) and not is_refusal

    def look(self, loop: EngineLoop) -> None:
        """Call when a step's tasks are over. `interrupt()` writes down each answer that it returns."""
        if not self.taken:
            writes = (write for task in list(loop.tasks.values()) for write in tuple(task.writes))
            taken = (answer for channel, value in writes if channel == engine.RESUME for answer in value)
            if not self._answers.isdisjoint(map(id, taken)):
                self.taken = True

    def ignored(self, loop: EngineLoop, record: RunRecord) -> Iterator[Hazard]:
        """Call at the end of a run that neither failed nor was stopped."""
        first = record.steps[0].nodes if record.steps else []
        paused = [node for node in first if node.outcome == semconv.INTERRUPTED]
        nodes = tuple(dict.fromkeys(node.name for node in paused or first if node.outcome != semconv.RESTORED))
        agent = runner_of(record)
        unanswered = self._waiting - (self._ids or set())
        asks_again = bool(unanswered) and unanswered <= engine.interrupt_ids(loop.pending_writes)[1]
        if self._ids is not None and asks_again and (self._ids - self._asked or not self.taken):
            why = "names no interrupt that is waiting" if self._ids else "is an empty dict, which names no interrupt"
            message = (
                f"An answer given to {agent} {why}, so it was dropped and {', '.join(nodes)} asked again. "
                "Key each answer by the id of an interrupt that the thread's latest run returned."
            )
        elif self.taken or self._may_skip:
            return
        elif self._waiting:
            message = (
                f"The answer given to {agent} was dropped, since no call of interrupt() took it this time. "
                "A resumed node starts again, so it must reach the same call, and that must have no answer yet."
            )
        elif self._is_go_ahead and record.resumed and first:
            return  # LangGraph accepts any answer as the word to go on from a breakpoint
        else:
            message = (
                f"The answer given to {agent} was dropped, since no interrupt was waiting on this thread. "
                "Check the thread id and the checkpointer; to go on from a breakpoint, pass None."
            )
        key, agents = (nodes[0], ()) if nodes else (record.title, (record.agent or record.title,))
        yield Hazard(semconv.LOST_INTERRUPT, key, nodes, record.last_step, agents=agents, message=message)
