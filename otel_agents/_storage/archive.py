"""Writes archives: OTLP JSON lines, gzipped. The first line gives the format, and each other line is one trace."""

import gzip
import json
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from otel_agents._storage.otlp_json import ARCHIVE_FORMAT, ARCHIVE_VERSION
from otel_agents._storage.whole_file import make_folder, replacing

# OTLP's receivers ignore fields that they do not know.
_HEADER = json.dumps({"resourceSpans": [], ARCHIVE_FORMAT: ARCHIVE_VERSION}).encode() + b"\n"


def write_archive(folder: Path, oldest: int, lines: Iterable[bytes], partial_name: str) -> Path:
    """When this returns, the archive is on disk. Until then it is no file that a reader would open."""
    make_folder(folder)
    moment = datetime.fromtimestamp(oldest / 1e9, UTC)
    path = folder / f"traces-{moment:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.jsonl.gz"
    with replacing(path, folder / partial_name) as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
        zipped.write(_HEADER)
        for line in lines:
            zipped.write(line)
    return path
