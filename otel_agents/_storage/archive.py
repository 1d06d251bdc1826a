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


def write_archive(folder: Path, oldest: int, lines: Iterable[bytes], owner: str) -> Path:
    """When this returns, the archive is on disk. Until then it is no file that a reader would open.

    What a killed process of the same `owner` left is removed.
    """
    make_folder(folder)
    for left in folder.glob(f".{owner}-*.partial"):
        left.unlink(missing_ok=True)
    moment, unique = datetime.fromtimestamp(oldest / 1e9, UTC), secrets.token_hex(4)
    path = folder / f"traces-{moment:%Y%m%dT%H%M%SZ}-{unique}.jsonl.gz"
    # With a name that two writers could share, one might take the other's file for its own and remove its runs.
    partial = folder / f".{owner}-{unique}.partial"
    with replacing(path, partial) as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
        zipped.write(_HEADER)
        for line in lines:
            zipped.write(line)
    return path
