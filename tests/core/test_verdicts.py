"""Never a false violation, and never a false pass."""

import numpy
import pytest
from langgraph.graph import END, START
from langgraph.types import Send
from opentelemetry.sdk.trace import SpanLimits, SynchronousMultiSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

import otel_agents
from otel_agents import InvariantSpanProcessor, InvariantViolation, Violation, invariant
from otel_agents.invariants import must_run, precedes
from tests.support.graphs import builder, chain, logs, raises, writes
from tests.support.tracing import Traced, attributes

GRAPH = chain(name="g", a=writes(n=1), b=writes(n=2))


def asserting(run):
    assert run.state["n"] == 0, "n moved"


@pytest.mark.parametrize(
    ("check", "verdict", "message"),
    [
        (lambda run: True, "held", ""),
        (lambda run: False, "violated", "returned False"),
        (lambda run: Violation("too much", nodes=["b"]), "violated", "too much"),
        (asserting, "violated", "n moved"),
        (lambda run: None, "error", "returned None"),
        (lambda run: 1, "error", "returned a int"),
        (lambda run: [], "error", "returned a list"),
        (lambda run: numpy.True_, "error", "numpy"),
        (lambda run: run.state["missing"], "error", "KeyError"),
        (lambda run: run.ran("bb"), "error", "did you mean 'b'"),
        (lambda run: "bb" in run.trajectory, "error", "did you mean 'b'"),
        (lambda run: not run.merges("lgo"), "error", "did you mean 'log'"),
        (raises(SystemExit(3)), "error", "SystemExit"),
    ],
)
def test_what_a_rule_returns_decides_its_verdict(traced, check, verdict, message):
    rule = invariant(check, name="rule")
    traced.instrument(rule)
    assert GRAPH.invoke({})["n"] == 2
    assert traced.verdicts() == traced.judge_stored(rule) == [("rule", verdict)]
    assert message in traced.stored().verdicts[0].message
    assert attributes(traced.top)["violated"] is (verdict == "violated")
    assert len(traced.of_kind("invariant")) == (verdict != "held")


def test_a_violation_tags_the_trace_and_leaves_the_runs_status_alone(traced):
    traced.instrument(
        invariant(lambda run: Violation(f"n is {run.state['n']}", nodes="a"), name="small", after="a", severity="page")
    )
    GRAPH.invoke({})
    span = traced.one("invariant small")
    assert attributes(span) == {
        "gen_ai.workflow.name": "g",
        "kind": "invariant",
        "invariant.name": "small",
        "invariant.verdict": "violated",
        "invariant.severity": "page",
        "invariant.message": "n is 1",
        "invariant.nodes": ("a",),
        "invariant.reads": '[{"key":"n","step":1,"value":1}]',
        "invariant.enforced": False,
        "step": 1,
    }
    assert (span.status.status_code, span.parent.span_id) == (StatusCode.ERROR, traced.top.context.span_id)
    assert (attributes(traced.top)["violations"], traced.top.status.status_code) == (("small",), StatusCode.UNSET)


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({}, [(2, [], 2)]),
        ({"after": "a"}, [(1, ["b"], 1)]),
        ({"before": "b"}, [(1, ["b"], 1)]),
        ({"before": ["a", "b"]}, [(0, ["a"], 0), (1, ["b"], 1)]),
        ({"every_step": True}, [(1, ["b"], 1), (2, [], 2)]),
    ],
)
def test_each_moment_shows_the_run_as_it_stood(traced, options, seen):
    views = []
    rule = invariant(
        lambda run: not views.append((run.state["n"], [t.node for t in run.pending], len(run.steps))), **options
    )
    traced.instrument(rule)
    GRAPH.invoke({"n": 0})
    traced.judge_stored(rule)
    assert views == seen * 2


def test_a_rule_whose_moment_never_came_has_no_verdict_and_is_reported(traced, caplog):
    made = builder([(START, "a")], a=writes(), b=writes()).add_conditional_edges("a", lambda state: END, ["b", END])
    traced.instrument(invariant(lambda run: False, name="idle", before="b"), must_run("elsewhere"), must_run("a"))
    made.compile().invoke({})
    assert traced.verdicts() == [("must_run_a", "held")]
    otel_agents.uninstrument()
    assert "never applied to a run, so they checked nothing: idle, must_run_elsewhere." in caplog.text


def test_a_failed_run_has_not_reached_its_end(traced):
    traced.instrument(must_run("b"))
    with pytest.raises(ValueError):
        chain(a=raises(ValueError()), b=writes()).invoke({})
    assert traced.verdicts() == []


def test_a_misspelt_name_is_an_error_that_suggests_the_nearest(traced):
    rules = precedes("fetch", "aply", name="order"), invariant(bool, name="late", graph="g", before="aply")
    traced.instrument(*rules)
    chain(name="g", fetch=writes(), apply=writes()).invoke({})
    assert dict(traced.verdicts()) == dict(traced.judge_stored(*rules)) == {"order": "error", "late": "error"}
    assert all("did you mean 'apply'" in verdict.message for verdict in traced.stored().verdicts)


def test_scope(traced):
    inner, twin = chain(inner=writes()), chain(inner=writes())
    outer = chain(name="outer", team=inner, again=twin)
    seen = []

    def rule(label, **options):
        return invariant(lambda run: not seen.append((label, run.graph, run.trajectory[0])), **options)

    traced.instrument(
        rule("any"), rule("node", after="inner"), rule("name", graph="outer"), rule("object", graph=inner)
    )
    outer.with_config(tags=["a copy"]).invoke({})
    assert seen == [
        ("node", "LangGraph", ("inner",)),
        ("object", "LangGraph", ("inner",)),
        ("node", "LangGraph", ("inner",)),
        ("any", "outer", ("team",)),
        ("name", "outer", ("team",)),
    ]


def test_a_violation_in_a_subgraph_tags_the_top_level_run(traced):
    traced.instrument(invariant(lambda run: False, name="deep", after="inner"))
    chain(name="outer", team=chain(name="team", inner=writes())).invoke({})
    assert [attributes(span)["violations"] for span in traced.of_kind("run")] == [("deep",), ("deep",)]
    assert traced.count("invariant.violations") == 1


def test_names_can_be_looked_up_in_the_trajectory_and_in_what_is_pending(traced):
    views = []

    @invariant(before="work")
    def look(run):
        views.append(
            (
                "split" in run.trajectory,
                "work" in run.trajectory,
                "work" in run.pending,
                [tuple(t) for t in run.pending],
            )
        )
        return True

    made = builder([(START, "split")], split=writes(), work=logs("w"))
    traced.instrument(look)
    made.add_conditional_edges("split", lambda state: [Send("work", 1), Send("work", (2,))]).compile().invoke({})
    traced.judge_stored(look)
    assert views == [(True, False, True, [("work", 1), ("work", (2,))])] * 2


def test_earlier_states_survive_later_edits_in_place(traced):
    def edit(state):
        state["value"]["items"].append(2)
        return {"value": state["value"]}

    rule = invariant(
        lambda run: (
            [run.state_before("edit")["value"], run.state_after("edit")["value"]] == [{"items": [1]}, {"items": [1, 2]}]
        )
    )
    traced.instrument(rule)
    chain(edit=edit, again=edit).invoke({"value": {"items": [1]}})
    assert traced.verdicts() == traced.judge_stored(rule) == [("<lambda>", "held")]


def test_a_rule_cannot_change_the_apps_state(traced):
    traced.instrument(invariant(lambda run: not run.state["value"].clear(), every_step=True))
    assert GRAPH.invoke({"value": [1, 2]})["value"] == [1, 2]


def test_a_graph_that_a_rule_runs_does_not_set_off_the_rules(traced):
    traced.instrument(invariant(lambda run: GRAPH.invoke({})["n"] == 2, name="judge"))
    chain(call=lambda state: GRAPH.invoke({})).invoke({})
    assert (traced.verdicts(), len(traced.of_kind("run"))) == ([("judge", "held")], 2)


def test_gates_and_counts_do_not_depend_on_the_sampler(caplog):
    traced = Traced(sampler=ALWAYS_OFF)
    traced.provider.add_span_processor(InvariantSpanProcessor([invariant(lambda run: False, name="own", after="a")]))
    traced.instrument(invariant(lambda run: run.state["n"] == 0, name="gate", before="b", enforce=True))
    with pytest.raises(InvariantViolation):
        GRAPH.invoke({})
    assert traced.spans == []
    assert traced.count("invariant.violations") == 2
    assert "invariant gate was violated in g (not sampled)" in caplog.text


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_processor_tags_the_trace_wherever_it_stands(traced, wrapped):
    processor = InvariantSpanProcessor(invariants=[must_run("a"), invariant(lambda run: False, name="own")])
    group = SynchronousMultiSpanProcessor()
    group.add_span_processor(processor)
    traced.provider.add_span_processor(group if wrapped else processor)
    GRAPH.invoke({})
    assert attributes(traced.top)["violations"] == ("own",)
    assert traced.count("invariant.evaluations") == 2


def test_any_missing_span_makes_a_stored_verdict_unknown(traced):
    chain(a=writes(n=1), team=chain(inner=logs("x")), b=writes(n=2)).invoke({})
    rules = (
        must_run("a", name="r"),
        invariant(lambda run: run.state["n"] == 2, name="r"),
        invariant(bool, name="r", after="b"),
    )
    assert {traced.judge_stored(rule)[0] for rule in rules} == {("r", "held")}
    for lost in traced.spans[:-1]:
        spans = [span for span in traced.spans if span is not lost]
        (run,) = [run for run in traced.stored_runs(spans) if run.id == traced.stored().id]
        assert not run.complete
        assert {verdict for rule in rules for _, verdict in traced.judge_stored(rule, spans=spans)} <= {"unknown"}


def test_a_patch_that_the_sdk_truncated_makes_a_stored_verdict_unknown():
    traced = Traced(span_limits=SpanLimits(max_attribute_length=200)).instrument()
    chain(a=writes(value="x" * 500, n=1)).invoke({"n": 0})
    assert traced.judge_stored(invariant(lambda run: run.state["n"] == 0, name="r")) == [("r", "unknown")]


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda: invariant(after="a", enforce=True), "enforce=True needs before="),
        (lambda: must_run("a", enforce=True), "enforce=True needs before="),
        (lambda: invariant(befor="a"), "unknown option 'befor'"),
        (lambda: invariant("name"), "must be a function"),
        (lambda: must_run(len), "expected a node's name"),
        (lambda: invariant(GRAPH.ainvoke), "is async"),
    ],
)
def test_a_bad_declaration_fails_where_it_is_written(declare, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        declare()


LONG = "x" * 400 + " approved"


@pytest.mark.parametrize(
    ("say", "read"),
    [
        (lambda: otel_agents.decision(LONG), lambda run: run.decisions[0].reason),
        (lambda: otel_agents.decision("why", choice=LONG), lambda run: run.decisions[0].choice),
        (lambda: otel_agents.decision("why", rejected=[LONG]), lambda run: run.decisions[0].rejected[0]),
        (lambda: otel_agents.source(LONG, "text"), lambda run: run.sources[0].id),
        (lambda: otel_agents.source("id", "text", rejected=LONG), lambda run: run.sources[0].rejected),
    ],
)
@pytest.mark.parametrize(("limit", "stored"), [(256, "unknown"), (1000, "held")])
def test_a_text_that_the_apps_length_limit_cut_is_not_judged(say, read, limit, stored):
    rule = invariant(lambda run: "approved" in read(run), name="r")
    traced = Traced(span_limits=SpanLimits(max_attribute_length=limit)).instrument(rule)
    chain(a=lambda state: say()).invoke({})
    assert (traced.verdicts(), traced.judge_stored(rule)) == ([("r", "held")], [("r", stored)])
