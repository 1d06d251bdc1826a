"""Small graphs for tests."""

import operator
import uuid
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict, total=False):
    n: int
    value: Any
    other: Any
    log: Annotated[list, operator.add]
    metrics: Annotated[dict, operator.or_]


def builder(edges, schema=State, **nodes):
    """A node is a function, or (function, options of add_node)."""
    made = StateGraph(schema)
    for name, node in nodes.items():
        function, options = node if isinstance(node, tuple) else (node, {})
        made.add_node(name, function, **options)
    for source, target in edges:
        made.add_edge(source, target)
    return made


def chain(schema=State, checkpointer=None, name=None, **nodes):
    return builder(pairwise([START, *nodes]), schema, **nodes).compile(checkpointer, name=name)


def parallel(schema=State, checkpointer=None, name=None, **nodes):
    return builder([(START, node) for node in nodes], schema, **nodes).compile(checkpointer, name=name)


def writes(**update):
    return lambda state: update


def logs(name):
    return writes(log=[name])


def raises(error):
    def node(state):
        raise error

    return node


def thread():
    return {"configurable": {"thread_id": uuid.uuid4().hex}}
