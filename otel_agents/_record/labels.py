"""What the caller of a run said about it, and the name that a run is shown by."""

from collections.abc import Mapping
from typing import NamedTuple

#: What LangGraph calls a graph that was given no name.
UNNAMED = "LangGraph"


class Labels(NamedTuple):
    run_name: str = ""
    #: The graph's id on LangGraph Server.
    server_id: str = ""
    tags: tuple[str, ...] = ()
    #: What is exported of the config's metadata, by attribute name.
    metadata: Mapping[str, str] = {}


NO_LABELS = Labels()


def shown_name(graph: str, *others: str) -> str:
    """The graph's name, or if it has none, the first of the others that is set."""
    return next(filter(None, others), graph) if graph == UNNAMED else graph
