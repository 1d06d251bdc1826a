"""Finds the nodes of a finished run by their paths, such as `team/writer`."""

from collections.abc import Iterator

from otel_agents._model.run import Run
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents.testing._graphs import is_named, nearest
from otel_agents.testing._recorded_run import invocations


def records_of(run: Run) -> Iterator[tuple[str, RunRecord]]:
    """Every invocation of the graph and of its subgraphs, with the prefix of its nodes' paths."""
    stack = [("", record) for record in reversed(invocations(run))]
    while stack:
        prefix, record = stack.pop()
        yield prefix, record
        nodes = (node for step in record.steps for node in step.attempts)
        stack += ((f"{prefix}{node.name}/", inner) for node in nodes for inner in node.all_subgraphs)


def attempts_at(run: Run, name: str) -> list[NodeRunRecord]:
    steps = ((prefix, step) for prefix, record in records_of(run) for step in record.steps)
    return [node for prefix, step in steps for node in step.attempts if is_named(prefix + node.name, name)]


def misspelt(run: Run, name: str) -> str | None:
    """A subgraph that a node calls may be out of sight until it runs, so only then can its nodes' names be checked."""
    parent, _, child = name.rpartition("/")
    known = {node for prefix, record in records_of(run) if is_named(prefix[:-1], parent) for node in record.nodes}
    # With no name like it, it may belong to another subgraph, which this run did not call.
    if parent and child not in known and not attempts_at(run, name) and (near := nearest(child, known)):
        return f"the graph that {parent} ran has no node {child!r}{near}"
    return None
