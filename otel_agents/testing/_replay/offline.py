"""Sets a suite and its cases up to run offline."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from otel_agents.invariants._loader import LoadError
from otel_agents.testing._golden.files import CaseFile
from otel_agents.testing._golden.values import ValueBuilder
from otel_agents.testing._graphs import nearest
from otel_agents.testing._playback.draft import resume_digest
from otel_agents.testing._playback.matching import CallIndex
from otel_agents.testing._playback.network import NetworkGuard
from otel_agents.testing._playback.playback import PlaybackSource
from otel_agents.testing._playback.recording import Recording, load_recording, recording_path
from otel_agents.testing._replay.no_verdict import key_hint


@dataclass
class OfflineMode:
    allowed_hosts: Collection[str] = ()
    #: The addresses that the app tried to reach while it was loaded, and went on without.
    refused: list[str] = field(default_factory=list)

    def source_for(self, file: CaseFile, builder: ValueBuilder, recording: Recording | None = None) -> PlaybackSource:
        """A case with no recording runs too, as long as it makes no call."""
        found, options = recording or load_recording(file.path), file.case.offline
        absent = f"there is no {recording_path(file.path)}. Make it with `replay --record`" if found is None else ""
        found = found or Recording()
        tools = {call.name for call in found.calls if call.kind == "tool"}
        for name, choice in options.tools.items():
            # With a misspelt name, the tool that was meant would run.
            if choice == "recorded" and name not in tools and not absent:
                problem = f"the recording has no call of this tool{nearest(name, tools)}"
                raise file.error(("offline", "tools", name), problem)
        is_stale = found.resume not in ("", resume_digest(file.case))
        stale = "it asked a question, and the case's `resume` has changed since it was recorded" if is_stale else ""
        return PlaybackSource(
            CallIndex(found.calls, options), options, builder, True, self.allowed_hosts, absent, stale
        )


@contextlib.contextmanager
def loading_app(offline: OfflineMode | None) -> Iterator[None]:
    """Around the app's import and its factory. An error says if a key or a refused connection may be its cause."""
    try:
        with (
            NetworkGuard(offline.allowed_hosts, offline.refused.append).active()
            if offline
            else contextlib.nullcontext()
        ):
            yield
    except LoadError as error:
        hint = key_hint(str(error), offline=offline is not None)
        if offline and offline.refused and not hint:
            address = offline.refused[-1]
            hint = f"offline, its connection to {address} was refused. Let it through with --allow-host {address}"
        if hint and "\nhint: " not in str(error):
            raise LoadError(f"{error}\nhint: {hint}") from error
        raise
