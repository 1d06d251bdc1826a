"""Runs that were read as OTLP JSON, from files or from a back end."""

import contextlib
import marshal
import os
import re
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents import _semconv as semconv
from otel_agents._spans.reader import require_known_format
from otel_agents._spans.stored import StoredSpan, from_otlp
from otel_agents._storage import StorageError, check_size, otlp_json
from otel_agents._storage.otlp_json import Json
from otel_agents._storage.padding import JsonPadding, MarkupBudget
from otel_agents._storage.source import EVERY_RUN, RunSource
from otel_agents._storage.summary import (
    RunFilter,
    RunIndex,
    RunSummary,
    ids_beginning_with,
    index_runs,
    is_child_of_run,
)

_IN_MEMORY = 32 * 2**20
_TRACE_FILE = re.compile(r"[^.].*\.(json|jsonl|ndjson|otlp)(\.\d+)?(\.gz)?", re.IGNORECASE)


class Spool(RunSource):
    """Holds the traces that it is given, compressed and mostly on disk, with a list of their runs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._index: RunIndex = {}
        # For each trace: where its parts are in the file, and where they came from.
        self._traces: dict[str, list[tuple[int, int, str]]] = {}
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def runs(self, limit: int, where: RunFilter = EVERY_RUN) -> list[RunSummary]:
        found = (run.as_of_now() for run in self._index.values() if where.matches(run))
        return sorted(filter(where.has_outcome, found), key=lambda run: -run.start_time)[:limit]

    def trace(self, trace_id: str) -> list[TracesData]:
        parts, size = [], 0
        for offset, length, origin in self._traces.get(trace_id, ()):
            self._file.seek(offset)
            data = zlib.decompress(self._file.read(length))
            check_size(size := size + len(data), f"trace {trace_id}", whole_trace=True)
            parts.append(otlp_json.to_protobuf(marshal.loads(data), origin))
        return parts

    def _add(self, trace_id: str, batches: list[Json], origin: str) -> list[StoredSpan]:
        """Keeps part of a trace and lists its runs. Returns the few spans that were parsed for that."""
        packed = zlib.compress(marshal.dumps(batches), 1)
        self._traces.setdefault(trace_id, []).append((self._file.seek(0, 2), len(packed), origin))
        self._file.write(packed)
        spans = list(from_otlp(otlp_json.to_protobuf(_needed_for_index(batches), origin).resource_spans))
        index_runs(spans, self._index)
        return spans


class Files(Spool):
    """The Collector's files, our archives and our exports."""

    def __init__(self, location: Path) -> None:
        """`location` is a file, or a folder of them."""
        super().__init__(str(location))
        self._location, self._paths = location, _trace_files(location)
        self._markup = MarkupBudget()
        self._versions = _versions(self._paths)
        if not self._paths:
            problem = f"there is no store in {location}, and no file of OTLP JSON (.json or .jsonl, or .gz)"
            raise StorageError(problem, FileNotFoundError)
        # A Collector's file is empty until its first batch, so that is only an error if there is nothing else.
        if not sum(map(self._read, self._paths)):
            raise StorageError(f"{location} is empty")

    def _read(self, path: Path) -> int:
        count, padding = 0, JsonPadding(str(path), self._markup)
        try:
            with open(path, "rb") as stream:
                for document, origin in otlp_json.documents(stream, str(path), padding):
                    count += 1
                    for trace_id, batches in otlp_json.by_trace(document, origin).items():
                        for span in self._add(trace_id, batches, origin):
                            require_known_format(span)
        except OSError as error:
            raise StorageError(f"cannot read {path}: {error.strerror or error}", type(error)) from error
        return count

    def is_unchanged(self) -> bool:
        return self._versions == _versions(_trace_files(self._location))

    def is_kept_in(self, file: Path) -> bool:
        return any(os.path.realpath(path) == str(file) for path in self._paths)

    def _beginning_with(self, prefix: str) -> list[tuple[str, str | None]]:
        return ids_beginning_with(prefix, [*self._index, *((trace_id, None) for trace_id in self._traces)])


def _trace_files(location: Path) -> list[Path]:
    found = [] if location.is_dir() else [location]
    for parent, folders, names in os.walk(location):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += (Path(parent, name) for name in names if _TRACE_FILE.fullmatch(name))
    return sorted(found)


def _versions(paths: list[Path]) -> list[tuple[Path, int, int]]:
    found = []
    for path in paths:
        with contextlib.suppress(OSError):  # reading it says what is wrong
            found.append((path, (facts := path.stat()).st_mtime_ns, facts.st_size))
    return found


def _needed_for_index(batches: list[Json]) -> list[Json]:
    """Cuts the batches down, in place, to what the list of runs needs, since protobuf's JSON parser is slow.

    That is the spans of runs, their reports of progress, and a few children of unfinished runs.
    """
    for scope in (scope for batch in batches for scope in batch["scopeSpans"]):
        runs: list[Json] = []
        first: dict[tuple[str, str, str], Json] = {}
        last: dict[tuple[str, str, str], Json] = {}
        for span in scope["spans"]:
            span.pop("events", None)
            kind = _text(span, semconv.KIND)
            if kind in (semconv.KIND_RUN, semconv.KIND_PROGRESS):
                runs.append(span)
            elif is_child_of_run(kind, _text(span, semconv.TASK_KIND)):
                parent = str(span.get("parentSpanId", span.get("parent_span_id")))
                name, verdict = _text(span, semconv.INVARIANT_NAME), _text(span, semconv.INVARIANT_VERDICT)
                first.setdefault(key := (parent, str(name), str(verdict)), span)
                last[key] = span
        finished = {str(run.get("spanId")) for run in runs}
        children = (*first.items(), *last.items())
        scope["spans"] = [*runs, *(span for (parent, _, _), span in children if parent not in finished)]
    return [batch for batch in batches if batch["scopeSpans"][0]["spans"]]


def _text(span: Json, name: str) -> Any:
    pairs = span.get("attributes")
    for pair in pairs if type(pairs) is list else ():
        if type(pair) is dict and pair.get("key") == name and type(value := pair.get("value")) is dict:
            return value.get("stringValue", value.get("string_value"))
    return None
