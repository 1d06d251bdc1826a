"""Properties of two private algorithms: the differences between two values, and the drift between two trajectories."""

from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agents._values.compare import differences
from otel_agents._values.diff import same
from otel_agents.testing._replay.drift import measure

JSON = st.recursive(
    st.sampled_from([None, True, 1, 1.0, "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("k"), inner),
)


@settings(max_examples=150)
@given(JSON, JSON)
def test_no_difference_is_found_exactly_when_there_is_none(old, new):
    assert (not list(differences(old, new))) == same(old, new)
    assert len(list(differences(old, new))) == len(list(differences(new, old)))


STEPS = st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=4), max_size=6)


@given(STEPS, STEPS)
def test_drift_compares_steps_as_sets(old, new):
    drift = measure(old, new)
    assert drift.flagged == (list(map(set, old)) != list(map(set, new)))
    assert 0 <= drift.distance <= 1
    assert drift == measure([step[::-1] * 2 for step in old], new)
