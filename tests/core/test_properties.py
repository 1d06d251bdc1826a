"""On random graphs and states: the diffs are the checkpointer's states, and stored verdicts are the live ones."""

import copy
import json
import operator
from typing import Annotated, Any, TypedDict

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

import otel_agents
from otel_agents.invariants import at_most, conserved, merged, must_run, never_runs, no_hazards, precedes
from tests.support.graphs import chain, thread
from tests.support.internals import judge
from tests.support.tracing import Traced

NODES = ["n0", "n1", "n2", "n3", "n4"]
names = st.sampled_from(["a", "b", "a/b", "~", "", "中", "0"])
scalars = st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([1.0, 0.5, "", "x", "😀"])
plain = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(names, inner, max_size=3), max_leaves=8
)
hashable = scalars | st.decimals(-9, 9, places=1) | st.dates() | st.tuples(scalars)
rich = st.recursive(
    hashable | st.binary(max_size=4) | st.just("long " * 40) | st.frozensets(st.integers(0, 3)),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.tuples(inner, inner)
        | st.dictionaries(names | hashable | st.just("password") | st.just("$type"), inner, max_size=3)
    ),
    max_leaves=8,
)


def window(old, new):
    return (old + new)[-3:]


Schema = TypedDict(
    "Schema",
    {
        **dict.fromkeys(NODES, Any),
        "log": Annotated[list, operator.add],
        "recent": Annotated[list, window],
        "table": Annotated[dict, operator.or_],
    },
    total=False,
)


@st.composite
def graphs(draw, values):
    """A random DAG whose nodes write their own key and the shared ones, with a Send fan-out at its end."""
    made = StateGraph(Schema)
    shared = {
        "log": st.lists(values, max_size=2),
        "recent": st.lists(values, max_size=2),
        "table": st.dictionaries(names, values, max_size=2),
    }
    for index, name in enumerate(NODES):
        update = draw(st.fixed_dictionaries({}, optional={name: values, **shared}))
        made.add_node(name, lambda state, update=update: copy.deepcopy(update))
        for source in draw(st.sets(st.sampled_from([START, *NODES[:index]]), min_size=1, max_size=2)):
            made.add_edge(source, name)
    jobs = draw(st.lists(values, max_size=3))
    made.add_node("work", lambda job: {"log": [job["job"]]})
    made.add_conditional_edges(NODES[-1], lambda state: [Send("work", {"job": job}) for job in jobs])
    return made, draw(st.fixed_dictionaries({}, optional={"n0": values, **shared}))


def exactly(value):
    """Unlike ==, this tells 1 from True and 1.0."""
    return json.dumps(value, sort_keys=True)


@settings(max_examples=60)
@given(graphs(plain))
def test_patches_rebuild_each_step_as_the_checkpointer_has_it(case):
    traced, config = Traced().instrument(), thread()
    graph = case[0].compile(InMemorySaver())
    for _turn in range(2):
        graph.invoke(copy.deepcopy(case[1]), config)
        rebuilt = traced.rebuilt_states()
        for snapshot in graph.get_state_history(config):
            if steps := [step for step in rebuilt if step <= snapshot.metadata["step"]]:
                assert exactly(rebuilt[max(steps)]) == exactly(snapshot.values)


def containers(value):
    if isinstance(value, list | dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from containers(child)


def edit_in_place(root, choice, value):
    found = list(containers(root))
    target, action = found[choice % len(found)], choice // 7 % 4
    slots = list(target) if isinstance(target, dict) else range(len(target))
    if not target or action == 0:
        target.update({f"k{choice}": value}) if isinstance(target, dict) else target.insert(choice % 3, value)
    elif action == 1:
        del target[slots[choice % len(slots)]]
    elif action == 2:
        target[slots[choice % len(slots)]] = value
    else:
        target.update({slots[0]: target.pop(slots[0])}) if isinstance(target, dict) else target.reverse()


@settings(max_examples=150)
@given(rich, st.lists(st.tuples(st.integers(0, 200), rich, st.booleans()), min_size=1, max_size=6))
def test_edits_in_place_are_followed_exactly(start, edits):
    truth, live = [], []

    def editor(choice, value, replace):
        def node(state):
            root = list(state["value"]) if replace else state["value"]
            edit_in_place(root, choice, copy.deepcopy(value))
            truth.append(repr(root))
            return {"value": root} if replace else None

        return node

    def history(run):
        return [step.state["value"] for step in run.steps]

    traced = Traced().instrument(
        otel_agents.invariant(lambda run: not live.extend(map(repr, history(run)))), max_string_length=16_384
    )
    chain(**{f"e{index}": editor(*edit) for index, edit in enumerate(edits)}).invoke({"value": [copy.deepcopy(start)]})
    assert live == truth
    assert traced.rebuilt_state()
    stored = otel_agents.invariant(lambda run: list(map(repr, history(run))) == truth, name="r")
    is_withheld = b'"redacted"' in traced.otlp()
    assert traced.judge_stored(stored) in ([("r", "held")], [("r", "unknown" if is_withheld else "held")])


def rules_about(first, second, value):
    custom = [
        lambda run: run.state.get(first) == value,
        lambda run: run.state.get(first) is None,
        lambda run: value in run.state["log"],
        lambda run: len(repr(run.state["table"])) % 2 == 0,
        lambda run: any(isinstance(item, tuple | str) for item in run.state["recent"]),
        lambda run: len(repr([task.input for task in run.pending if task.node == "work"])) % 2 == 0,
        lambda run: len(repr([merge.writes for merge in run.merges("log")])) % 2 == 0,
        lambda run: run.state_before(second)["log"] == run.state["log"],
        lambda run: len(repr(run.input)) % 2 == 0,
        lambda run: len(repr([node.writes for node in run.steps[-1].nodes])) % 2 == 0,
    ]
    moments = [{}, {"every_step": True}, {"before": second}, {"after": first}]
    return [
        *(
            otel_agents.invariant(check, name=f"c{i}{j}", **moment)
            for i, check in enumerate(custom)
            for j, moment in enumerate(moments)
        ),
        precedes(first, second),
        precedes(merged("table"), second),
        must_run("work"),
        never_runs("work"),
        at_most(second, 1),
        conserved(lambda state: len(state["recent"]), since=first),
        no_hazards(),
    ]


@settings(max_examples=40)
@given(
    graphs(rich),
    st.permutations(NODES),
    rich,
    st.sampled_from([{}, {"capture": "shape"}, {"redact": ["table.a", "log.*.b"]}]),
)
def test_a_rule_gives_the_same_verdict_on_the_stored_trace_or_unknown(case, order, value, options):
    otel_agents.uninstrument()
    rules, runs = rules_about(order[0], order[1], value), []
    traced = Traced().instrument(
        *rules, otel_agents.invariant(lambda run: not runs.append(run)), max_string_length=64, **options
    )
    case[0].compile().invoke(copy.deepcopy(case[1]))
    live, stored = runs[0].verdicts[:-1], judge(traced.stored(), rules)
    assert [(v.invariant, v.step) for v in stored] == [(v.invariant, v.step) for v in live]
    assert all(again.verdict in (first.verdict, "unknown") for first, again in zip(live, stored, strict=True))
    if not options and not any(marker in traced.otlp() for marker in (b'"cut"', b'"redacted"')):
        assert [v.verdict for v in stored] == [v.verdict for v in live]
