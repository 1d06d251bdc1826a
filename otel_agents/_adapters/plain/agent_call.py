"""One call of an agent, and what it did to the state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from otel_agents._adapters.plain.snapshots import Docs, Snapshotter, changed, fields_of
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._values.diff import same
from otel_agents._values.document import MISSING
from otel_agents._values.freeze import freeze

_RECENT = 8


@dataclass(eq=False)
class AgentCall:
    attempt: OpenNodeRun
    #: The state object that it was called with, or MISSING if it takes none.
    given: Any
    before: Docs
    #: Whether another agent ran at the same time, and whether on the very same object.
    overlapped: bool = False
    shared: bool = False
    returned: Any = None
    #: Whether `returned` is a state by its type.
    returned_state: bool = False
    #: Snapshots at its end, of `given` and of `returned`.
    after: Docs = field(default_factory=dict)
    result: Docs | None = None

    def end(self, returned: Any, snapshotter: Snapshotter) -> None:
        given = self.given
        self.after = self.before if given is MISSING else snapshotter.snapshot(given)
        if returned is None or returned is given:
            return
        self.returned, self.returned_state = returned, _is_same_kind(given, returned)
        if self.returned_state or fields_of(returned) is not None:
            self.result = snapshotter.snapshot(returned)
        if not self.returned_state:
            self.attempt.node.output = freeze(returned)

    @property
    def state(self) -> Any:
        """The object that holds the state, as far as this call tells."""
        return self.returned if self.returned_state else self.given

    @property
    def lacks_keys(self) -> bool:
        """Whether it may have returned only the keys that it changed, as a LangGraph node does."""
        return (
            self.result is not None
            and isinstance(self.returned, Mapping)
            and not self.after.keys() <= self.result.keys()
        )

    @property
    def repeats_keys(self) -> bool:
        """Whether it returned a key unchanged, as a copy of the state does."""
        return any(key in self.before and same(self.before[key], doc) for key, doc in (self.result or {}).items())

    def is_all_that_remains(self, state: Docs) -> bool:
        """Whether that state has the keys that it returned, and none of those that it left out."""
        returned = (self.result or {}).keys()
        return returned <= state.keys() and state.keys().isdisjoint(self.after.keys() - returned)

    def effects(self, *, is_update: bool, next_state: Any) -> tuple[Docs, Docs]:
        """Its own changes, and the in-place edits that any agent on the same object may have made."""
        new = self.after
        if self.result is not None and (self.returned_state or next_state is self.returned):
            new = {**self.after, **self.result} if is_update else self.result
        if self.shared:
            return changed(self.after, new), changed(self.before, self.after)
        return changed(self.before, new), {}


def by_state(calls: list[AgentCall]) -> list[list[AgentCall]]:
    """Groups those that received equal states. Groups are ordered by when their last call ended."""
    groups: list[list[AgentCall]] = []
    for call in calls:
        # Only the latest few groups are compared, to keep this linear. A missed match only costs an extra step.
        recent = range(max(0, len(groups) - _RECENT), len(groups))
        at = next((at for at in recent if _is_equal(groups[at][0].before, call.before)), None)
        groups.append([] if at is None else groups.pop(at))
        groups[-1].append(call)
    return groups


def _is_equal(first: Docs, second: Docs) -> bool:
    return first is second or (first.keys() == second.keys() and all(same(doc, second[k]) for k, doc in first.items()))


def _is_same_kind(given: Any, returned: Any) -> bool:
    if given is MISSING or given is None:
        return fields_of(returned) is not None
    if isinstance(given, Mapping):
        return isinstance(returned, Mapping)
    return isinstance(returned, type(given)) or isinstance(given, type(returned))
