import base64
import codecs
import gzip
import json
import random

import pytest
from google.protobuf import json_format

from tests.reading.damage import RULES
from tests.support.commands import cli, refused
from tests.support.internals import set_limits
from tests.support.otlp import as_protobuf, save, spans_of, with_spans


def lines(order, ending="\n"):
    return "".join(json.dumps(with_spans(order, [span]), ensure_ascii=False) + ending for span in spans_of(order))


def shuffled_and_repeated(order):
    return json.dumps(with_spans(order, random.Random(1).sample(spans_of(order) * 2, 2 * len(spans_of(order)))))


def protobufs_own_json(order):
    text = json_format.MessageToJson(as_protobuf(order), preserving_proto_field_name=True)
    assert base64.b64encode(bytes.fromhex(spans_of(order)[0]["spanId"])).decode() in text and "SPAN_KIND" in text
    return text


def upper_case_ids_and_plain_numbers(order):
    for span in spans_of(order):
        span.update({name: span[name].upper() for name in ("traceId", "spanId")}, futureField={"x": 1})
        span["startTimeUnixNano"] = int(span["startTimeUnixNano"])
    return json.dumps(order)


def split_for_badger(order):
    for event in (event for span in spans_of(order) for event in span.get("events", ())):
        for pair in [pair for pair in event["attributes"] if pair["key"] in ("otel_agents.patch", "otel_agents.value")]:
            text = pair["value"]["stringValue"]
            pair["value"]["stringValue"], *rest = (text[start : start + 7] for start in range(0, len(text), 7))
            event["attributes"] += [
                {"key": f"{pair['key']}.{number}", "value": {"stringValue": part}}
                for number, part in enumerate(rest, 1)
            ]
    return json.dumps(order)


FORMS = {
    "indented": lambda order: json.dumps(order, indent=2),
    "indented, one after another": lambda order: "".join(
        json.dumps(with_spans(order, [span]), indent=1) for span in spans_of(order)
    ),
    "in a list": lambda order: json.dumps([order]),
    "in a list, one on each line": lambda order: "[" + lines(order, ",\n")[:-2].replace("{", "{" + " " * 5000, 1) + "]",
    "a line, and then indented": lambda order: "{}\n" + json.dumps(order, indent=2),
    "lines": lines,
    "CRLF and blank lines": lambda order: "\r\n" + lines(order, "\r\n \r\n"),
    "BOM": lambda order: codecs.BOM_UTF8 + lines(order).encode(),
    "UTF-16": lambda order: lines(order).encode("utf-16"),
    "gzipped": lambda order: gzip.compress(json.dumps(order, indent=2).encode()),
    "gzipped line by line": lambda order: b"".join(
        gzip.compress(line) for line in lines(order).encode().splitlines(True)
    ),
    "among metrics": lambda order: '{"resourceMetrics": []}\n{}\n' + lines(order),
    **{
        form.__name__: form
        for form in (shuffled_and_repeated, protobufs_own_json, upper_case_ids_and_plain_numbers, split_for_badger)
    },
}


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(order, tmp_path, form):
    command = ("export", "last", "--format", "decisions", "--from")
    clean = cli(*command, save(tmp_path / "clean.json", order))
    path = write(tmp_path / "traces", FORMS[form](order))
    assert cli(*command, path) == clean
    assert "Checked 2 runs." in cli("check", "--invariants", RULES, "--from", path).out


def test_a_folder_is_read_as_one(order, tmp_path):
    folder = tmp_path / "traces"
    (folder / "older").mkdir(parents=True)
    spans = spans_of(order)
    save(folder / "traces.jsonl", with_spans(order, spans[::2]))
    write(folder / "older/traces-2026.json.gz", gzip.compress(json.dumps(with_spans(order, spans[1::2])).encode()))
    for name, content in (("README.md", "notes"), ("._traces.jsonl", "\0\5"), ("new.jsonl", "")):
        write(folder / name, content)
    assert "Checked 2 runs." in cli("check", "--invariants", RULES, "--from", folder).out


def flipped(data):
    return data[:-6] + bytes([data[-6] ^ 1]) + data[-5:]


def newer_schema(order):
    return json.dumps(order).replace('schema", "value": {"intValue": "1"', 'schema", "value": {"intValue": "2"')


BAD = {
    "is empty": lambda order: " \n",
    "is truncated: the JSON that begins on line 1": lambda order: json.dumps(order, indent=2)[:5000],
    "is truncated: the JSON that begins on line 3": lambda order: "\n".join(lines(order).split("\n")[:3])[:-20],
    "is truncated: its compressed data": lambda order: gzip.compress(lines(order).encode())[:-9],
    "truncated in mid-character": lambda order: lines(order).encode().partition("北".encode()[1:])[0],
    "is corrupt: CRC": lambda order: flipped(gzip.compress(lines(order).encode())),
    "not JSON: Expecting value at line 2": lambda order: json.dumps(order) + "\noops\n" + json.dumps(order),
    "not JSON: Expecting value at line 1": lambda order: "<html>",
    "not UTF-8": lambda order: b"\x89PNG\r\n",
    "set `format: json`": lambda order: b"\0\0\1\2\n\xff",
    "no resourceSpans, only 'name'": lambda order: '{"name": "package"}',
    "download from Jaeger": lambda order: '{"data": [{"traceID": "1"}]}',
    "spans is not a list of objects": lambda order: json.dumps(with_spans(order, "abc")),
    "traceId is 'xyz'": lambda order: json.dumps(with_spans(order, [{"traceId": "xyz"}])),
    "is corrupt: endTimeUnixNano": lambda order: json.dumps(order).replace(
        '"endTimeUnixNano": "', '"endTimeUnixNano": "x'
    ),
    "nested too deeply": lambda order: "[" * 100_000,
    "number that is too long": lambda order: '{"resourceSpans": ' + "1" * 9999 + "}",
    "archive format 2, and this release reads up to 1": lambda order: '{"otel_agents.archive": 2}',
    "format version 2, and this release reads up to 1": newer_schema,
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files_are_refused_with_the_cause(order, tmp_path, cause):
    path = write(tmp_path / "traces.json", BAD[cause](order))
    for command in (["runs"], ["show", "last"], ["check", "--invariants", RULES], ["export"]):
        assert cause in refused(*command, "--from", path)


def test_a_file_cut_anywhere_in_a_line_is_called_truncated(tmp_path):
    text = json.dumps({"resourceSpans": [], "x": [True, None, -1.5e-9, 'a"\u00e9\\']})
    for length in range(1, len(text)):
        assert "is truncated" in refused("runs", "--from", write(tmp_path / "t.json", text[:length])), text[:length]


@pytest.mark.parametrize(
    "content", [b'"' + b"a" * 2**21, b"[\n" + b'"%b",\n' % (b"a" * 999) * 2**11], ids=["line", "document"]
)
def test_a_small_file_that_inflates_past_the_limit_is_refused(tmp_path, monkeypatch, content):
    set_limits(monkeypatch, document_bytes=2**20)
    assert "too large: the limit is 1 MiB" in refused(
        "runs", "--from", write(tmp_path / "t.gz", gzip.compress(content))
    )


def test_a_trace_past_the_limit_is_refused(order, tmp_path, monkeypatch):
    set_limits(monkeypatch, trace_bytes=5000)
    assert "too large" in refused("show", "last", "--from", write(tmp_path / "t.jsonl", lines(order)))


def test_places_that_hold_nothing(tmp_path):
    assert "there is no store, file or folder at absent" in refused("runs", "--from", "absent")
    assert "begins with http://" in refused("runs", "--from", "localhost:16686")
    assert "no file of OTLP JSON" in refused("runs", "--from", tmp_path)
    assert "--from is empty" in refused("runs", "--from", "")
