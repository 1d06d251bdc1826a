"""What is known of a graph before it runs, whichever engine runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_agents._values.document import Frozen


class KeyInfo(NamedTuple):
    """How a state key takes writes."""

    #: The reducer's name, or else the channel's.
    name: str = "LastValue"
    #: Whether even a single write goes through a merge.
    merges: bool = False
    #: Two writes in one step are an error.
    exclusive: bool = False
    #: Known to let the last write win, whatever its value.
    blind: bool = False
    #: Known never to lose a write.
    lossless: bool = False
    #: The reducer is `|`, which can lose a write only on dicts.
    union: bool = False
    #: Takes chat messages, and matches them by id.
    messages: bool = False
    #: Takes chat messages too, but its reducer is not LangGraph's own, so its merges are still inspected.
    chat: bool = False
    #: Of a class that we do not know, which may change its value by itself.
    custom: bool = False
    #: The engine never stores its value, so neither does a trace.
    untracked: bool = False


class AgentLoop(NamedTuple):
    """Which nodes are not agents of their own."""

    #: If the graph is one loop of a model and its tools: the nodes of that loop, which act for the graph.
    nodes: frozenset[str] = frozenset()
    #: What to call that agent if nothing names the graph.
    fallback_name: str = ""
    #: If it has several such loops: the nodes that run tools, each of which acts for the node that routed to it.
    tool_nodes: frozenset[str] = frozenset()
    #: For each of those that serves one node only, that node.
    askers: Mapping[str, str] = {}
    #: Whether a library built the graph, so that its edges are no choice of the app's.
    prebuilt: bool = False


@dataclass(frozen=True)
class GraphInfo:
    name: str
    nodes: frozenset[str]
    keys: Mapping[str, KeyInfo] = field(default_factory=dict)
    dynamic: bool = False
    entrypoint: bool = False
    #: Nodes that several plain edges lead to, each with the edges' sources.
    joins: Mapping[str, frozenset[str]] = field(default_factory=dict)
    defaults: Mapping[str, Frozen] = field(default_factory=dict)
    #: Where each node's plain edges lead. None if the engine has no edges.
    edges: Mapping[str, frozenset[str]] | None = None
    #: For each node that chooses its way: the options that it declares, which may be none.
    branches: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    loop: AgentLoop = field(default_factory=AgentLoop)
    #: The names of the tools of each node that is known to have a fixed set of them.
    tools: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: Nodes that asked for their input or output to be kept out of traces.
    private_inputs: frozenset[str] = frozenset()
    private_outputs: frozenset[str] = frozenset()
    #: Whether a written value bypasses the reducer.
    is_overwrite: Callable[[object], bool] = lambda value: False
    reducer_keys: frozenset[str] = field(init=False)
    unmerged_keys: frozenset[str] = field(init=False)
    message_keys: frozenset[str] = field(init=False)
    untracked_keys: frozenset[str] = field(init=False)
    #: For each node that has no branches: its `next` if it only follows its plain edges.
    plain_next: Mapping[str, tuple[str, ...]] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reducer_keys", frozenset(key for key, info in self.keys.items() if info.merges))
        object.__setattr__(self, "unmerged_keys", frozenset(self.keys) - self.reducer_keys)
        chats = frozenset(key for key, info in self.keys.items() if info.messages or info.chat)
        object.__setattr__(self, "message_keys", chats)
        untracked = frozenset(key for key, info in self.keys.items() if info.untracked)
        object.__setattr__(self, "untracked_keys", untracked)
        edges = self.edges or {}
        ways = {name: tuple(self.nodes.intersection(edges.get(name, ()))) for name in self.nodes - self.branches.keys()}
        object.__setattr__(self, "plain_next", ways)

    def key(self, name: str) -> KeyInfo:
        return self.keys.get(name) or _PLAIN


_PLAIN = KeyInfo()


class UnseenWork(NamedTuple):
    """What a task's code may have done, which we do not see when its result is reused."""

    calls: tuple[str, ...] = ()
    notes: bool = True


# A plain pipeline has no reducers, so its merges carry one of these as the name. Stored traces depend on them.
#: The code between two agents changed the key.
PIPELINE_CODE = "pipeline code"
#: One of several agents that ran at once on the same object edited the key.
CONCURRENT_EDIT = "concurrent edit"
#: Several agents that ran at once returned the key.
LAST_TO_END = "last to end"
#: Agents ran at once on different states, and the key changed only because the record switched between those.
OTHER_STATE = "another agent's state"
