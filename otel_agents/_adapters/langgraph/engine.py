"""LangGraph's private names, and what they mean in a task or a write. No other module of ours imports one."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._values.document import MISSING

START = "__start__"
SENDS = "__pregel_tasks"
RETURN = "__return__"
ERROR = "__error__"
ERROR_SOURCE_NODE = "__error_source_node__"
NULL_TASK_ID = "00000000-0000-0000-0000-000000000000"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
#: Ours: the channel of the pending writes that hold the journal of a task which a gate has paused.
JOURNAL = "__otel_agents_journal__"
#: A node runs when the channel of this prefix and its name is written.
ROUTE_TO = "branch:to:"
_TASK_ID = "__pregel_task_id"
_OVERWRITE = "__overwrite__"
_AGENT_POLICIES = "langchain.agents.middleware._trace_policy"


def find(module: str, name: str) -> Any:
    """`langgraph.<module>.<name>`, or None if this version of LangGraph lacks it."""
    try:
        return getattr(importlib.import_module(f"langgraph.{module}"), name, None)
    except ImportError:
        return None


Loop = find("pregel._loop", "PregelLoop")
SyncLoop = find("pregel._loop", "SyncPregelLoop")
AsyncLoop = find("pregel._loop", "AsyncPregelLoop")
ChannelWrite = find("pregel._write", "ChannelWrite")
#: The module whose functions `run_with_retry` and `arun_with_retry` start every task.
Runner = find("pregel._runner", "PregelRunner")
runner = sys.modules.get("langgraph.pregel._runner")
TaskFunction = find("func", "_TaskFunction")
EMPTY = find("_internal._typing", "MISSING")
_Overwrite = find("types", "Overwrite")
_path_text = find("pregel._algo", "task_path_str")
_sort_key = find("pregel._algo", "writes_sort_key")
#: Sets a field of a task. That is a frozen dataclass, and the engine would not see a changed copy.
replace_in_task = object.__setattr__


def in_merge_order(tasks: Iterable[Any]) -> list[Any]:
    if _sort_key is not None:
        return sorted(tasks, key=lambda task: _sort_key(_path_text(task.path)))
    return sorted(tasks, key=lambda task: _path_text(task.path[:3]))


def task_kind(path: tuple[Any, ...]) -> str | None:
    if len(path) == 3 and path[0] == "__pregel_push" and path[-1] is False:
        return semconv.TASK_SEND
    return semconv.TASK_HANDLER if len(path) > 2 and path[-2] == "node_error_handler" else None


def is_overwrite(value: Any) -> bool:
    if type(value) is dict:
        kind = value.get("type")
        return (len(value) == 1 and _OVERWRITE in value) or (
            type(kind) is str and kind == _OVERWRITE and "value" in value
        )
    return type(value) is _Overwrite


def is_keyed_write(item: Any) -> bool:
    return type(item) is tuple and len(item) == 2 and type(item[0]) is str


def calling_task_id(config: Any) -> str | None:
    task_id: str | None = config.get("configurable", {}).get(_TASK_ID)
    return task_id


def stop_marks(pending_writes: Any) -> set[tuple[object, ...]]:
    """What invocations that stopped in a step have left at its checkpoint: questions, answers and errors."""
    marks: set[tuple[object, ...]] = set()
    for task_id, channel, value in tuple(pending_writes or ()):
        items = value if isinstance(value, list | tuple) else (value,)
        if channel == INTERRUPT:
            marks.update((task_id, channel, getattr(each, "id", None)) for each in items)
        elif channel == RESUME and task_id != NULL_TASK_ID:
            marks.update((task_id, channel, index) for index in range(len(items)))
        elif channel in (ERROR, JOURNAL):
            marks.add((task_id, channel))
    return marks


def interrupt_ids(pending_writes: Any) -> tuple[set[str], set[str]]:
    """The ids of the interrupts raised at a checkpoint, and of those among them whose tasks have not finished."""
    writes = tuple(pending_writes or ())
    finished = {task for task, channel, _ in writes if channel not in (INTERRUPT, RESUME, ERROR, ERROR_SOURCE_NODE)}
    asked = [
        (task, each.id)
        for task, channel, value in writes
        if channel == INTERRUPT
        for each in (value if isinstance(value, list | tuple) else (value,))
        if hasattr(each, "id")
    ]
    return {id for _, id in asked}, {id for task, id in asked if task not in finished}


def asks_for_the_app(frame: FrameType) -> bool:
    """Whether a GraphInterrupt made in this frame is a new question. The engine also makes them to pass one on."""
    return frame.f_code.co_name == "interrupt" and frame.f_globals.get("__name__") == "langgraph.types"


def path_map_read_by(frame: FrameType) -> Any:
    """A router's path map, if this is the frame that looks the router's result up in it. Otherwise None."""
    if frame.f_globals.get("__name__") != "langgraph.graph._branch" or "_finish" not in frame.f_code.co_qualname:
        return None
    return getattr(frame.f_locals.get("self"), "ends", None)


def answers_among(marks: set[tuple[object, ...]]) -> int:
    """A gate takes its answer past the engine, but leaves a journal each time that it stops."""
    return sum(mark[1] in (RESUME, JOURNAL) for mark in marks)


def wrap_counters(config: Any, wrap: Callable[[str, Callable[[], int]], Callable[[], int]]) -> None:
    """They number a task's interrupts, @task calls and subgraphs, in the order in which those start."""
    scratchpad = config["configurable"]["__pregel_scratchpad"]
    for name in ("interrupt_counter", "call_counter", "subgraph_counter"):
        object.__setattr__(scratchpad, name, wrap(name, getattr(scratchpad, name)))


def returned_value(config: Any, entries: Any, task_id: str) -> Any:
    """What the task returned, if this `ChannelWrite.do_write` call turns it into state writes. Otherwise MISSING."""
    mapper = getattr(entries[0], "mapper", None) if entries else None
    picks_keys = getattr(mapper, "__name__", "") == "_get_updates"
    return entries[0].value if picks_keys and config["configurable"].get(_TASK_ID) == task_id else MISSING


def returned_by_call(writes: Any) -> Any:
    return next((value for channel, value in tuple(writes) if channel == RETURN), MISSING)


def default_trace_policy() -> Any:
    """What `configure_trace_policy` has set for LangChain's agents."""
    return getattr(sys.modules.get(_AGENT_POLICIES), "_DEFAULT_TRACE_POLICY", None)


def has_trace_processor(node: Any, field: str) -> bool:
    processor: Any = getattr(getattr(node, "trace_policy", None), field, None)
    # create_agent gives its nodes a processor that only looks up the real one, and mostly finds none.
    if inspect.isfunction(processor) and processor.__module__ == _AGENT_POLICIES:
        captured = inspect.getclosurevars(processor).nonlocals
        if "mw_policy" in captured:
            processor = getattr(captured["mw_policy"] or default_trace_policy(), field, None)
    return processor is not None


def loop_of(runner: Any) -> Any:
    """The loop whose tasks a `Runner` runs, or None. It is given only a weak reference to a method of that."""
    reference = getattr(runner, "put_writes", None)
    return getattr(reference(), "__self__", None) if callable(reference) else None
