"""A typed view of LangGraph's private loop, which runs one invocation. No other module of ours reads the loop."""

import weakref
from collections.abc import Container, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

from langgraph.channels import BaseChannel
from langgraph.graph import END
from langgraph.types import Command, PregelExecutableTask, Send

from otel_agents._adapters.langgraph import engine

Write = tuple[str, Any]
EngineTask = PregelExecutableTask
Channel = BaseChannel[Any, Any, Any]


def _member(path: str) -> Any:
    return property(attrgetter(f"raw.{path}"))


class EngineLoop:
    """Made anew for each call of a hook. Keeping one would keep the loop alive after the app has dropped it."""

    __slots__ = ("raw",)
    step: int = _member("step")
    #: The tasks of the current step, by id.
    tasks: dict[str, EngineTask] = _member("tasks")
    input: Any = _member("input")
    config: Mapping[str, Any] = _member("config")
    #: The kind of channel behind each key.
    specs: Mapping[str, Any] = _member("specs")
    checkpointer: Any = _member("checkpointer")
    #: The metadata of the current checkpoint, and what tasks have written since it.
    metadata: dict[str, Any] = _member("checkpoint_metadata")
    pending_writes: list[tuple[str, str, Any]] = _member("checkpoint_pending_writes")
    #: Whether it runs under a task of another loop, to which it passes its interrupts.
    is_nested: bool = _member("is_nested")
    #: The checkpoint that the loop started from.
    loaded_id: str = _member("checkpoint_id_saved")

    def __init__(self, loop: Any) -> None:
        self.raw = loop

    @property
    def graph(self) -> Any:
        # The loop is not given its graph, only this bound method of it.
        return self.raw._migrate_checkpoint.__self__

    @property
    def is_sync(self) -> bool:
        return isinstance(self.raw, engine.SyncLoop)

    @property
    def thread_id(self) -> str | None:
        found = self.raw.config.get("configurable", {}).get("thread_id")
        return None if found is None else str(found)

    @property
    def calling_task_id(self) -> str:
        return engine.calling_task_id(self.raw.config) or ""

    @property
    def context(self) -> Any:
        return getattr(self.raw.config.get("configurable", {}).get("__pregel_runtime"), "context", None)

    @property
    def command(self) -> dict[str, Any] | None:
        """The `resume`, `update` and `goto` that are set, if the input is a `Command`."""
        if not isinstance(given := self.raw.input, Command):
            return None
        update = given.update
        # A list of (key, value) pairs becomes a dict, since values are scrubbed by the name of their key.
        if type(update) in (list, tuple) and update and all(map(engine.is_keyed_write, update)):
            update = dict(update)
        parts = {"resume": given.resume, "update": update, "goto": given.goto or None}
        return {name: value for name, value in parts.items() if value is not None}

    @property
    def answers_by_id(self) -> dict[str, Any] | None:
        """The input's `resume`, if the engine took it for a map from the ids of interrupts to their answers."""
        return self.raw.config.get("configurable", {}).get("__pregel_resume_map")  # type: ignore[no-any-return]

    @property
    def names_its_checkpoint(self) -> bool:
        """Whether the caller chose the checkpoint to start from. Valid until the loop is entered."""
        return bool(self.raw.checkpoint_config["configurable"].get("checkpoint_id"))

    @property
    def has_foreign_callbacks(self) -> bool:
        handlers = getattr(self.raw.manager, "handlers", ())
        return any(not type(handler).__module__.startswith("langgraph.") for handler in handlers)

    @property
    def prepared_tasks(self) -> dict[str, EngineTask] | None:
        """Like `tasks`, but None if the loop stopped before it had any."""
        return getattr(self.raw, "tasks", None)

    @property
    def has_start_node(self) -> bool:
        return engine.START in self.raw.nodes

    @property
    def input_is_waiting(self) -> bool:
        """Whether the step of `__start__`, which spreads the input over the keys, is still to come."""
        return self.has_start_node and bool(self.raw.channels[engine.START].is_available())

    @property
    def exceeded_limit(self) -> int | None:
        """The recursion limit, if the loop has stopped at it. The engine raises only once it has left the loop."""
        return self.raw.config.get("recursion_limit") if getattr(self.raw, "status", None) == "out_of_steps" else None

    @property
    def is_draining(self) -> bool:
        return getattr(self.raw, "status", None) == "draining"

    def channels(self, keys: Iterable[str]) -> list[tuple[str, Channel]]:
        return [(key, self.raw.channels[key]) for key in keys if key in self.raw.channels]

    def split(self, writes: Iterable[Write], keys: Container[str]) -> tuple[list[Write], tuple[str, ...]]:
        """Of a task's writes: those to these state keys, and the nodes that they route to."""
        updates: list[Write] = []
        targets: dict[str, None] = {}
        triggers = self.raw.trigger_to_nodes
        for channel, value in writes:
            if channel in keys:
                updates.append((channel, value))
            if channel == engine.SENDS and isinstance(value, Send):
                targets[value.node] = None
            elif channel in triggers:
                for name in triggers[channel]:
                    targets[name] = None
        return updates, tuple(targets)

    def unknown_targets(self, writes: Iterable[tuple[str, Any]]) -> list[str]:
        """The names that a task's writes route to and no node has. The engine only logs a warning for these."""
        specs, names = self.raw.specs, []
        for channel, value in writes:
            if channel not in specs:
                if channel.startswith(engine.ROUTE_TO):
                    names.append(channel.removeprefix(engine.ROUTE_TO))
            elif channel == engine.SENDS and isinstance(value, Send) and value.node not in self.raw.nodes:
                names.append(f"{value.node}")
        return names and [name for name in names if name != END]

    def static_targets(self, node: str) -> list[str]:
        """The nodes that plain edges lead to from this one, except those that wait for the rest of the run."""
        if (builder := getattr(self.graph, "builder", None)) is None:
            return []
        targets = (target for source, target in builder.edges if source == node and target != END)
        return sorted(target for target in targets if not builder.nodes[target].defer)

    def routers(self, node: str) -> list[Any]:
        """The node's routing functions that have no input schema, and so see every key that it returns."""
        branches = getattr(getattr(self.graph, "builder", None), "branches", {}).get(node, {})
        return [branch.path for branch in branches.values() if branch.input_schema is None]

    def waiting_joins(self) -> Iterator[tuple[str, set[str], set[str]]]:
        """Each join that some of its branches have reached: its name, those branches, and the others."""
        for name, channel in self.raw.channels.items():
            if name.startswith("join:") and channel.seen and (missing := channel.names - channel.seen):
                yield from ((join, channel.seen, missing) for join in self.raw.trigger_to_nodes.get(name, ()))

    @property
    def saves_each_step(self) -> bool:
        return bool(self.raw.durability != "exit")

    @property
    def namespace(self) -> str:
        return "|".join(self.raw.checkpoint_ns)

    @property
    def checkpoint_id(self) -> str:
        return str(self.raw.checkpoint["id"])

    @property
    def parent_checkpoint_id(self) -> str | None:
        config = self.raw.prev_checkpoint_config
        return config["configurable"].get("checkpoint_id") if config else None

    @property
    def checkpoint_is_saved(self) -> bool:
        return bool(self.raw.checkpoint_config["configurable"].get("checkpoint_id") == self.checkpoint_id)

    @property
    def nodes_run_on_thread(self) -> Mapping[str, Any]:
        return self.raw.checkpoint["versions_seen"]  # type: ignore[no-any-return]

    @property
    def keys_written_on_thread(self) -> Mapping[str, Any]:
        return self.raw.checkpoint["channel_versions"]  # type: ignore[no-any-return]

    @property
    def loaded_config(self) -> dict[str, Any]:
        """Names the checkpoint that the loop started from, to the checkpointer."""
        return {"configurable": self.checkpoint_config(checkpoint_id=self.loaded_id)["configurable"]}

    def put_write(self, task_id: str, channel: str, value: Any) -> None:
        self.raw.put_writes(task_id, [(channel, value)])

    def keep_finished_tasks(self) -> None:
        """LangGraph 1.0 would run a resumed subgraph's finished tasks again. Call before they are prepared."""
        if hasattr(self.raw, "skip_done_tasks"):
            self.raw.skip_done_tasks = True

    def drop_plain_answer(self) -> None:
        """Keeps an answer that names no interrupt from the tasks of this invocation. Call before they are prepared."""
        writes = self.pending_writes
        writes[:] = [write for write in writes if write[:2] != (engine.NULL_TASK_ID, engine.RESUME)]

    def checkpoint_config(self, **changes: str) -> dict[str, Any]:
        config = self.raw.checkpoint_config
        return {**config, "configurable": {**config["configurable"], **changes}}


def loops_in(registry: "weakref.WeakKeyDictionary[Any, Any]") -> Iterator[EngineLoop]:
    # `keyrefs` makes a copy, so other threads can start and end runs meanwhile.
    return map(EngineLoop, filter(None, (reference() for reference in registry.keyrefs())))
