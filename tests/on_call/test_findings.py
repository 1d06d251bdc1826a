"""A cause is planted among noise, and must come first. Where there is none, none may be claimed."""

import contextlib
import itertools
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command, interrupt

import otel_agents
from tests.gates.support import NESTED, Clerk, prebuilt, refunds, small
from tests.on_call.support import INTERNALS, Hang, listed, on, says
from tests.reading.support import recording
from tests.reading.tempo import Tempo
from tests.reading.test_samples import SAMPLES
from tests.support.commands import cli, refused
from tests.support.graphs import builder, chain, parallel, raises, writes
from tests.support.otlp import spans_of, with_spans
from tests.support.waiting import eventually

RUNS = 60
CAUSES = {
    "write": 'price wrote value.currency = "JPY"',
    "number": "price wrote value.total of at least",
    "decision": "route chose air",
    "tool": "check called the tool legacy_stock",
    "lack": "check did not call the tool legacy_stock",
    "argument": 'check called stock with depot = "north"',
    "model": "draft used the model cheap-2",
    "version": "the version was 2.0",
    "tag": "it had the tag canary",
}


def findings(*options):
    return cli("findings", "--json", *options).json


@tool
def stock(depot: str) -> int:
    """How many are left."""
    return 7


@tool
def legacy_stock() -> int:
    """How many are left."""
    return 7


def play_orders(cause, seed=0, runs=RUNS):
    """Each trait is on in a third of the runs. The rule is broken where `cause` is on, or at random if it is none."""
    chance, on_now = random.Random(seed), {}

    def price(state):
        total = chance.randrange(900, 999) if on_now["number"] else chance.randrange(100, 800)
        return {"value": {"currency": "JPY" if on_now["write"] else chance.choice(["EUR", "USD"]), "total": total}}

    def route(state):
        otel_agents.decision("it fits", choice="air" if on_now["decision"] else chance.choice(["rail", "road"]))

    def check(state):
        stock.invoke({"depot": "north" if on_now["argument"] else chance.choice(["south", "west"])})
        if (not on_now["lack"]) if cause == "lack" else on_now["tool"]:
            legacy_stock.invoke({})

    def draft(state):
        Clerk(model_name="cheap-2" if on_now["model"] else "house-1").invoke("Write to them.")

    graph = chain(name="order", price=price, route=route, check=check, draft=draft)
    rule = otel_agents.invariant(lambda run: not on_now[cause], name="adds_up")
    plan = [{name: chance.random() < 1 / 3 for name in (*CAUSES, None)} for _ in range(runs)]
    for is_new in (False, True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"service.version={2.0 if is_new else 1.0}")
            with recording(invariants=[rule]):
                for traits in (each for each in plan if each["version"] == is_new):
                    on_now.update(traits)
                    graph.invoke({"n": chance.randrange(1000)}, {"tags": ["canary"] * traits["tag"]})
    return sum(traits[cause] for traits in plan)


@pytest.mark.parametrize("cause", CAUSES)
def test_a_planted_cause_comes_first_and_alone(cause):
    count = play_orders(cause)
    (found,) = findings()
    assert (found["kind"], found["name"], found["count"]) == ("violation", "adds_up", count)
    (first,) = found["contrast"]
    assert first["text"].startswith(CAUSES[cause]) and (first["share"], first["sound_share"]) == (1, 0)
    bad = listed("--invariant", "adds_up", "--limit", RUNS)
    assert [found[name] for name in ("example", "last_seen", "first_seen")] == [
        *(bad[0]["run_id"], bad[0]["start_time"], bad[-1]["start_time"])
    ]
    assert f"→ {CAUSES[cause]}" in cli("findings").out


@pytest.mark.parametrize("seed", range(4))
def test_where_nothing_differs_nothing_is_claimed(seed):
    play_orders(None, seed)
    assert [found["contrast"] for found in findings()] == [[]]
    assert "Nothing that was recorded sets them apart" in cli("findings").out


def test_filters_keep_the_sound_runs_to_compare_with_and_every_source_agrees():
    play_orders("decision", runs=40)
    (whole,) = findings()
    assert findings("--invariant", "adds_up") == findings("--graph", "order", "--since", "1h") == [whole]
    assert findings("--graph", "other") == findings("--until", "1h") == []
    assert findings("--limit", 20)[0]["count"] < whole["count"]
    documents = cli("export", "-o", "all.jsonl") and [
        cli("export", run["run_id"]).json for run in listed("--limit", 40)
    ]
    assert findings("--from", "all.jsonl") == [whole]
    tempo = Tempo(with_spans(documents[0], [span for each in documents for span in spans_of(each)]))
    tempo.cutoff = 0
    with contextlib.closing(tempo):
        assert findings("--from", tempo.url) == [whole]
    assert "--since" in refused("findings", "--since", "soon")


@pytest.mark.parametrize("shape", [prebuilt, *NESTED])
def test_in_a_team_of_agents_the_cause_comes_before_what_the_rule_read(shape):
    @tool
    def look() -> dict:
        """Look the order up."""
        return {"unit": "cents" if in_cents else "dollars"}

    @tool
    def refund(amount: int) -> str:
        """Pay money back."""
        return "paid"

    apps = [shape([look, refund], [["look"], refunds(amount)]) for amount in (20, 2000)]
    with recording(invariants=[small(on_violation="deny")]):
        for number in range(20):
            in_cents = number % 2
            apps[in_cents].invoke(says("Refund it"), on(f"t{number}"))
    (found,) = findings()
    assert (found["name"], found["count"]) == ("small", 10)
    assert found["contrast"][0]["text"] == 'the tool look gave clerk unit = "cents"'


def test_errors_are_grouped_by_type_and_place_and_hazards_by_kind_and_key():
    class Refused(Exception):
        pass

    def fails(state):
        if state["value"] == "bank":
            raise TimeoutError(f"after {state['n']} s")

    made = builder(
        [(START, "vendor"), ("vendor", "bank")], bank=fails, vendor=lambda s: fails({**s, "value": s["other"]})
    )
    with recording():
        for number, given in enumerate([("bank", "")] * 3 + [("", "bank")] * 2 + [("", "")]):
            with contextlib.suppress(TimeoutError):
                made.compile(name="order").invoke({"n": number, "value": given[0], "other": given[1]})
        parallel(name="merge", a=writes(metrics={"k": 1}), b=writes(metrics={"k": 2})).invoke({})
        with contextlib.suppress(Refused):
            chain(name="outer", team=chain(name="inner", ask=raises(Refused("no")))).invoke({})
    assert [(each["kind"], each["name"], each["place"], each["count"]) for each in findings()] == [
        ("error", "TimeoutError", "bank", 3),
        ("error", "TimeoutError", "vendor", 2),
        ("error", "Refused", "team › inner › ask", 1),
        ("hazard", "lost_update", "metrics", 1),
    ]
    text = cli("findings").out
    assert "Cannot tell what sets them apart from 3 runs" in text and "there is no sound run" in text
    assert not INTERNALS.search(text)


def first_of(graph, runs=RUNS, config=dict):
    """Runs it, resuming any pause. Gives what sets the runs of its one finding apart."""
    for number in range(runs):
        options = {**on(f"t{number}"), **config()}
        with contextlib.suppress(LookupError):
            if "__interrupt__" in (graph.invoke({}, options) or ()):
                graph.invoke(Command(resume="yes"), options)
    assert otel_agents.flush()
    (found,) = findings()
    return [each["text"] for each in found["contrast"]]


def fails_if(condition):
    return lambda state: {}["k"] if condition(state) else None


@pytest.mark.parametrize("has_cause", [True, False])
def test_a_fault_on_a_rare_branch_is_compared_with_the_runs_that_took_it(has_cause):
    chance, tags = random.Random(1), []

    def config():
        tags[:] = ["canary"] * (chance.random() < 0.3)
        return {"tags": tags[:]}

    made = builder([], refunds=fails_if(lambda _: tags if has_cause else chance.random() < 0.3), faq=writes(n=1))
    made.add_conditional_edges(START, lambda _: "refunds" if chance.random() < 0.3 else "faq")
    with recording():
        assert first_of(made.compile(), 160, config) == ["it had the tag canary"] * has_cause


@pytest.mark.parametrize("has_cause", [True, False])
def test_a_fault_after_a_pause_has_its_cause_before_it(has_cause):
    chance = random.Random(2)
    graph = chain(
        checkpointer=InMemorySaver(),
        quote=lambda _: {"value": chance.choice(["air", "sea", "rail"])},
        approve=lambda _: {"other": interrupt("ok?")},
        pay=fails_if(lambda state: state["value"] == "air" if has_cause else chance.random() < 0.3),
    )
    with recording():
        assert first_of(graph, 40) == ['quote wrote value = "air"'] * has_cause


@pytest.mark.parametrize(
    ("bad", "text"), [({"value": []}, "find wrote value = (empty)"), ({}, "find did not write value")]
)
def test_what_is_empty_or_missing_before_an_error(bad, text):
    turns = itertools.cycle([bad, *({"value": ["x" * length]} for length in (5, 500))])
    graph = chain(find=lambda _: next(turns), use=lambda state: {"other": state["value"][0]}, log=writes(n=1))
    with recording():
        assert first_of(graph, 40) == [text]


def test_what_follows_a_violation_is_no_cause():
    flags = itertools.cycle([True, False])
    rule = otel_agents.invariant(lambda run: run.state["value"], name="is_ok", before="ship")
    graph = chain(quote=lambda _: {"value": next(flags)}, ship=lambda state: {"other": state["value"]})
    with recording(invariants=[rule]):
        assert first_of(graph, 30) == ["quote wrote value = false"]


def test_what_the_hung_runs_wrote():
    hang, regions = Hang(), itertools.cycle(["eu", "us"])
    graph = chain(
        pick=lambda _: {"value": next(regions)}, ask=lambda state: (state["value"] == "eu" and hang.wait()) or None
    )
    with recording(stuck_after=0.001), ThreadPoolExecutor(24) as pool, contextlib.closing(hang):
        for _ in range(24):
            pool.submit(graph.invoke, {})

        def seen():
            assert otel_agents.flush()
            return [(each["name"], each["count"], [it["text"] for it in each["contrast"]]) for each in findings()]

        eventually(lambda: seen() == [("stuck", 12, ['pick wrote value = "eu"'])])


def test_a_gate_that_raises_is_one_finding():
    rule = otel_agents.invariant(lambda run: False, name="never", before="pay", enforce=True)
    with recording(invariants=[rule]), pytest.raises(otel_agents.InvariantViolation):
        chain(pay=writes(n=1)).invoke({})
    assert [(each["kind"], each["name"]) for each in findings()] == [("violation", "never")]


def test_a_redacted_value_that_equals_part_of_a_name_splits_no_finding():
    graph = chain(billing_agent=raises(KeyError("k")))
    with recording(redact=["value"]):
        for value in ("billing", "error", "shipping"):
            with contextlib.suppress(KeyError):
                graph.invoke({"value": value})
    assert [(each["kind"], each["place"], each["count"]) for each in findings()] == [("error", "billing_agent", 3)]


def test_runs_that_an_earlier_release_stored():
    found = findings("--from", shutil.copy(SAMPLES / "store-1.db", "old.db"))
    assert [(each["kind"], each["name"], each["count"]) for each in found] == [
        ("hazard", "lost_update", 1),
        ("violation", "no_overcommit", 1),
    ]


def test_sound_runs_give_no_finding():
    with recording():
        chain(a=writes(n=1)).invoke({})
    assert findings() == [] and "0 findings in 1 run." in cli("findings").out
