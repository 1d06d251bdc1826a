"""The sampling overlay with its shipped settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.on_call.support import listed, started
from tests.stack.support import app_environment, new_collector, run_gates, run_orders, wait_until_stored
from tests.support.waiting import eventually

KEPT = ["overspent", "refund", "hazard", "crash", "broken-rule"]
MIXED = [*KEPT, *["healthy"] * 15] * 100


@pytest.fixture(scope="module")
def collector(tmp_path_factory, jaeger):
    directory = tmp_path_factory.mktemp("collector")
    with new_collector(directory, "jaeger.yaml", "sampling.yaml", JAEGER_ENDPOINT=jaeger.address("otlp")) as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def slow_runs(collector):
    """Started first, so that their two minutes pass while the other test runs."""
    with ThreadPoolExecutor() as pool:
        # Three, because one run in ten would be kept by chance.
        yield [pool.submit(run_orders, collector, "slow", "slow") for _ in range(3)]


def test_2000_mixed_runs_keep_every_bad_trace_whole_and_a_tenth_of_the_rest(jaeger, collector):
    runs = run_orders(collector, "mixed", *MIXED)
    assert len({run["trace_id"] for run in runs}) == 2000
    bad = {run["trace_id"] for run in runs if run["kind"] in KEPT}
    assert len(bad) == 500

    share = set(wait_until_stored(jaeger, collector, "mixed", bad)) - bad
    # 150 are expected. The bounds are six standard deviations out.
    assert 80 <= len(share) <= 220
    wait_until_stored(jaeger, collector, "mixed", share)


def test_a_trace_in_which_a_gate_acted_is_kept_though_nothing_was_violated(jaeger, collector):
    traces = run_gates(collector, "gates", *["undecided", "undecided-waived", "undecided-approved"] * 3)
    wait_until_stored(jaeger, collector, "gates", [trace_id for ids in traces.values() for trace_id in ids])


def test_a_stuck_run_is_let_through_while_it_hangs(jaeger, collector):
    # Its own sampler keeps no share of healthy traces, so this one cannot get through by chance.
    overlays = collector.directory / "none-by-chance", "jaeger.yaml", "sampling.yaml"
    with new_collector(*overlays, JAEGER_ENDPOINT=jaeger.address("otlp"), SAMPLING_PERCENT="0") as strict:
        environment = app_environment(strict, "hanging", OTEL_AGENTS_STUCK_AFTER="2")
        with started("-m", "tests.on_call.hanging_app", 300, **environment) as app:
            try:
                eventually(lambda: listed("--outcome", "stuck", "--from", jaeger.url), 120)
            finally:
                app.kill()


def test_a_violation_two_minutes_into_a_run_keeps_its_first_spans(jaeger, collector, slow_runs):
    trace_ids = [future.result()[0]["trace_id"] for future in slow_runs]
    for spans in wait_until_stored(jaeger, collector, "slow", trace_ids).values():
        started = {span["operationName"]: span["startTime"] / 1e6 for span in spans}
        assert started["invariant within_budget"] - started["node plan"] > 120
