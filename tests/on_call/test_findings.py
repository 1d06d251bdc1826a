"""A cause is planted among noise, and must come first. Where there is none, none may be claimed."""

import contextlib
import random
import shutil

import pytest
from langchain_core.tools import tool
from langgraph.graph import START

import otel_agents
from tests.gates.support import NESTED, Clerk, prebuilt, refunds, small
from tests.on_call.support import INTERNALS, listed, on, says
from tests.reading.support import recording
from tests.reading.tempo import Tempo
from tests.reading.test_samples import SAMPLES
from tests.support.commands import cli, refused
from tests.support.graphs import builder, chain, parallel, raises, writes
from tests.support.otlp import spans_of, with_spans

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


def test_a_gate_that_raises_is_one_finding():
    rule = otel_agents.invariant(lambda run: False, name="never", before="pay", enforce=True)
    with recording(invariants=[rule]), pytest.raises(otel_agents.InvariantViolation):
        chain(pay=writes(n=1)).invoke({})
    assert [(each["kind"], each["name"]) for each in findings()] == [("violation", "never")]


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
