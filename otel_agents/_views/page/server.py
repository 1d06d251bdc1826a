"""The web application of `otel-agents ui`. It only reads."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator
from http import HTTPStatus

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from otel_agents._findings.survey import survey
from otel_agents._model.run import Run
from otel_agents._provenance.why import why
from otel_agents._record.run import RunRecord
from otel_agents._spans.run_reader import TraceFormatError
from otel_agents._storage import StorageError, search
from otel_agents._storage.source import THREAD_RUNS, RunSource
from otel_agents._storage.summary import MOST_RUNS, RunFilter, RunSummary
from otel_agents._views.account import RunAccount
from otel_agents._views.page.lists import findings_page, runs_page
from otel_agents._views.page.run import run_page, thread_page, why_page
from otel_agents._views.page.templating import Addresses, render
from otel_agents._views.transcriber import turns_of

_PAGE_SIZE = 50
_FILTERS = ("service", "graph", "thread", "outcome", "invariant", "hazard")
_FIELDS = (*_FILTERS, "since", "until", "q", "verdict", "limit")
_HEADERS = {
    # Each page carries the rest of its policy, since a report has no headers.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class BadQuery(Exception):
    """A field of the address has a value that cannot be used."""


class Pages:
    def __init__(self, open_source: Callable[[], RunSource], opened: RunSource) -> None:
        self._open_source = open_source
        self._kept: RunSource | None = opened
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[tuple[RunSource, Addresses, list[str]]]:
        """A source with the newest runs. Files take long to read, so they are kept, for one request at a time."""
        notes: list[str] = []
        with contextlib.ExitStack() as held:
            held.enter_context(self._lock)
            if self._kept is None or not self._kept.is_unchanged():
                self._kept = self._open_source()
            source = self._kept
            if not source.is_unchanged():
                self._kept = None
                held.close()
            source.notify = notes.append
            yield source, Addresses(served=True, by_trace=not source.finds_any_run_id), notes

    def runs(self) -> str:
        query, where = _query()
        if before := _number("before", 2**63 - 1):
            where = where._replace(until=min(before, where.until or before))
        with self._reading() as (source, addresses, notes):
            found = _matching(source, query, where, _PAGE_SIZE + 1)
            older = found[_PAGE_SIZE - 1].start_time if len(found) > _PAGE_SIZE else None
            return runs_page(found[:_PAGE_SIZE], older, query, addresses, notes)

    def findings(self) -> str:
        query, where = _query()
        with self._reading() as (source, addresses, notes):
            return findings_page(survey(source, where, _number("limit")), query, addresses, notes)

    def run(self, reference: str) -> str | Response:
        with self._reading() as (source, addresses, notes):
            query, where = _query()
            if reference == "last" and query:  # as in an alert's link
                if found := _matching(source, query, where, 1):
                    return flask.redirect(addresses.run(found[0].run_id, found[0].trace_id))
                notes.append("A run can take some seconds to arrive, and sampling or retention may have dropped it.")
                return runs_page([], None, query, addresses, notes)
            record = source.find(reference, flask.request.args.get("trace"))
            return run_page(RunAccount(record), addresses, notes, list(_related(source, record)))

    def why(self, reference: str) -> str:
        value = flask.request.args.get("value", "")
        with self._reading() as (source, addresses, notes):
            record = source.find(reference, flask.request.args.get("trace"))
            try:
                found = why(Run(record), value)
            except ValueError as error:
                raise BadQuery(str(error)) from error
            return why_page(record, value, found, addresses, notes)

    def thread(self, thread_id: str = "") -> str:
        thread_id = thread_id or flask.request.args.get("id", "")
        where = _query()[1]._replace(thread_id=thread_id)
        with self._reading() as (source, addresses, notes):
            records = source.thread(where, _number("limit") or THREAD_RUNS)
            return thread_page(thread_id, turns_of(map(RunAccount, records)), addresses, notes)


def _query() -> tuple[dict[str, str], RunFilter]:
    query = {name: value for name in _FIELDS if (value := flask.request.args.get(name, "")).strip()}
    service, graph, thread, outcome, invariant, hazard = map(query.get, _FILTERS)
    where = RunFilter(service, graph, thread, outcome, invariant, hazard)
    try:
        return query, where.checked(query.get("since"), query.get("until"))
    except StorageError as error:
        raise BadQuery(str(error)) from error


def _number(name: str, most: int = MOST_RUNS) -> int | None:
    text = flask.request.args.get(name, "")
    if text and not (text.isdecimal() and len(text) < 20 and 0 < int(text) <= most):
        raise BadQuery(f"{name} is {text!r}; it takes a whole number from 1 to {most}")
    return int(text) if text else None


def _matching(source: RunSource, query: dict[str, str], where: RunFilter, limit: int) -> list[RunSummary]:
    verdict = query.get("verdict")
    if verdict and (verdict not in search.VERDICTS or where.invariant is None or "q" in query):
        raise BadQuery(
            f"verdict is one of {', '.join(search.VERDICTS)}, and goes with an invariant's name and no search"
        )
    try:
        if verdict:
            return search.with_verdict(source, verdict, limit, where)
        return search.with_text(source, query["q"], limit, where) if "q" in query else source.runs(limit, where)
    except StorageError as error:
        if error.builtin is not FileNotFoundError:
            raise
        source.notify(str(error))  # the app has not run yet
        return []


def _related(source: RunSource, record: RunRecord) -> Iterator[tuple[str, RunRecord]]:
    yield from (("It continues", each) for each in source.earlier(record)[-1:])
    if outer := record.parent or source.outer_run(record):
        yield "It was started by", outer
    yield from (("It started", each) for each in source.inner_runs(record))


def _problem(error: Exception) -> tuple[str, int]:
    status, message = HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
    if isinstance(error, HTTPException):
        status, message = HTTPStatus(error.code or status), str(error.description)
    elif isinstance(error, BadQuery):
        status = HTTPStatus.BAD_REQUEST
    elif isinstance(error, StorageError) and error.builtin in (LookupError, FileNotFoundError):
        status = HTTPStatus.NOT_FOUND
    elif isinstance(error, StorageError) and issubclass(error.builtin, OSError):
        status = HTTPStatus.BAD_GATEWAY
    elif isinstance(error, RecursionError):
        message = "a value is nested too deeply to be handled"
    return render("problem.html", Addresses(served=True), title=status.phrase, message=message), status


def make_app(open_source: Callable[[], RunSource], hosts: Collection[str], opened: RunSource) -> flask.Flask:
    """`hosts` are the names that a request may be addressed to, so that another site's name cannot be pointed here."""
    app, pages = flask.Flask(__name__, static_folder=None), Pages(open_source, opened)
    app.add_url_rule("/", view_func=pages.runs)
    app.add_url_rule("/findings", view_func=pages.findings)
    app.add_url_rule("/runs/<reference>", view_func=pages.run)
    app.add_url_rule("/runs/<reference>/why", view_func=pages.why)
    app.add_url_rule("/threads/", "thread_by_query", pages.thread)
    app.add_url_rule("/threads/<path:thread_id>", view_func=pages.thread, merge_slashes=False)
    app.add_url_rule("/favicon.ico", "icon", lambda: ("", HTTPStatus.NO_CONTENT))
    for kind in (HTTPException, BadQuery, StorageError, TraceFormatError, RecursionError):
        app.register_error_handler(kind, _problem)

    @app.before_request
    def check_host() -> None:
        given = flask.request.headers.get("Host", "").lower()
        name, _, port = given.rpartition(":")
        if (name if port.isdecimal() else given) not in hosts:
            flask.abort(
                HTTPStatus.BAD_REQUEST, "The request is for another host. Start ui with --allow-host to accept it."
            )

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    return app
