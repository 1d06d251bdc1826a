"""Runs in OTLP JSON files: the Collector's, our archives and our exports."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents._spans.reader import require_known_format
from otel_agents._storage import StorageError, otlp_json
from otel_agents._storage.source import EVERY_RUN, RunSource
from otel_agents._storage.spool import Spool
from otel_agents._storage.summary import RunFilter, RunSummary, ids_beginning_with

_TRACE_FILE = re.compile(r"[^.].*\.(json|jsonl|ndjson|otlp)(\.\d+)?(\.gz)?", re.IGNORECASE)


class Files(RunSource):
    def __init__(self, location: Path) -> None:
        """`location` is a file, or a folder of them."""
        super().__init__(str(location))
        self._spool = Spool()
        paths = self._paths = sorted(_trace_files(location)) if location.is_dir() else [location]
        if not paths:
            problem = f"there is no store in {location}, and no file of OTLP JSON (.json or .jsonl, or .gz)"
            raise StorageError(problem, FileNotFoundError)
        # A Collector's file is empty until its first batch, so that is only an error if there is nothing else.
        if not sum(map(self._read, paths)):
            raise StorageError(f"{location} is empty")

    def _read(self, path: Path) -> int:
        count = 0
        try:
            with open(path, "rb") as stream:
                for document, origin in otlp_json.documents(stream, str(path)):
                    count += 1
                    for trace_id, batches in otlp_json.by_trace(document, origin).items():
                        for span in self._spool.add(trace_id, batches, origin):
                            require_known_format(span)
        except OSError as error:
            raise StorageError(f"cannot read {path}: {error.strerror or error}", type(error)) from error
        return count

    def runs(self, limit: int, where: RunFilter = EVERY_RUN) -> list[RunSummary]:
        return self._spool.index.newest(limit, where)

    def trace(self, trace_id: str) -> list[TracesData]:
        return self._spool.trace(trace_id)

    def is_kept_in(self, file: Path) -> bool:
        return any(os.path.realpath(path) == str(file) for path in self._paths)

    def _beginning_with(self, prefix: str) -> list[tuple[str, str | None]]:
        traces = ((trace_id, None) for trace_id in self._spool.traces)
        return ids_beginning_with(prefix, [*self._spool.index.runs, *traces])


def _trace_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if _TRACE_FILE.fullmatch(name))
