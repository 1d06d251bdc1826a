"""The built-in rules keep what they have worked out. At each moment they agree with rules that read the whole run."""

import pytest

import otel_agents
from otel_agents.invariants import at_most, called, min_confidence, must_run, never_runs, precedes
from tests.growth import apps
from tests.support.internals import judge, worker_switches

PAY, VERIFY = called("pay"), called("verify")


def visits(run, name):
    return [node for step in run.steps for node in step.nodes if node.name == name]


def calls(run, name):
    return [call for call in run.tool_calls if call.name == name]


def starting(run, name, moment):
    return sum(task.node == name for task in run.pending) if "before" in moment else 0


def a_precedes_b(run, moment):
    def is_before(first, second):
        both_called = first.task.kind == second.task.kind == "call"
        return first.end_time <= second.start_time and (first.step < second.step or both_called)

    done = [visit for visit in visits(run, "a") if visit.completed]
    if starting(run, "b", moment) and not done:
        return False
    return all(any(is_before(first, second) for first in done) for second in visits(run, "b"))


def doubts_are_escalated(run, moment):
    escalations = [visit for visit in visits(run, "c") if visit.completed]
    last = max(escalations, key=lambda visit: (visit.step, visit.start_time), default=None)
    nodes = [node for step in run.steps for node in step.nodes if node.name != "c"]
    doubts = [each for node in nodes if not last or node.step >= last.step for each in node.decisions]
    until = last.start_time if last and last.task.kind == "call" else 0
    return not any(each.confidence < 0.5 and each.time > until for each in doubts)


PAIRS = {
    "at_most": (lambda **o: at_most("b", 2, **o), lambda run, m: len(visits(run, "b")) + starting(run, "b", m) <= 2),
    "at_most calls": (lambda **o: at_most(PAY, 2, **o), lambda run, m: len(calls(run, "pay")) <= 2),
    "never_runs": (
        lambda **o: never_runs("c", PAY, **o),
        lambda run, m: not (visits(run, "c") or starting(run, "c", m) or calls(run, "pay")),
    ),
    "must_run": (
        lambda **o: must_run("a", VERIFY, **o),
        lambda run, m: (
            any(v.completed for v in visits(run, "a")) and any(c.outcome == "ok" for c in calls(run, "verify"))
        ),
    ),
    "precedes": (lambda **o: precedes("a", "b", **o), a_precedes_b),
    "min_confidence": (lambda **o: min_confidence(0.5, "c", **o), doubts_are_escalated),
}
MOMENTS = ({"every_step": True}, {"before": "b"}, {"after": "a"})


def compared(skipped, found):
    """Rules that note in `found` what each of a pair says. They are called directly, so both see one moment."""

    def rule(name, moment):
        make, plain = PAIRS[name]
        built_in = make(**moment)

        def compare(run):
            found.append((name, bool(built_in(run)), plain(run, moment)))
            return True

        return otel_agents.invariant(compare, **moment)

    return [rule(name, moment) for name in PAIRS if name not in skipped for moment in MOMENTS]


@pytest.mark.parametrize(
    ("play", "skipped"),
    # The plain rule on decisions does not look into subgraphs.
    [(apps.play_loop, ["min_confidence"]), (apps.play_tasks, []), (apps.play_pipeline, [])],
)
def test_built_in_rules_agree_with_a_reading_from_scratch(play, skipped):
    found = []
    for seed in range(230, 236):
        otel_agents.instrument(invariants=(rules := compared(skipped, found)))
        play(seed)
    live = len(found)
    errors = [verdict for run in otel_agents.load_runs() for verdict in judge(run, rules) if verdict.verdict == "error"]
    assert not errors
    assert [each for each in found if each[1] != each[2]] == []
    assert 0 < live < len(found)
    assert {each[:2] for each in found} == {(name, said) for name in PAIRS.keys() - skipped for said in (True, False)}


@pytest.mark.parametrize("seed", range(3))
def test_each_earlier_state_reads_as_it_did_when_it_was_the_latest(seed):
    seen, changed = {}, []

    @otel_agents.invariant(every_step=True)
    def remembers(run):
        seen.setdefault(run.steps[-1].number, dict(run.state))
        changed.extend(step.number for step in run.steps if step.committed and dict(step.state) != seen[step.number])
        return True

    otel_agents.instrument(invariants=[remembers])
    workers = worker_switches(2)
    apps.play_loop(seed, lambda dice: workers[dice.random() < 0.2](), steps=20)
    runs = otel_agents.load_runs()
    stored = [verdict.verdict for run in runs for verdict in judge(run, [remembers])]
    assert len(runs) > 3
    assert (changed, set(stored), {v.verdict for run in runs for v in run.verdicts}) == ([], {"held"}, {"held"})
