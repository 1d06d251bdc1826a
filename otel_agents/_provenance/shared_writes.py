"""Tells when parallel nodes may have passed a value to one another through an object that they edited in place."""

from collections.abc import Sequence

from otel_agents import _semconv as semconv
from otel_agents._provenance.leaves import leaves
from otel_agents._provenance.search import ValueSearch
from otel_agents._record.run import NodeRunRecord, StepRecord
from otel_agents._values.document import is_object
from otel_agents._values.unknown import UnknownValue, doubts_set_aside

_EDITS = (semconv.IN_PLACE_MUTATION, semconv.SHARED_MUTATION)


def shared_in(step: StepRecord, nodes: Sequence[NodeRunRecord], search: ValueSearch) -> Sequence[NodeRunRecord]:
    """Those of the step's nodes whose output or prompt may hold the value only because another of them made it."""
    if len({node.task.index for node in nodes}) < 2:
        return ()
    hazards = [each for each in step.hazards or () if each.kind in _EDITS]
    keys = {key for node in nodes for key in node.shared_keys}.union(each.key for each in hazards)
    if any(_may_hold(step, key, search) for key in keys):
        return nodes
    # An object from outside the state shows only in that several nodes return the very same value.
    holding = [(node, key, doc) for node in nodes for key, doc in node.write_values if is_object(doc)]
    holding = [each for each in holding if search.scan(leaves(each[2])).hits]
    return [node for node, *write in holding if any(n is not node and w == write for n, *w in holding)]


def _may_hold(step: StepRecord, key: str, search: ValueSearch) -> bool:
    """A key that the state lacks names a part of what was sent to the nodes."""
    with doubts_set_aside():
        try:
            if key not in step.states.keys(step.number):
                return True
            written = (doc for node in step.attempts for name, doc in node.write_values if name == key)
            return any(any(search.scan(leaves(doc))) for doc in (step.states.doc(key, step.number), *written))
        except UnknownValue:
            return True
