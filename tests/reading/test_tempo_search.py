"""Searches of a Tempo that holds many runs, or very new ones."""

import contextlib
import time

import pytest

from tests.reading import crowd
from tests.reading.crowd import SECOND, listed
from tests.reading.tempo import Tempo
from tests.support.commands import cli, refused
from tests.support.internals import set_limits
from tests.support.otlp import save


@pytest.fixture
def crowded(tmp_path):
    document = crowd.crowd()
    save(tmp_path / "t.json", document)
    with contextlib.closing(Tempo(document)) as server:
        yield server


@pytest.fixture
def fresh(order, tmp_path):
    """It holds `order`, which ended a moment ago."""
    save(tmp_path / "t.json", order)
    with contextlib.closing(Tempo(order)) as server:
        yield server


@pytest.mark.parametrize("filters", crowd.LISTINGS, ids=str)
def test_a_listing_skips_no_run_and_downloads_little_else(crowded, filters):
    expected = listed("t.json", *filters)
    assert expected and listed(crowded.url, *filters) == expected
    assert len(crowded.downloads) <= len(expected) + 1


def test_an_id_is_found_with_one_download(crowded):
    for reference, run_id in [(crowd.NEW_RUN, crowd.NEW_RUN), (crowd.OLD_RUN[:8], crowd.OLD_RUN)]:
        crowded.downloads.clear()
        shown = cli("show", reference, "--json", "--from", crowded.url)
        assert (shown.json["run_id"], shown.err, len(crowded.downloads)) == (run_id, "", 1)
    assert "ambiguous" in refused("show", crowd.SHARED_PREFIX, "--from", crowded.url)


def test_a_search_that_was_cut_short_says_so(crowded, monkeypatch):
    set_limits(monkeypatch, traces_searched=50)
    assert "an older run may begin with" in cli("show", crowd.SHARED_PREFIX, "--from", crowded.url).err
    assert "beyond its newest 50 traces" in refused("show", crowd.OLD_RUN, "--from", crowded.url)
    assert "goes back 420 days at most" in cli("runs", "--since", "500d", "--from", crowded.url).err
    # Sixty runs started at one moment, which is more than it may ask for.
    assert "may be missing" in cli("runs", "--until", "150m", "--from", crowded.url).err


def test_a_trace_with_more_runs_than_a_search_result_lists():
    start = time.time_ns() - 3600 * SECOND
    ids = [f"{number:04x}" + "e" * 12 for number in range(1, 131)]
    spans = [span for n, run_id in enumerate(ids) for span in crowd.run_spans("a" * 32, run_id, start + n * SECOND)]
    with contextlib.closing(Tempo(crowd.document(spans))) as tempo:
        for reference in (ids[-1], ids[-1][:6], "last"):
            assert cli("show", reference, "--json", "--from", tempo.url).json["run_id"] == ids[-1]


def test_long_traces_that_overlap_every_page_do_not_stall_a_search():
    now, spans = time.time_ns(), []
    for number in range(1, 151):
        for age, digit in ((60, "a"), (30 * 86_400, "b")):
            spans += crowd.run_spans(f"{number:032x}", f"{digit}{number:015x}", now - (age + number) * SECOND)
    with contextlib.closing(Tempo(crowd.document(spans))) as tempo:
        assert len(listed(tempo.url, "--limit", 500)) == 300
        assert len(tempo.searches) < 20


@pytest.mark.parametrize(("cutoff", "shows_config"), [(30, False), (30, True), (0, True)])
def test_a_run_that_has_just_ended_is_found(fresh, cutoff, shows_config):
    fresh.cutoff, fresh.shows_config = cutoff, shows_config
    resumed, _ = listed("t.json")
    for command in (["runs"], ["runs", "--since", "25s"], ["show", "last"], ["show", resumed["run_id"][:8]]):
        assert cli(*command, "--json", "--from", fresh.url) == cli(*command, "--json", "--from", "t.json")


def test_a_tempo_that_hides_new_runs_from_every_search_is_named_as_the_cause(fresh):
    fresh.cutoff_always = True
    resumed, _ = listed("t.json")
    assert "half a minute" in refused("show", "last", "--from", fresh.url)
    fresh.shows_config = True
    assert "may hide runs of the last 30 s" in cli("runs", "--from", fresh.url).err
    assert cli("show", resumed["trace_id"], "--json", "--from", fresh.url).json["run_id"] == resumed["run_id"]
