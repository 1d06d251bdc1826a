"""Finds the runs that joined a trace from inside another run, as an agent in another process does."""

from collections.abc import Iterable, Mapping, Sequence

from otel_agents._record.run import RunRecord
from otel_agents._spans.stored import StoredSpan


def outer_runs(records: Sequence[RunRecord], spans: Iterable[StoredSpan]) -> dict[RunRecord, RunRecord]:
    """For each such run among the top-level runs of one trace, which come oldest first, the run that it is inside."""
    parents = {span.span_id: span.parent_id for span in spans}
    # By span id: the nearest run at or above it, or else the id at which the trail ends, which is "" at the root.
    above: dict[str, RunRecord | str] = {record.id: record for record in records}
    ends = {each: _follow(parents[each.id], parents, above) if each.id in parents else each.id for each in records}
    root = next((record for record in records if parents.get(record.id) == ""), None)
    found: dict[RunRecord, RunRecord] = {}
    latest: RunRecord | None = None  # of the outermost runs so far, the one that ends last
    for record, end in ends.items():
        if isinstance(end, RunRecord):
            found[record] = end
        elif end and root:
            # Spans between the two went elsewhere, such as those of an HTTP call. But all descend from the root.
            found[record] = root
        elif end and latest and ends[latest] != end and record.end_time <= latest.end_time:
            found[record] = latest
        elif latest is None or record.end_time > latest.end_time:
            latest = record
    return {} if _has_circle(found) else found


def _follow(span_id: str, parents: Mapping[str, str], above: dict[str, RunRecord | str]) -> RunRecord | str:
    passed: dict[str, None] = {}
    while span_id in parents and span_id not in above and span_id not in passed:
        passed[span_id] = None
        span_id = parents[span_id]
    end = above.get(span_id, span_id)
    above.update(dict.fromkeys(passed, end))
    return end


def _has_circle(outer: Mapping[RunRecord, RunRecord]) -> bool:
    """Only a damaged trace has one."""
    reached_from: dict[RunRecord, RunRecord] = {}
    for first in outer:
        record = first
        while record in outer and record not in reached_from:
            reached_from[record], record = first, outer[record]
        if reached_from.get(record) is first:
            return True
    return False
