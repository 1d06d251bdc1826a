"""`otel-agents ui`, over HTTP. tests/stack/test_pages.py drives it in a browser."""

import contextlib
import socket
from pathlib import Path

import pytest

import otel_agents
from tests.on_call.support import INTERNALS, Hang, listed, on, play_desk, says, serving
from tests.provenance.support import ASKED, behind_a_tool
from tests.reading.support import recording
from tests.reading.tempo import Tempo
from tests.report.runs import MARKUP
from tests.report.support import Page
from tests.support.commands import cli, refused
from tests.support.graphs import chain, writes
from tests.support.otlp import spans_of, with_spans


def page(client, path, status=200, **query):
    response = client.get(path, params=query or None)
    assert response.status_code == status, response.text[-600:]
    return Page(response.text)


def runs_on(found):
    return [link.split("/")[2].partition("?")[0] for link in found.values("href") if link.startswith("/runs/")]


def ids(*filters):
    return [run["run_id"] for run in listed(*filters)]


def crawl(client):
    """Every page that a link leads to."""
    seen, waiting = {}, ["/"]
    while waiting:
        if (path := waiting.pop().partition("#")[0]) and path not in seen:
            assert path.startswith("/") and not path.startswith("//")
            seen[path] = page(client, path)
            waiting += seen[path].values("href")
    return seen


@pytest.mark.parametrize("source", ["store", "file", "tempo"])
def test_every_link_opens_and_every_page_holds_its_text_and_loads_nothing(source):
    play_desk(thread_id=f"a/../{MARKUP}", text=MARKUP)
    cli("export", "-o", "all.jsonl")
    documents = [cli("export", run).json for run in ids()]
    tempo = Tempo(with_spans(documents[0], [span for each in documents for span in spans_of(each)]))
    tempo.cutoff = 0
    options = {"store": (), "file": ("--from", "all.jsonl"), "tempo": ("--from", tempo.url)}[source]
    with contextlib.closing(tempo), serving(*options) as client:
        pages = crawl(client)
    assert runs_on(pages["/"]) == ids() and "small" in pages["/findings"].text
    (thread,) = (found for path, found in pages.items() if path.startswith("/threads/"))
    assert all(f"{words}{MARKUP}" in thread.text for words in ("Be brief. ", "no such order: ", "yes to "))
    assert {path.rpartition("=")[2] for path in pages if "/why" in path} == {"100", "950", "80"}
    for found in pages.values():
        assert not found.values("src") and not found.values("onerror") and not INTERNALS.search(found.text)


def test_it_starts_before_the_app_and_a_new_run_appears():
    with serving() as client:
        assert "No runs" in page(client, "/").text and not Path(".otel-agents").exists()
        hang = Hang()
        with recording(), hang.during(chain(vendor=hang.wait).invoke, {}):
            assert otel_agents.flush()
            assert "in vendor for" in page(client, "/").text
            assert "has not ended" in page(client, "/runs/last").text
        assert "has not ended" not in page(client, f"/runs/{ids()[0]}").text


def test_a_file_is_read_again_when_it_grows():
    play_desk()
    cli("export", ids()[-1], "-o", "all.jsonl")
    with serving("--from", "all.jsonl") as client:
        assert runs_on(page(client, "/")) == ids()[-1:]
        cli("export", "-o", "all.jsonl")
        assert runs_on(page(client, "/")) == ids()


def test_search_filters_and_older_runs():
    play_desk(text="Zürich parcel")
    with recording():
        for number in range(55):
            chain(name="count", a=writes(n=1)).invoke({"value": f"item-{number}."}, on(f"t{number}"))
    every = ids("--limit", 99)
    with serving() as client:
        first = page(client, "/")
        (older,) = (link for link in first.values("href") if "before=" in link)
        assert runs_on(first) + runs_on(page(client, older)) == every
        assert runs_on(page(client, "/", q="ZÜRICH")) == ids("--thread", "cust-7")
        assert runs_on(page(client, "/", q="item-7.")) == ids("--thread", "t7")
        assert runs_on(page(client, "/", q=every[3][:10])) == every[3:4]
        assert runs_on(page(client, "/", q="nowhere")) == []
        assert runs_on(page(client, "/", outcome="interrupted", since="1h")) == ids("--outcome", "interrupted")
        assert client.get("/runs/last?invariant=small&verdict=violated").url.path.endswith(ids("--invariant", "any")[0])
        assert "No runs match" in page(client, "/runs/last", invariant="small", verdict="error").text
        (of_finding,) = (link for link in page(client, "/findings").values("href") if "invariant=" in link)
        assert runs_on(page(client, of_finding)) == ids("--invariant", "small")


def test_a_short_search_is_not_found_inside_a_random_id():
    random_id = "7c9e6679-7425-40de-0950-e07fc1f90ae7"
    with recording():
        for name, value in (("by-chance", random_id), ("said", "pay 0950-e")):
            chain(a=writes(value=value)).invoke({}, on(name))
    with serving() as client:
        assert runs_on(page(client, "/", q="0950-e")) == ids("--thread", "said")
        assert runs_on(page(client, "/", q=random_id)) == ids("--thread", "by-chance")


def test_a_figure_leads_to_its_inventor():
    with recording():
        behind_a_tool().invoke(ASKED)
    with serving() as client:
        link = next(link for link in page(client, "/runs/last").values("href") if "value=977" in link)
        assert cli("why", "last", "977", "--json").json["summary"] in page(client, link).text


def test_it_only_reads_and_only_for_its_own_names():
    with recording():
        chain(a=writes(n=1)).invoke(says("Hello"))
    before = Path(".otel-agents/traces.db").read_bytes()
    with serving("--allow-host", "Runs.Example") as client:
        for host, status in {"localhost:1": 200, "runs.example": 200, "other.example": 400, "": 400}.items():
            response = client.get("/runs/last", headers={"Host": host})
            assert (response.status_code, ids()[0] in response.text) == (status, status == 200)
        assert {client.request(method, "/").status_code for method in ("POST", "PUT", "DELETE")} == {405}
        # This would fail if it listened on every address.
        socket.create_server(("127.0.0.2", client.base_url.port)).close()
        for path, status, words in [
            ("/runs/ffff", 404, "no run 'ffff'"),
            ("/threads/nobody", 404, "no run of thread 'nobody'"),
            ("/?since=soon", 400, "since"),
            ("/?before=-1", 400, "whole number"),
            ("/findings?limit=" + "9" * 5000, 400, "whole number"),
            ("/runs/last/why?value=", 400, ""),
            ("/nowhere", 404, "Not Found"),
        ]:
            assert words in page(client, path, status).text
    assert Path(".otel-agents/traces.db").read_bytes() == before


def test_a_port_in_use_and_a_missing_source_are_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on 127.0.0.1" in refused("ui", "--port", taken.getsockname()[1])
    assert "no store, file or folder" in refused("ui", "--from", "nowhere")
