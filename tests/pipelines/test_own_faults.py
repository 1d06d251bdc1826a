"""A fault is injected into the private code that copies a pipeline's state, since no input can cause one."""

import pytest

from otel_agents import decision, pipeline, traceable
from otel_agents._adapters.plain.snapshots import Snapshotter


@traceable
def add(state):
    decision("it was too low", choice="add", confidence=0.8)
    return {**state, "n": state["n"] + 1}


@pytest.mark.parametrize("failing_call", range(5))
def test_our_failure_never_reaches_the_app(traced, monkeypatch, failing_call):
    traced.instrument(strict=False)
    calls, original = iter(range(99)), Snapshotter.snapshot
    monkeypatch.setattr(
        Snapshotter, "snapshot", lambda *args: original(*args) if next(calls) != failing_call else 1 / 0
    )
    with pipeline("p"):
        assert add(add({"n": 1})) == {"n": 3}
    assert not traced.stored().complete
