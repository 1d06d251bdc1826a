"""What blame has found."""

from dataclasses import dataclass, field

from otel_agents.testing._replay.case_run import Problem


@dataclass
class Blame:
    failure: Problem
    #: Each is a smallest set of changed agents or nodes that is enough for the failure. Empty if none is known.
    culprits: list[tuple[str, ...]]
    #: Nodes that must be live too, but only to pass the bad value on.
    carriers: tuple[str, ...] = ()
    #: Nodes that were always live, because the good run has no usable writes for them.
    unrecorded: tuple[str, ...] = ()
    #: False if the budget ran out, so that a smaller set may exist, though every node in this one is needed.
    smallest: bool = True
    #: Whether the graph has a store, whose contents no recorded write repeats.
    has_store: bool = False
    runs: int = 0
    changes: list[str] = field(default_factory=list)
    #: For each culprit in which one call changed, that call.
    calls: dict[str, str] = field(default_factory=dict)
    #: Why no culprit is named, if the search could not tell, and where to look first.
    doubt: str = ""
    suspect: str = ""

    def __str__(self) -> str:
        return self._finding() + ("; what passes through the store is not followed" if self.has_store else "")

    def _finding(self) -> str:
        if self.doubt:
            return f"cannot tell, because {self.doubt}" + (f"; look at {self.suspect} first" if self.suspect else "")
        if self.culprits:
            text = " or ".join(" with ".join(nodes) for nodes in self.culprits)
            text += f" (carried on by {', '.join(self.carriers)})" if self.carriers else ""
            if self.unrecorded:
                text += f"; or the change is in {', '.join(self.unrecorded)}, which the good run has no writes for"
            return text + ("" if self.smallest else "; the budget ran out, so a smaller set may exist")
        others = (
            f", or in {', '.join(self.unrecorded)}, which the good run has no writes for" if self.unrecorded else ""
        )
        return f"no recorded node: it fails on the good run's writes too, so look in edges, reducers and rules{others}"
