"""Faults for `record(..., faults=[...])`. They touch only that run, and each is marked in its trace.

A node is named as in the graph, or as `parent/child` inside a subgraph. All but `merge_order` also take
`visit` (only that visit of the node, from 1), `times` (at most so often in a visit, so that a retry can
succeed) and `probability` (drawn from the run's seed).
"""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from otel_agents.testing._fault import Fault, Kind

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
