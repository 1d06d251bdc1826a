"""What every place that holds runs can do."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents._record.progress import RUNNING, status
from otel_agents._record.run import RunRecord
from otel_agents._semconv import MAX_RUNS_BETWEEN_STATES
from otel_agents._spans.outer_runs import outer_runs
from otel_agents._spans.reader import last_state, read_runs
from otel_agents._spans.run_reader import TraceFormatError
from otel_agents._spans.stored import StoredSpan, from_otlp
from otel_agents._storage import StorageError
from otel_agents._storage.summary import RunFilter, RunSummary
from otel_agents._storage.threads import Threads
from otel_agents._values.document import Recorded
from otel_agents._values.garbage import garbage_collector_paused

EVERY_RUN = RunFilter()
THREAD_RUNS = 200
_CACHED_TRACES = 16
_HEX_DIGITS = frozenset("0123456789abcdef")
_TRACE_AND_RUN = re.compile(r"([0-9a-f]{32})/([0-9a-f]{16})")


class RunSource(ABC):
    #: False if only a whole trace id is sure to find an old run.
    finds_any_run_id = True

    def __init__(self, name: str) -> None:
        self.name = name
        #: Called with notes for the user, such as that a search was cut short.
        self.notify: Callable[[str], None] = lambda message: None
        self._records = functools.lru_cache(_CACHED_TRACES)(self._read_records)
        self._outer_runs = functools.lru_cache(_CACHED_TRACES)(self._find_outer_runs)
        self._last_state = functools.lru_cache(4 * MAX_RUNS_BETWEEN_STATES)(self._read_last_state)
        self._state_depth = 0
        self._threads = Threads(self.runs, self.load_alone)

    @abstractmethod
    def runs(self, limit: int, where: RunFilter = EVERY_RUN) -> list[RunSummary]:
        """The newest runs that match, newest first."""

    @abstractmethod
    def trace(self, trace_id: str) -> list[TracesData]:
        """All its spans, as they were stored."""

    @abstractmethod
    def _beginning_with(self, prefix: str) -> list[tuple[str, str | None]]:
        """(trace id, run id) for the runs whose id has this prefix, and (trace id, None) for such traces."""

    def is_kept_in(self, file: Path) -> bool:
        """Whether replacing that file, whose links are resolved, would lose runs."""
        return False

    def is_unchanged(self) -> bool:
        """Whether it is sure that opening it again would give the same runs."""
        return False

    def _where_else(self) -> str:
        """Advice for when a run is not found."""
        return ""

    def find(self, reference: str, trace: str | None = None) -> RunRecord:
        """The run that `last`, a run id, a trace id or a unique prefix of one names.

        With `trace`, it is that trace's run with this whole id, which takes no search.
        """
        record = top = self._record(*((self._resolve(trace)[0], reference) if trace else self._resolve(reference)))
        while top.parent:  # a sub-agent's `parent` and `root` need their histories too
            top = top.parent
        self._threads.joined(top)
        return record

    def find_all(self, reference: str) -> list[RunRecord]:
        """Like `find`, but a trace stands for each of its runs."""
        trace_id, run_id = self._resolve(reference)
        records = self._top_runs(trace_id) if run_id is None else [self._record(trace_id, run_id)]
        return [self._threads.joined(record) for record in records]

    def load(self, run: RunSummary) -> RunRecord:
        return self._threads.joined(self.load_alone(run))

    def load_alone(self, run: RunSummary) -> RunRecord:
        """Without its thread's history, which can take a search."""
        return self._record(run.trace_id, run.run_id)

    def likely_reporting(self, rule: str, mark: tuple[str, str], limit: int, where: RunFilter) -> list[RunSummary]:
        """At least the newest runs whose span for this rule has this attribute and value. Others may come too."""
        return self.runs(limit, where)

    def thread(self, where: RunFilter, limit: int) -> list[RunRecord]:
        """The newest runs of the filter's thread, oldest first."""
        found = self.runs(limit + 1, where)
        if not found:
            raise StorageError(f"no run of thread {where.thread_id!r} in {self.name}{self._where_else()}", LookupError)
        if len(found) > limit:
            self.notify(f"the thread has earlier runs than these {limit}; --limit shows more")
        return [self.load_alone(run) for run in reversed(found[:limit])]

    def earlier(self, record: RunRecord) -> list[RunRecord]:
        """The runs that a resumed run continues, from the last fresh input on. Empty unless all are here and whole."""
        return self._threads.earlier(record)

    def outer_run(self, record: RunRecord) -> RunRecord | None:
        """The run from inside which this one joined the trace, though not as a subgraph."""
        outer = self._outer_runs(record.trace_id).get(record.id)
        return None if outer is None else self._record(record.trace_id, outer)

    def inner_runs(self, record: RunRecord) -> list[RunRecord]:
        """The runs that joined the trace from inside this one, oldest first."""
        outer = self._outer_runs(record.trace_id)
        return [each for each in self._records(record.trace_id) if outer.get(each.id) == record.id]

    def _resolve(self, reference: str) -> tuple[str, str | None]:
        prefix = reference.strip().lower()
        if prefix == "last":
            if not (latest := self.runs(1)):
                raise StorageError(f"there are no runs in {self.name}{self._where_else()}", LookupError)
            record = self._record(latest[0].trace_id, latest[0].run_id)
            # An agent in another process starts later than the run that waits for it.
            while (outer := self.outer_run(record)) and outer.end_time >= record.end_time:
                record = outer
            return record.trace_id, record.id
        prefix = prefix.removeprefix("0x")
        if not (prefix and _HEX_DIGITS.issuperset(prefix)):
            advice = "a run is named by an id in hex, or by `last`"
            raise StorageError(f"no run {reference!r} in {self.name}: {advice}", LookupError)
        if not (matches := self._beginning_with(prefix)):
            raise StorageError(f"no run {reference!r} in {self.name}{self._where_else()}", LookupError)
        if len(matches) > 1:
            ids = ", ".join(str(run_id or trace_id) for trace_id, run_id in matches[:4])
            raise StorageError(f"{reference!r} is ambiguous: it begins {ids}", LookupError)
        return matches[0]

    def _spans(self, trace_id: str) -> Iterator[StoredSpan]:
        spans = from_otlp(batch for data in self.trace(trace_id) for batch in data.resource_spans)
        return (span for span in spans if span.trace_id == trace_id)

    def _find_outer_runs(self, trace_id: str) -> dict[str, str]:
        records = [record for record in self._records(trace_id) if not record.nested]
        found = outer_runs(records, self._spans(trace_id)) if len(records) > 1 else {}
        return {inner.id: outer.id for inner, outer in found.items()}

    def _read_records(self, trace_id: str) -> list[RunRecord]:
        spans = self._spans(trace_id)
        with garbage_collector_paused():
            records = read_runs(spans, self._last_state)
        for member in (member for record in records for member in record.family() if member.outcome == RUNNING):
            # Only the top of a request goes on reporting while nothing changes.
            member.status = (member.parent and member.parent.status) or status(member.progress, member.end_time)
        return records

    def _read_last_state(self, run: str) -> Mapping[str, Recorded] | None:
        """The state that a run ended with, for a later run that recorded only its changes to it."""
        # Only a damaged trace has a longer chain, which may be a circle.
        if not (ids := _TRACE_AND_RUN.fullmatch(run)) or self._state_depth > MAX_RUNS_BETWEEN_STATES:
            return None
        self._state_depth += 1
        try:
            return last_state(self._spans(ids[1]), ids[2], self._last_state)
        except (StorageError, TraceFormatError):
            return None
        finally:
            self._state_depth -= 1

    def _top_runs(self, trace_id: str) -> list[RunRecord]:
        if not (records := self._records(trace_id)):
            raise StorageError(f"trace {trace_id} in {self.name} holds no run of otel-agents", LookupError)
        return [record for record in records if not record.nested] or records

    def _record(self, trace_id: str, run_id: str | None) -> RunRecord:
        if run_id is not None:
            records = self._records(trace_id)
            named = [member for record in records for member in record.family() if member.id == run_id]
            # A subgraph whose own span was lost is listed as a run, but has no record. Give its incomplete caller.
            if found := named or [record for record in records if record.problems]:
                return found[-1]
            raise StorageError(f"the spans of run {run_id} are missing from {self.name}", LookupError)
        top = self._top_runs(trace_id)
        *others, last = [record for record in top if record.id not in self._outer_runs(trace_id)] or top
        if others:
            ids = ", ".join(record.id for record in others[-8:])
            self.notify(f"the trace holds {len(others) + 1} runs, and this is the last. Before it came {ids}")
        return last
