"""The `with` block around one call, which takes it through its gates and records it."""

import contextlib
import uuid
from contextvars import ContextVar, Token
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt

from otel_agents._adapters.langchain import details
from otel_agents._adapters.langchain.calls import (
    COMPLETION,
    COMPLETION_STREAM,
    EVENTS,
    GENERATE,
    STREAM,
    TOOL,
    CallKind,
)
from otel_agents._adapters.langchain.embeddings import EMBEDDING
from otel_agents._adapters.langchain.internals import arguments_of, calling_tasks
from otel_agents._adapters.outcomes import ending_of
from otel_agents._adapters.task_journal import JournalEntry, journal_of, running_entry
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import RUNNING
from otel_agents._record.turns import DENIAL_ID
from otel_agents._recording.agent_names import running_tool
from otel_agents._recording.call_gates import Denied, begin_judged, judging_after
from otel_agents._recording.context import Current, attempts_by_task_id, calling_attempt, current_attempt
from otel_agents._recording.open_call import OpenCall, current_call
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._recording.tool_gates import gated_callers, warn_of_misplaced_gates
from otel_agents._recording.unjudged_calls import note_unplaced_model_call, refuse_unjudged
from otel_agents._values.document import MISSING
from otel_agents._values.freeze import freeze
from otel_agents.invariants._evaluate import is_evaluating

# The model whose `stream` is being recorded. One that cannot stream goes on to `generate`, which is the same call.
_streaming: ContextVar[object] = ContextVar("otel_agents_streaming", default=None)
#: What the innermost call is a call of. A model that streams events, or embeds, inside its own call makes no other.
in_call_of: ContextVar[object] = ContextVar("otel_agents_called", default=None)
_GATED = (TOOL, GENERATE, STREAM, EVENTS, COMPLETION, COMPLETION_STREAM)


class CallBlock(contextlib.AbstractContextManager["CallBlock", None]):
    """Making it raises if a gate stops the call. If a tool's block then has a `result`, the tool must not be run."""

    def __init__(self, kind: CallKind, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._kind, self._target = kind, target
        self._opened: OpenCall | None = None
        self._entry: JournalEntry | None = None
        self.result: Any = [] if kind in (STREAM, COMPLETION_STREAM) else MISSING
        skipped = is_evaluating() or (kind in (GENERATE, COMPLETION) and _streaming.get() is target)
        if not (skipped or (kind in (EVENTS, EMBEDDING) and in_call_of.get() is target)):
            self._begin(args, kwargs)

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        kind, target = self._kind, self._target
        attempt = current = calling_attempt()
        # A thread that a node starts may have the node's config but not our context.
        tasks = [] if current else calling_tasks(args, kwargs)
        if tasks and (found := attempts_by_task_id.get(tasks[-1][1])) and found.node.outcome == RUNNING:
            attempt = found
        tool = str(getattr(target, "name", "")) if kind is TOOL else None
        if attempt is None and kind is TOOL and (journal := journal_of(current_attempt.get())) and journal.is_closed:
            raise GraphInterrupt(())  # it is made when the task resumes
        nodes = [node for node, _ in tasks]
        callers = gated_callers(attempt or current_attempt.get(), nodes, tool) if kind is TOOL else []
        if attempt is None:
            if kind in _GATED:
                refuse_unjudged(tool, tasks)
                if kind is not TOOL:
                    note_unplaced_model_call()
            return
        recorder = attempt.recorder

        def begin() -> OpenCall:
            with _NO_BLOCK if current else Current(attempt.context, attempt):
                return kind.begin(attempt, target, *args, **kwargs)

        if kind is TOOL and not callers and recorder.processor.gates:
            with recorder.guarded:
                warn_of_misplaced_gates(attempt, tool)
        if not (callers or (recorder.processor.call_log and kind in _GATED)):
            with recorder.guarded:
                self._opened = begin()
            return
        call_id = kwargs.get("tool_call_id")
        entry = self._entry_for(attempt, tool, args[0] if args else kwargs.get("tool_input"), call_id)
        if entry and kind is TOOL and (earlier := entry.begin()) is not MISSING:
            self.result = earlier
            return
        self._entry = entry if kind is TOOL else None
        try:
            self._opened = begin_judged(attempt, begin, tool, callers, entry)
        except Denied as denied:
            self.result = ToolMessage(
                str(denied), tool_call_id=call_id, name=tool, status="error", id=f"{DENIAL_ID}{uuid.uuid4()}"
            )
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def _entry_for(self, attempt: OpenNodeRun, tool: str | None, given: Any, call_id: Any) -> JournalEntry | None:
        with attempt.recorder.guarded:
            if journal := journal_of(attempt):
                arguments = None if tool is None else freeze(arguments_of(self._target, given))
                return JournalEntry(attempt, journal, tool or "", arguments, call_id)
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if opened := self._opened:
                recorder = opened.attempt.recorder
                with recorder.guarded, judging_after(opened) if recorder.processor.call_log else _NO_BLOCK:
                    if self.result is not MISSING:
                        self._kind.finish(opened, self.result)
                    if error is not None:
                        details.of_ending(opened, error)
                    if error is not None and self._kind.fail:
                        self._kind.fail(opened, error)
                    opened.end(*ending_of(error))
        finally:
            if self._entry:
                self._entry.end(self.result if error is None else MISSING, error)

    def current(self, streaming: object = None) -> contextlib.AbstractContextManager[None]:
        return _InCall(self._opened, self._target, streaming, self._entry) if self._opened else _NO_BLOCK

    def end_with(self, stream: Any) -> None:
        """Ends the call once its stream has the whole reply. LangChain may then never ask for another event."""
        if self._opened and (reply := getattr(stream, "output_message", None)) is not None:
            self.result = [reply]
            self.__exit__(None, None, None)
            self._opened = None

    def keep(self, chunk: Any) -> Any:
        if self._opened:
            self.result.append(chunk)
        return chunk


_NO_BLOCK = contextlib.nullcontext()


class _InCall(Current):
    def __init__(self, opened: OpenCall, target: object, streaming: object, entry: JournalEntry | None) -> None:
        super().__init__(opened.context, opened.attempt)
        self._set: list[Token[Any]] = [_streaming.set(streaming), in_call_of.set(target), current_call.set(opened)]
        if isinstance(opened.call, ToolCallRecord):
            self._set.append(running_tool.set((opened.attempt.node, opened.call.name)))
        if entry:
            self._set.append(running_entry.set(entry))

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        super().__exit__()
        try:
            for token in self._set:
                token.var.reset(token)
        except ValueError:  # an abandoned coroutine, collected in another context
            return
