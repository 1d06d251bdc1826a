"""Reads stored runs from Python."""

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta

from otel_agents._guard import logger
from otel_agents._model.run import Run
from otel_agents._recording.session import sessions
from otel_agents._storage import StorageError
from otel_agents._storage.locate import is_url, locate
from otel_agents._storage.source import RunSource
from otel_agents._storage.store import Store
from otel_agents._storage.summary import MOST_RUNS, RunFilter

# Seconds to wait for this process's own spans to be exported.
_EXPORT_WAIT = 30.0


def load_run(run: str = "last", *, source: str | os.PathLike[str] | None = None) -> Run:
    """A stored run, named by its id, its trace's id, a unique prefix of either, or "last".

    `source` is a store, an OTLP JSON file, a folder of archives, or the URL of Jaeger or Tempo. By default it is the
    local store, with the runs that this process has just made. A resumed run comes with its thread's history.
    If an agent in another process joined a trace, the trace's id gives the outer run.

    Raises LookupError if no single run has that name, FileNotFoundError if the source does not exist, OSError if it
    cannot be reached, and ValueError if it is damaged.
    """
    if not isinstance(run, str):
        raise TypeError(f"run must be an id or 'last', not {type(run).__name__}; a file or store goes in source=")
    with _builtin_errors():
        return Run(_open(source).find(run))


def load_runs(
    *,
    source: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    since: str | datetime | date | timedelta | None = None,
    until: str | datetime | date | timedelta | None = None,
    service: str | None = None,
    graph: str | None = None,
    thread: str | None = None,
    outcome: str | None = None,
    invariant: str | None = None,
    hazard: str | None = None,
) -> list[Run]:
    """The stored runs that match, newest first: all of them, or the newest `limit`.

    The filters are those of `otel-agents runs`. `since` and `until` take an age, such as "2h" or a timedelta, or a
    date or time, which is local unless it has a zone. `invariant` and `hazard` take a name, or "any".

    `source` and the errors are as for `load_run`. A filter with a bad value raises ValueError.
    """
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise ValueError(f"limit is {limit!r}; it takes a whole number above 0")
    with _builtin_errors():
        where = RunFilter(service, graph, thread, outcome, invariant, hazard).checked(since, until)
        opened = _open(source)
        return [Run(opened.load(found)) for found in opened.runs(min(limit or MOST_RUNS, MOST_RUNS), where)]


def _open(source: str | os.PathLike[str] | None) -> RunSource:
    location = None if source is None else os.fspath(source)
    session, own_store = sessions.process, None
    if session and not session.gates_only:
        route = session.destination.spans()
        # Spans on their way to a collector cannot turn up in a file in time, so a dead one is not waited for.
        if (route.store or is_url(location or "")) and not session.destination.wait_for_spans(_EXPORT_WAIT):
            _warn(f"this process's newest runs may be missing, since they have not reached {route.description}")
        if location is None and route.store is None:
            _warn(f"this process's runs are not in the local store, since they go to {route.description}")
        own_store = route.store.path if route.store else session.settings.store
    opened = Store(own_store) if own_store and location is None else locate(location)
    opened.notify = _warn
    return opened


def _warn(message: str) -> None:
    logger.warning("otel-agents: %s", _without_flags(message))


def _without_flags(message: str) -> str:
    """The messages are shared with the commands, and name their flags."""
    message = message.replace("add --from", "set source to").replace("--header or ", "")
    return re.sub(r"(?<!\S)--(since|until|outcome|hazard)\b", r"\1", re.sub(r"(?<!\S)--from\b", "source", message))


@contextlib.contextmanager
def _builtin_errors() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise error.builtin(_without_flags(str(error))) from None
