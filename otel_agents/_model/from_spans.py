"""Rebuilds run logs from spans, which may come in any order, twice, or not at all."""

from collections import defaultdict
from collections.abc import Iterable

from otel_agents import _semconv as semconv
from otel_agents._model.log import RunLog
from otel_agents._model.run_reader import RunReader, TraceFormatError
from otel_agents._model.spans import SpanRecord
from otel_agents._model.steps import NodeRun

_MAX_NESTING = 100


def logs_from_spans(spans: Iterable[SpanRecord]) -> list[RunLog]:
    """The top-level runs, oldest first. A subgraph's run hangs under the node that called it."""
    traces: dict[str, dict[str, SpanRecord]] = defaultdict(dict)
    for span in spans:
        traces[span.trace_id][span.span_id] = span
    logs = [log for trace in traces.values() for log in _Trace(trace).read()]
    return sorted(logs, key=lambda log: log.start_time)


class _Trace:
    def __init__(self, spans: dict[str, SpanRecord]) -> None:
        self._spans = spans
        self._members: dict[str, list[SpanRecord]] = defaultdict(list)
        self._called: dict[str, list[SpanRecord]] = defaultdict(list)
        self._top: list[SpanRecord] = []
        for span in sorted(spans.values(), key=lambda span: span.start_time):
            kind = span.attributes.get(semconv.KIND)
            if kind == semconv.KIND_RUN:
                caller = str(span.attributes.get(semconv.CALLER, ""))
                (self._called[caller] if caller in spans else self._top).append(span)
            elif kind is not None:
                self._members[self._run_id(span)].append(span)

    def read(self) -> list[RunLog]:
        logs = [self._read_run(span, 0)[0] for span in self._top]
        # Spans whose parent is lost belong to a run that then misses them, or else to a run with no span at all.
        if not any(log.problems for log in logs):
            for run_id, members in self._members.items():
                if run_id not in self._spans:
                    logs.append(self._read_run(_stand_in(run_id, members), 0)[0])
        return logs

    def _run_id(self, span: SpanRecord) -> str:
        """The nearest run above the span, or the id at which its ancestry is lost."""
        parent_id = span.parent_id
        for _ in range(len(self._spans)):
            parent = self._spans.get(parent_id)
            if parent is None or parent.attributes.get(semconv.KIND) == semconv.KIND_RUN:
                return parent_id
            parent_id = parent.parent_id
        raise TraceFormatError(f"span {span.span_id} is its own ancestor")

    def _read_run(self, span: SpanRecord, depth: int) -> tuple[RunLog, int]:
        """The log, and how many spans were found for it."""
        if depth > _MAX_NESTING:
            raise TraceFormatError(f"runs are nested more than {_MAX_NESTING} deep")
        members = self._members.get(span.span_id, [])
        log = RunReader(span, members).read()
        found = 1 + len(members)
        nodes: list[NodeRun] = [node for step in log.steps for node in step.attempts]
        for node in nodes:
            for child in self._called.get(node.span_id, ()):
                subgraph, count = self._read_run(child, depth + 1)
                node._subgraphs.append(subgraph)
                found += 0 if child.attributes.get(semconv.DETACHED) else count
        expected = span.attributes.get(semconv.SPAN_COUNT)
        if not isinstance(expected, int):
            log.problems.append(
                "the run's own span is missing or damaged: it may still be running, or have been killed"
            )
        elif found < expected:
            log.problems.append(f"{expected - found} of its {expected} spans are missing")
        if log.problems and log.timeline.lost_from is None:
            log.timeline.lost_from = log.opening_step + (1 if isinstance(expected, int) else 0)
        return log, found


def _stand_in(run_id: str, members: list[SpanRecord]) -> SpanRecord:
    first = members[0]
    attributes = {semconv.WORKFLOW_NAME: "(unknown)", semconv.SCHEMA: semconv.SCHEMA_VERSION}
    end = max(span.end_time for span in members)
    return SpanRecord(first.trace_id, run_id, "", "", first.start_time, end, attributes, service=first.service)
