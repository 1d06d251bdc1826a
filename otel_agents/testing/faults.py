"""Faults for `record(..., faults=[...])`. They touch only that run, and each is marked in its trace.

A node is named as in the graph, or as `parent/child` inside a subgraph. All but `merge_order` also take
`visit` (only that visit of the node, from 1), `times` (at most so often in a visit, so that a retry can
succeed) and `probability` (drawn from the run's seed).
"""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypedDict, Unpack

from pydantic import BaseModel, ConfigDict, Field, model_validator

__all__ = [
    "Fault",
    "crash",
    "drop_write",
    "duplicate_write",
    "fail",
    "force",
    "merge_order",
    "return_nothing",
    "stale_observation",
    "stale_state",
    "time_out",
]

Kind = Literal[
    "force",
    "stale_state",
    "stale_observation",
    "time_out",
    "fail",
    "return_nothing",
    "drop_write",
    "duplicate_write",
    "merge_order",
    "crash",
]

_WHEN = ("visit", "times", "probability")
_FIELDS: dict[str, tuple[str, ...]] = {
    "force": ("node", "tool", "value", *_WHEN),
    "stale_state": ("node", "steps", "value", *_WHEN),
    "stale_observation": ("node", "name", "value", "age", *_WHEN),
    "time_out": ("node", "tool", *_WHEN),
    "fail": ("node", "tool", "error", *_WHEN),
    "return_nothing": ("node", "tool", *_WHEN),
    "drop_write": ("node", "key", *_WHEN),
    "duplicate_write": ("node", "key", *_WHEN),
    "merge_order": ("order", "step"),
    "crash": ("node", *_WHEN),
}
_REQUIRED = {"force": ("value",), "stale_observation": ("name", "value")}


class Fault(BaseModel):
    """Something that goes wrong on purpose during a run."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Kind
    node: str | None = Field(default=None, description="A node's name, or parent/child for one in a subgraph.")
    tool: str | None = Field(default=None, description="A LangChain tool's name.")
    key: str | None = Field(default=None, description="The state key whose write is dropped or duplicated.")
    name: str | None = Field(default=None, description="The observation that is stale.")
    value: Any = Field(default=None, description="The forced output, the stale keys or the stale reading.")
    error: Any = Field(default=None, description="The message of the ConnectionError that is raised.")
    steps: int = Field(default=1, ge=1, description="How many steps old the stale state is.")
    age: float = Field(default=0, ge=0, description="How many seconds old the stale reading is.")
    order: tuple[str, ...] = Field(default=(), description="Writers in merge order. Left out, the seed shuffles them.")
    step: int | None = Field(default=None, description="Only in the step with this number.")
    visit: int | None = Field(default=None, ge=1, description="Only on this visit of the node, counted from 1.")
    times: int | None = Field(default=None, ge=1, description="At most this often in one visit.")
    probability: float = Field(default=1, ge=0, le=1, description="The chance, drawn from the seed, each time.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        allowed, given = _FIELDS[self.kind], self.model_fields_set - {"kind"}
        if extra := sorted(given.difference(allowed)):
            raise ValueError(f"{self.kind} takes {', '.join(allowed)}, and not {extra[0]}")
        if missing := [name for name in _REQUIRED.get(self.kind, ()) if name not in given]:
            raise ValueError(f"{self.kind} needs {missing[0]}")
        if "node" in allowed and not (self.node or self.tool):
            raise ValueError(f"{self.kind} needs a node{' or a tool' if 'tool' in allowed else ''}")
        if len(self.order) == 1 or len(set(self.order)) < len(self.order):
            raise ValueError("a merge order needs two or more different writers, or none")
        if self.kind == "stale_state" and not isinstance(self.value, dict | None):
            raise ValueError("the value of stale_state maps state keys to what the node sees")
        return self

    def __str__(self) -> str:
        fields = {name: getattr(self, name) for name in _FIELDS[self.kind] if name in self.model_fields_set}
        subjects = [*fields.pop("order", ()), *([fields.pop("node")] if "node" in fields else ())]
        options = (f"{name}={value!r:.60}" for name, value in fields.items() if name != "value")
        return f"{self.kind}({', '.join([*map(repr, subjects), *options])})"


class _When(TypedDict, total=False):
    visit: int
    times: int
    probability: float


def force(node: str, output: Any, *, tool: str | None = None, **when: Unpack[_When]) -> Fault:
    """The node does not run, and returns `output`, or `output(state)`. Its conditional edges still run.

    With `tool`, the node runs, and that tool returns `output` to it: one way to give one branch an old reading.
    """
    where: dict[str, Any] = {} if tool is None else {"tool": tool}
    return Fault(kind="force", node=node, value=output, **where, **when)


def stale_state(
    node: str, values: Mapping[str, Any] | None = None, *, steps: int | None = None, **when: Unpack[_When]
) -> Fault:
    """The node alone sees these `values`, or else the state of so many `steps` ago (by default, one)."""
    return _make("stale_state", node=node, value=values if values is None else dict(values), steps=steps, **when)


def stale_observation(node: str, name: str, value: Any, *, age: float = 0, **when: Unpack[_When]) -> Fault:
    """The node's `observe(name, ...)` records `value`, as of `age` seconds ago. Rules see that; the node does not."""
    return Fault(kind="stale_observation", node=node, name=name, value=value, age=age, **when)


def time_out(node: str | None = None, *, tool: str | None = None, **when: Unpack[_When]) -> Fault:
    """The node or the tool raises TimeoutError, without the wait. Given both, the tool does so in that node only."""
    return _make("time_out", node=node, tool=tool, **when)


def fail(
    node: str | None = None,
    error: BaseException | type[BaseException] | str | None = None,
    *,
    tool: str | None = None,
    **when: Unpack[_When],
) -> Fault:
    """The node or the tool raises `error`. By default, or for a message, that is a ConnectionError."""
    return _make("fail", node=node, tool=tool, error=error, **when)


def return_nothing(node: str | None = None, *, tool: str | None = None, **when: Unpack[_When]) -> Fault:
    """The node or the tool does not run, and returns None."""
    return _make("return_nothing", node=node, tool=tool, **when)


def drop_write(node: str, key: str | None = None, **when: Unpack[_When]) -> Fault:
    """The node runs and routes as usual, but its write to `key`, or to every key, never reaches the state."""
    return _make("drop_write", node=node, key=key, **when)


def duplicate_write(node: str, key: str | None = None, **when: Unpack[_When]) -> Fault:
    """The node's write to `key`, or to every key with a reducer, is merged twice."""
    return _make("duplicate_write", node=node, key=key, **when)


def merge_order(*nodes: str, step: int | None = None) -> Fault:
    """These nodes trade places, so that their writes merge in this order. With no nodes, the seed shuffles all.

    `worker#2` is the second task of that node in the step, as `Send` makes them.
    """
    return _make("merge_order", order=nodes or None, step=step)


def crash(node: str, **when: Unpack[_When]) -> Fault:
    """The run dies once the node has done its work, with its siblings' writes saved and its own lost.

    It is then resumed from its checkpoint, so the node runs a second time.
    """
    return _make("crash", node=node, **when)


def _make(kind: Kind, **fields: Any) -> Fault:
    return Fault(kind=kind, **{name: value for name, value in fields.items() if value is not None})
