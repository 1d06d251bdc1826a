"""Small inputs that unpack to a great deal of nothing, and real ones that compress as well."""

import codecs
import contextlib
import gzip
import json
import random
import sqlite3
import subprocess
import sys
import zlib

import pytest

import otel_agents
from tests.support.commands import cli, refused
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.otlp import spans_of, with_spans

MIB = 2**20
FILLERS = {
    "newlines": b"\n",
    "spaces": b" ",
    "CRLFs": b"\r\n",
    "NULs": b"\0",
    "BOMs": codecs.BOM_UTF8,
    "empty objects": b"{}\n",
    "empty batches": b'{"resourceSpans":[]}\n',
    "metrics with a text": b'{"resourceMetrics":[],"note":"%b"}\n' % (b"a" * 200),
    "blanks between batches": b'{"resourceSpans":[]}' + b"\n" * 9999,
}


def inflating(filler, megabytes=300):
    return gzip.compress(filler * (MIB // len(filler))) * megabytes


@pytest.mark.parametrize("filler", FILLERS)
def test_padding_after_real_runs_is_refused(order, tmp_path, filler):
    (tmp_path / "t.json.gz").write_bytes(gzip.compress(json.dumps(order).encode()) + inflating(FILLERS[filler]))
    assert "t.json.gz is mostly padding" in refused("runs", "--from", "t.json.gz")


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
@pytest.mark.parametrize("item", [b"{},", b'"",'])
def test_one_long_list_of_nothing_is_refused_in_little_memory(tmp_path, item):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"[") + inflating(item, 200) + gzip.compress(b"{}]"))
    capped = ["sh", "-c", 'ulimit -t 30; ulimit -v 700000; exec "$@"', "sh", sys.executable, "-m", "otel_agents"]
    result = subprocess.run([*capped, "runs", "--from", "t.gz"], capture_output=True, text=True)
    assert result.returncode == 2 and "mostly padding" in result.stderr


def test_padding_that_is_not_compressed_is_refused(tmp_path):
    (tmp_path / "t.json").write_bytes(b"{}\n" * MIB)
    with pytest.raises(ValueError, match="mostly padding"):
        otel_agents.load_runs(source="t.json")


def test_the_files_of_a_folder_share_one_allowance(tmp_path):
    for number in range(30):
        (tmp_path / f"{number}.json.gz").write_bytes(gzip.compress(b"{}" + b"\n" * 200_000))
    assert "No runs" in cli("runs", "--from", "0.json.gz").out
    assert "mostly padding" in refused("runs", "--from", tmp_path)


@pytest.mark.parametrize("text", ["a", " ", "{}\n", '"[{}],', "\\", '\\"'])
def test_texts_may_compress_as_well_as_padding(order, tmp_path, text):
    spans = spans_of(order)
    for span in spans[:3]:
        span["attributes"].append({"key": "chat", "value": {"stringValue": text * (2 * MIB // len(text))}})
    lines = "".join(json.dumps(with_spans(order, [span])) + "\n" for span in spans).encode()
    (tmp_path / "t.gz").write_bytes(packed := gzip.compress(lines))
    assert len(lines) > 400 * len(packed)
    assert len(cli("runs", "--json", "--from", "t.gz").json) == 2


def test_real_markup_is_read_past_the_allowance(order, tmp_path):
    event = next(event for span in spans_of(order) for event in span.get("events", ()))
    times = random.Random(1).sample(range(10**9), 40_000)
    spans_of(order)[0]["events"] = [{**event, "timeUnixNano": str(time)} for time in times]
    lines = json.dumps(order)
    assert 2 * lines.count('"') > 3 * MIB
    (tmp_path / "t.gz").write_bytes(gzip.compress(lines.encode(), 1))
    assert len(cli("runs", "--json", "--from", "t.gz").json) == 2


@pytest.mark.parametrize(("filler", "cause"), [(b"\n\0", "mostly padding"), (b"  ", "corrupt"), (b"\0\0", "corrupt")])
def test_a_stored_batch_of_nothing_is_refused(template, filler, cause):
    with contextlib.closing(sqlite3.connect(template / "traces.db")) as store, store:
        store.execute("UPDATE spans SET otlp = ?", (zlib.compress(filler * 4 * MIB),))
    assert cause in refused("show", "last", "--from", template)


@contextlib.contextmanager
def tempo_that_answers(status, body, encoding):
    class Handler(QuietHandler):
        def do_GET(self):
            if self.path == "/api/echo":
                self.reply(200, b"echo", {})
            else:
                self.reply(status, body, {"Content-Encoding": encoding})

    with contextlib.closing(LoopbackServer(Handler)) as server:
        yield server.url


ANSWERS = {
    "mostly padding: it goes on": lambda: (200, inflating(b"{}\n"), "gzip"),
    "mostly padding: it unpacks": lambda: (200, inflating(FILLERS["empty batches"]), "gzip"),
    "is mostly padding": lambda: (200, b"\n" * MIB, "identity"),
    "compressed twice": lambda: (200, gzip.compress(inflating(b"\n", 9)), "gzip"),
    "encoded as zstd": lambda: (200, b"\x28\xb5\x2f\xfd", "zstd"),
    "is truncated": lambda: (200, gzip.compress(b"{}")[:-4], "gzip"),
    "500 Internal Server Error: busy busy": lambda: (500, inflating(b"busy "), "gzip"),
}


@pytest.mark.parametrize("cause", ANSWERS)
def test_a_bad_answer_of_a_server_is_refused(cause):
    with tempo_that_answers(*ANSWERS[cause]()) as url:
        assert cause in refused("show", "a" * 32, "--from", url)


def test_a_gzipped_answer_is_read(order):
    span = next(span for span in spans_of(order) if not span.get("parentSpanId"))
    with tempo_that_answers(200, gzip.compress(json.dumps({"trace": order}).encode()), "gzip") as url:
        assert otel_agents.load_run(span["traceId"], source=url).trace_id == span["traceId"]
