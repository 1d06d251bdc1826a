"""The tasks that wait in a paused run, in the one order in which `resume` answers them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph.checkpoint_chain import interrupt_id
from otel_agents._adapters.task_journal import QUESTION_PREFIX
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.freeze import Freezer

#: A task's checkpoint namespace, node and id.
Asker = tuple[str, str, str]


class Waiting(NamedTuple):
    #: Its place in the merge order.
    place: tuple[Any, ...]
    node: NodeRunRecord


def waiting_in(record: RunRecord, rank: tuple[Any, ...] = ()) -> Iterator[tuple[Asker, Waiting]]:
    """Each task that waits at an interrupt."""
    for node in record.steps[-1].nodes if record.steps else ():
        if node.outcome == semconv.INTERRUPTED and node.interrupts:
            place = (*rank, *_rank(node))
            inner = [pair for subgraph in node.subgraphs for pair in waiting_in(subgraph, place)]
            # If several subgraphs pause under one node, the node raises the interrupt of only one.
            inner = [pair for pair in inner if pair[1].node.interrupts[0] in node.interrupts] or inner
            if not any(other.caller is node and other.interrupts for other in record.steps[-1].nodes):
                yield from inner or [((_namespace(record, node), node.name, node.task.id), Waiting(place, node))]


def in_answer_order(interrupts: Sequence[Any], record: RunRecord, answered: int) -> list[Any]:
    """One task's interrupts. LangGraph lists those from inside a subgraph in the order that they happened to come."""
    if len(interrupts) < 2:
        return list(interrupts)
    waiting = sorted(waiting_in(record), key=lambda pair: pair[1].place)
    ranks = {interrupt_id(*asker, count): at for at, (asker, _) in enumerate(waiting) for count in range(answered + 1)}

    def rank(interrupt: Any) -> int:
        if not interrupt.id.startswith(QUESTION_PREFIX):
            return ranks.get(interrupt.id, len(waiting))
        question = Freezer().freeze(interrupt.value)
        return next((at for at, (_, it) in enumerate(waiting) if question in it.node.interrupts), len(waiting))

    return sorted(interrupts, key=rank)


def _namespace(record: RunRecord, node: NodeRunRecord) -> str:
    """The checkpoint namespace of a node. That of a @task lies inside its caller's."""
    if (caller := node.caller) is None:
        return record.checkpoint_ns
    return "|".join(filter(None, (_namespace(record, caller), f"{caller.name}:{caller.task.id}")))


def _rank(node: NodeRunRecord) -> tuple[int, str]:
    return (-1, node.name) if node.task.kind is None else (node.task.index, "")
