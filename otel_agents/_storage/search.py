"""Finds runs by what the list of runs does not hold: any text in them, or a verdict other than a violation."""

import itertools
import json
import re
from collections.abc import Iterator

from otel_agents import _semconv as semconv
from otel_agents._spans.stored import from_otlp
from otel_agents._storage import StorageError
from otel_agents._storage.source import RunSource
from otel_agents._storage.summary import MOST_RUNS, RunFilter, RunSummary

VERDICTS = (semconv.VERDICT_VIOLATED, semconv.VERDICT_ERROR, semconv.VERDICT_UNKNOWN, semconv.ACTION_WAIVED)
# How many runs are opened for one search, from the local disk and from a server.
_OPENED, _DOWNLOADED = 2000, 200
# Attributes that are ours, or that are full of random digits, in which a short text would be found by chance.
_BOOKKEEPING = (semconv.KIND, semconv.INVARIANT_SEVERITY, semconv.PROGRESS_PROCESS, semconv.CALL_DETAILS)
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}")
_SHORTEST_ID = 8


def with_text(source: RunSource, text: str, limit: int, where: RunFilter) -> list[RunSummary]:
    """The newest runs that have the text, in any letter case, in an id, a name or a value."""
    # A server can search for a thread, however old it is.
    may_be_thread = not (source.finds_any_run_id or where.thread_id)
    if may_be_thread and (of_thread := source.runs(limit, where._replace(thread_id=text.strip()))):
        return of_thread
    wanted, opened = text.strip().casefold(), _OPENED if source.finds_any_run_id else _DOWNLOADED
    runs = source.runs(MOST_RUNS if source.finds_any_run_id else opened, where)
    found: list[RunSummary] = []
    for number, run in enumerate(runs):
        if _is_listed_with(run, wanted) or (number < opened and _holds(source, run.trace_id, wanted)):
            found.append(run)
        if len(found) == limit:
            break
    if len(runs) >= opened and (len(found) < limit or found[-1].start_time < runs[opened - 1].start_time):
        source.notify(f"text was searched for in the newest {opened} runs only; filters make that reach further back")
    return found


def _is_listed_with(run: RunSummary, wanted: str) -> bool:
    names = (run.name, run.service, run.thread_id or "", *run.violations, *run.hazards, *run.causes)
    return run.run_id.startswith(wanted) or run.trace_id.startswith(wanted) or wanted in "\n".join(names).casefold()


def _holds(source: RunSource, trace_id: str, wanted: str) -> bool:
    try:
        parts = source.trace(trace_id)
    except StorageError as error:
        source.notify(str(error))
        return False
    # Protobuf stores texts as plain UTF-8, so most traces are ruled out without being walked.
    forms = {wanted, json.dumps(wanted, ensure_ascii=False)[1:-1]}
    raw = b"".join(part.SerializeToString() for part in parts).decode(errors="ignore").casefold()
    if not any(form in raw for form in forms):
        return False
    spans = from_otlp(batch for part in parts for batch in part.resource_spans)
    holders = (found for span in spans for found in (span.attributes, *(event.attributes for event in span.events)))
    values = (value for found in holders for name, value in found.items() if name not in _BOOKKEEPING)
    texts = (str(value).casefold() for value in values if type(value) in (str, tuple))
    if len(wanted) < _SHORTEST_ID:
        texts = (_RANDOM_ID.sub("", text) for text in texts)
    return any(form in text for text in texts for form in forms)


def with_verdict(source: RunSource, verdict: str, limit: int, where: RunFilter) -> list[RunSummary]:
    """The newest runs in which the filter's rule had this verdict, or was waived."""
    rule = str(where.invariant)
    mark = semconv.INVARIANT_ACTION if verdict == semconv.ACTION_WAIVED else semconv.INVARIANT_VERDICT
    among = where if verdict == semconv.VERDICT_VIOLATED else where._replace(invariant=None)
    runs = source.likely_reporting(rule, (mark, verdict), _OPENED if source.finds_any_run_id else limit, among)

    def matches() -> Iterator[RunSummary]:
        for run in runs:
            verdicts = (each for record in source.load_alone(run).family() for each in record.verdicts)
            if any(each.invariant == rule and verdict in (each.verdict, each.action) for each in verdicts):
                yield run
        if len(runs) == _OPENED:
            source.notify(f"verdicts were searched for in the newest {_OPENED} runs only")

    return list(itertools.islice(matches(), limit))
