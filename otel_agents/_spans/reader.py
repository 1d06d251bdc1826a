"""Rebuilds the records of runs from spans, which may come in any order, twice, damaged, or not at all."""

import dataclasses
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.run import RunRecord
from otel_agents._record.stack_room import TO_SHOW, make_stack_room
from otel_agents._spans.attributes import enforced_verdicts
from otel_agents._spans.damage import damage, gaps, has_opening
from otel_agents._spans.progress import is_report, stand_ins
from otel_agents._spans.run_reader import FindBase, RunReader, TraceFormatError
from otel_agents._spans.stored import StoredSpan, mended
from otel_agents._values.document import Recorded
from otel_agents._values.unknown import UnknownValue

UNKNOWN_GRAPH = "(unknown)"
# What reads or shows a record recurses into its subgraphs, and so do the programs that read its JSON.
_MAX_NESTING = 128
_TOO_DEEP = f"subgraphs are read {_MAX_NESTING} levels deep; for those below, open run"


def _no_base(run: str) -> None:
    return None


def read_runs(spans: Iterable[StoredSpan], bases: FindBase = _no_base) -> list[RunRecord]:
    """The top-level runs, oldest first. A subgraph's run hangs under the node that called it.

    One that is nested too deeply for that is listed among the top-level runs, as is one whose caller was lost.
    """
    traces: dict[str, list[StoredSpan]] = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    records = [record for trace in traces.values() for record in _Trace(trace, bases).read()]
    return sorted(records, key=lambda record: record.start_time)


def last_state(spans: Iterable[StoredSpan], run_id: str, bases: FindBase) -> dict[str, Recorded] | None:
    """The state that one run of a trace ended with. None unless it is certain."""
    return _Trace(list(spans), bases, only_for=run_id).last_state(run_id)


def require_known_format(span: StoredSpan) -> None:
    version = span.attributes.get(semconv.SCHEMA)
    if isinstance(version, int) and version > semconv.SCHEMA_VERSION:
        raise TraceFormatError(
            f"run {span.span_id} has format version {version}, and this release reads up to "
            f"{semconv.SCHEMA_VERSION}; upgrade otel-agents"
        )


class _Trace:
    def __init__(self, spans: list[StoredSpan], bases: FindBase, only_for: str = "") -> None:
        """With `only_for`, the bases of other runs are not looked up."""
        self._bases, self._only_for = bases, only_for
        self._spans: dict[str, StoredSpan] = {}
        self._damage: dict[str, str] = {}
        self._reports: dict[str, list[StoredSpan]] = defaultdict(list)
        for span in spans:
            self._admit(span)
        for run_id in self._reports.keys() - self._spans.keys():
            self._spans.update({span.span_id: span for span in stand_ins(self._reports[run_id], self._spans)})
        self._run_above: dict[str, str] = {}
        self._members: dict[str, list[StoredSpan]] = defaultdict(list)
        self._called: dict[str, list[StoredSpan]] = defaultdict(list)
        self._top: list[StoredSpan] = []
        self._too_deep: list[StoredSpan] = []
        for span in sorted(self._spans.values(), key=lambda span: (span.start_time, span.span_id)):
            if _is_run(span):
                caller = str(span.attributes.get(semconv.CALLER, ""))
                (self._called[caller] if caller in self._spans else self._top).append(span)
            elif semconv.KIND in span.attributes:
                self._members[self._run_id(span)].append(span)

    def _admit(self, span: StoredSpan) -> None:
        # A report of progress says nothing that the run's other spans will not, so its loss or damage is no gap.
        if span.attributes.get(semconv.KIND) == semconv.KIND_PROGRESS:
            require_known_format(span)
            if is_report(span := mended(span)):
                self._reports[span.parent_id].append(span)
            return
        # An `update_state` is no part of any run, even if a node called it, so it is read like a span of the app's.
        if span.attributes.get(semconv.KIND) == semconv.KIND_UPDATE:
            span = dataclasses.replace(span, attributes={})
        if semconv.KIND not in span.attributes:
            self._spans.setdefault(span.span_id, span)
            return
        require_known_format(span)
        span, twin = mended(span), self._spans.get(span.span_id)
        if flaw := damage(span) or (twin and _content(twin) != _content(span) and "it came twice, and the two differ"):
            self._damage[span.span_id] = f"span {span.span_id} is damaged: {flaw}"
        self._spans[span.span_id] = span

    def read(self) -> list[RunRecord]:
        records = [self._read_run(span, 0)[0] for span in self._top]
        # Spans with no run above them get a stand-in run, unless they fall within an incomplete run that lost them.
        explained = [
            (record.start_time, record.end_time) for record in records if record.problems and not record.nested
        ]
        for run_id, members in self._members.items():
            start = members[0].start_time
            if not (_is_run(self._spans.get(run_id)) or any(first <= start <= last for first, last in explained)):
                records.append(self._read_run(_stand_in(run_id, members), 0)[0])
        while self._too_deep:
            records.append(self._read_run(self._too_deep.pop(), 0)[0])
        return records

    def last_state(self, run_id: str) -> dict[str, Recorded] | None:
        if not _is_run(self._spans.get(run_id)):
            return None
        record = self._read_run(self._spans[run_id], 0)[0]
        try:
            return {key: record.timeline.doc(key, sys.maxsize) for key in record.timeline.keys(sys.maxsize)}
        except UnknownValue:
            return None

    def _run_id(self, span: StoredSpan) -> str:
        """The nearest run above the span, or the id at which its ancestry is lost."""
        passed: dict[str, None] = {}
        # A call's parent can be a span of the app's that went elsewhere.
        above = str(span.attributes.get(semconv.CALLER) or span.parent_id)
        while above not in self._run_above and (parent := self._spans.get(above)) and not _is_run(parent):
            if above in passed:
                raise TraceFormatError(f"span {above} is its own ancestor")
            passed[above] = None
            above = parent.parent_id
        run_id = self._run_above.get(above, above)
        self._run_above.update(dict.fromkeys(passed, run_id))
        return run_id

    def _read_run(self, span: StoredSpan, depth: int) -> tuple[RunRecord, int]:
        """The record, and how many spans were found for it."""
        make_stack_room(depth, TO_SHOW)
        arrived = self._members.get(span.span_id, [])
        damaged = [self._damage[each.span_id] for each in (span, *arrived) if each.span_id in self._damage]
        members = [member for member in arrived if member.span_id not in self._damage]
        if span.span_id in self._damage:
            span = _stand_in(span.span_id, [span])
        record = RunReader(span, members, self._bases if self._only_for in ("", span.span_id) else _no_base).read()
        # A damaged diff spoils the state only from its own step on. Any other loss may spoil all of it.
        certain = len(record.problems) == (record.timeline.lost_from is not None)
        found, cut_off = 1 + len(arrived), []
        for node in record.all_attempts():
            for child in self._called.get(node.span_id, ()):
                if depth < _MAX_NESTING:
                    subgraph, count = self._read_run(child, depth + 1)
                    node.subgraphs.append(subgraph)
                    subgraph.parent, subgraph.calling_node = record, node
                else:
                    cut_off.append(child)
                    count = 0 if child.span_id in self._damage else child.attributes.get(semconv.SPAN_COUNT, 0)
                found += 0 if child.attributes.get(semconv.DETACHED) else count
        losses = damaged[:3] or list(islice(gaps(span, members, record, found), 1))
        record.problems += losses
        if losses or not certain:
            first, lost_from = record.opening_step + has_opening(span), record.timeline.lost_from
            record.timeline.lost_from = first if lost_from is None else min(first, lost_from)
        if cut_off:
            self._too_deep += cut_off
            named = ", ".join(child.span_id for child in cut_off[:3])
            record.problems.append(f"{_TOO_DEEP} {named}")
        # Its own state is whole, but rules also read its subgraphs' decisions and hazards.
        if not record.problems and (inner := [each for member in record.family() for each in member.problems]):
            is_cut_off = inner[0].startswith(_TOO_DEEP)
            record.problems.append(inner[0] if is_cut_off else "the record of a subgraph is incomplete")
        _mark_caught(record, span.attributes)
        if record.progress:
            record.end_time = max(each.end_time for each in (span, *members))
        return record, found


def _is_run(span: StoredSpan | None) -> bool:
    return span is not None and span.attributes.get(semconv.KIND) == semconv.KIND_RUN


def _content(span: StoredSpan) -> object:
    """What two copies of a span share, even if they took different routes."""
    ours = {name: value for name, value in span.attributes.items() if name.startswith(semconv.SCOPE)}
    events = sorted((e for e in span.events if e.name.startswith(semconv.SCOPE)), key=lambda event: event.name)
    return span.parent_id, ours, [event.attributes for event in events]


def _stand_in(run_id: str, members: list[StoredSpan]) -> StoredSpan:
    first = members[0]
    attributes = {semconv.WORKFLOW_NAME: UNKNOWN_GRAPH, semconv.SCHEMA: semconv.SCHEMA_VERSION}
    end = max(span.end_time for span in members)
    return StoredSpan(first.trace_id, run_id, "", "", first.start_time, end, attributes, service=first.service)


def _mark_caught(record: RunRecord, attributes: Mapping[str, Any]) -> None:
    # A trace may lack CAUGHT_VERDICTS. If the run ended well or paused, every gate's exception must have been caught.
    went_on = record.outcome in (semconv.OK, semconv.INTERRUPTED)
    for key, member, index in enforced_verdicts(record):
        if went_on or key in attributes.get(semconv.CAUGHT_VERDICTS, ()):
            member.verdicts[index] = dataclasses.replace(member.verdicts[index], caught=True)
