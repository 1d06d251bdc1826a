"""A gate gives the same verdict whichever process resumes the thread, from what is kept with the checkpoints."""

import asyncio
import base64
import contextlib
import json
import sqlite3
from pathlib import Path
from typing import Annotated, TypedDict

import anyio
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START
from langgraph.types import Command, interrupt

import otel_agents
from otel_agents import InvariantViolation, invariant
from otel_agents.invariants import (
    at_most,
    called,
    consistent_view,
    grounded,
    min_confidence,
    must_run,
    never_runs,
    no_hazards,
    precedes,
    requires,
)
from tests.support.agents import Scripted
from tests.support.graphs import builder, chain, parallel, thread, writes
from tests.support.internals import set_limits, worker_switches
from tests.support.processes import python, write_script
from tests.support.tracing import Traced
from tests.support.versions import needs_langgraph

GATE = {"before": "pay", "enforce": True, "name": "r"}
KEY = "__otel_agents__"
YES = Command(resume="yes")


@tool
def verify(who: str = "ada", password: str = "") -> str:
    """Checks who is asking."""
    return "verified"


def checks(state):
    verify.invoke({"who": "ada", "password": "fake-Pw-0123456789"})
    otel_agents.decision("known customer", choice="accept", confidence=0.9)
    otel_agents.observe("balance", 700)
    otel_agents.source("order", "The order came to 640 euros.")
    return {"value": "We refund 640 euros."}


def asks(state):
    interrupt("Pay?")


def checks_and_asks(state):
    update = checks(state)
    asks(state)
    return update


PAY = writes(other="paid")
VERIFIED = precedes(called(verify), "pay", **GATE)


def verified_person(run):
    return any(call.arguments["who"] == "ada" for call in run.tool_calls)


class Policy:
    def __call__(self, run):
        return self.allows(run)

    def allows(self, run):
        return run.decisions[0].choice == "accept"


class AllOf:
    def __init__(self, **checks):
        self.checks = checks

    def __call__(self, run):
        return all(check(run) for check in self.checks.values())


def imports_its_helper(run):
    from tests.core.test_gates_across_workers import verified_person

    return verified_person(run)


def went_smoothly(run):
    visit = run.visits("check")[-1]
    return (visit.attempt, visit.error) == (1, None) and visit.writes["value"].startswith("We refund")


SOUND = {
    "held by an object": invariant(AllOf(person=verified_person), **GATE),
    "by getattr": invariant(lambda run: bool(getattr(run, "observations")), **GATE),  # noqa: B009
    "imported late": invariant(imports_its_helper, **GATE),
    "precedes a call": VERIFIED,
    "precedes a node": precedes("check", "pay", **GATE),
    "must_run": must_run(called(verify), **GATE),
    "requires": requires("check", when=lambda run: bool(run.observations), **GATE),
    "never_runs": never_runs(called("wipe"), **GATE),
    "at_most": at_most(called(verify), 2, **GATE),
    "min_confidence": min_confidence(0.5, "check", **GATE),
    "consistent_view": consistent_view("balance", max_age=600, **GATE),
    "no_hazards": no_hazards(**GATE),
    "grounded": grounded("value", **GATE),
    "a helper": invariant(lambda run: verified_person(run), **GATE),
    "an object": invariant(Policy(), **GATE),
    "a rule in a rule": invariant(lambda run: VERIFIED(run), **GATE),
    "ran": invariant(lambda run: run.ran("check") and run.input["n"] == 1, **GATE),
}
PAUSES = {
    "breakpoint": lambda saver: chain(checkpointer=saver, check=checks, pay=PAY).copy(
        {"interrupt_before_nodes": ["pay"]}
    ),
    "interrupt": lambda saver: chain(checkpointer=saver, check=checks, ask=asks, pay=PAY),
    "in the checking node": lambda saver: chain(checkpointer=saver, check=checks_and_asks, pay=PAY),
    "beside it": lambda saver: builder(
        [(START, "check"), (START, "ask"), (["check", "ask"], "pay")], check=checks, ask=asks, pay=PAY
    ).compile(saver),
    "in a subgraph": lambda saver: chain(checkpointer=saver, check=chain(inner=checks, ask=asks), pay=PAY),
    "all in a subgraph": lambda saver: chain(checkpointer=saver, team=chain(check=checks, ask=asks, pay=PAY)),
}


def sqlite_saver():
    return SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))


def resume(pause):
    return None if pause == "breakpoint" else YES


@pytest.mark.parametrize("rule", SOUND)
@pytest.mark.parametrize("pause", PAUSES)
@pytest.mark.parametrize("how", ["sync", "async", "exit"])
def test_an_approval_can_be_given_after_a_restart(traced, rule, pause, how):
    graph, config = PAUSES[pause](InMemorySaver() if how == "async" else sqlite_saver()), thread()
    for given_ in ({"n": 1}, resume(pause)):
        traced.restart(SOUND[rule])
        options = {"durability": "exit"} if how == "exit" else {}
        result = (
            asyncio.run(graph.ainvoke(given_, config)) if how == "async" else graph.invoke(given_, config, **options)
        )
    assert result["other"] == "paid"


@pytest.mark.parametrize(
    "rule",
    [
        never_runs(called(verify), **GATE),
        at_most(called(verify), 0, **GATE),
        min_confidence(0.95, "pay", **GATE),
        consistent_view("balance", max_age=-1, **GATE),
        invariant(lambda run: not verified_person(run), **GATE),
    ],
)
@pytest.mark.parametrize("pause", PAUSES)
def test_a_violation_is_not_forgotten_in_a_restart(traced, rule, pause):
    graph, config = PAUSES[pause](InMemorySaver()), thread()
    traced.instrument(rule)
    graph.invoke({"n": 1}, config)
    for given_ in (resume(pause), None):
        traced.restart(rule)
        with pytest.raises(InvariantViolation, match="r was violated"):
            graph.invoke(given_, config)


@pytest.mark.parametrize("pause", ["breakpoint", "interrupt"])
def test_a_visits_route_attempts_and_writes_are_kept_for_a_gate_and_else_unknown(traced, pause):
    routes = []
    rules = [went_smoothly, lambda run: not routes.append(run.visits("check")[-1].next)]
    for enforce, verdict in ((True, "held"), (False, "unknown")):
        graph, config = PAUSES[pause](InMemorySaver()), thread()
        for given_ in ({"n": 1}, resume(pause)):
            traced.restart(*(invariant(rule, before="pay", enforce=enforce) for rule in rules))
            graph.invoke(given_, config)
        assert {each for _, each in traced.verdicts()} == {verdict}
    assert routes[0] == (("ask",) if pause == "interrupt" else ("pay",))


@pytest.mark.parametrize("how", ["sync", "async"])
def test_an_interrupt_can_be_answered_from_the_stream_that_told_of_it(traced, how):
    graph, config, results = PAUSES["in the checking node"](InMemorySaver()), thread(), []

    async def answer():
        async for chunk in graph.astream({}, config, durability="sync"):
            if "__interrupt__" in chunk:
                await asyncio.sleep(0.01)
                results.append(await graph.ainvoke(YES, config))

    traced.instrument(SOUND["at_most"])
    if how == "async":
        asyncio.run(answer())
    else:
        chunks = graph.stream({}, config, durability="sync")
        results += (graph.invoke(YES, config) for chunk in chunks if "__interrupt__" in chunk)
    assert [result["other"] for result in results] == ["paid"]


@needs_langgraph("1.2")
@pytest.mark.parametrize("restarted", [False, True])
def test_a_pause_in_an_error_handler_loses_nothing_of_the_failed_node(traced, restarted):
    failing = (
        lambda state: checks(state) and 1 / 0,
        {"error_handler": lambda state: asks(state) or Command(goto="pay")},
    )
    graph, config = builder([(START, "a")], a=failing, pay=PAY).compile(InMemorySaver()), thread()
    rule = invariant(lambda run: (len(run.tool_calls), len(run.decisions)) == (1, 1), **GATE)
    traced.instrument(rule)
    graph.invoke({}, config)
    if restarted:
        traced.restart(rule)
    assert graph.invoke(YES, config)["other"] == "paid"


def test_a_thread_that_is_replayed_from_its_input_can_be_approved_again(traced):
    traced.instrument(SOUND["at_most"])
    graph, config = PAUSES["interrupt"](InMemorySaver()), thread()
    graph.invoke({}, config), graph.invoke(YES, config)
    graph.invoke(None, list(graph.get_state_history(config))[-1].config)
    assert graph.invoke(YES, config)["other"] == "paid"


def test_a_run_that_a_cancel_scope_ended_does_not_read_as_killed(traced):
    class Slow(InMemorySaver):
        async def aput_writes(self, *arguments):
            await asyncio.sleep(0.001)
            await super().aput_writes(*arguments)

    async def main():
        async def disconnects(state):
            if not scope.cancel_called:
                scope.cancel()
                await asyncio.sleep(30)

        graph, config = chain(checkpointer=Slow(), check=checks, wait=disconnects, pay=PAY), thread()
        with anyio.CancelScope() as scope:
            await graph.ainvoke({}, config, durability="sync")
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        traced.restart(SOUND["at_most"])
        return await graph.ainvoke(None, config)

    traced.instrument(SOUND["at_most"])
    assert asyncio.run(main())["other"] == "paid"


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_checkpointer_that_encrypts_encrypts_the_evidence_too(traced, durability):
    class Reversing:
        def encrypt(self, data):
            return "reversed", data[::-1]

        def decrypt(self, name, data):
            return data[::-1]

    connection, config = sqlite3.connect(":memory:", check_same_thread=False), thread()
    graph = PAUSES["interrupt"](SqliteSaver(connection, serde=EncryptedSerializer(Reversing())))
    for given_ in ({"n": 1}, YES):
        traced.restart(SOUND["a helper"])
        result = graph.invoke(given_, config, durability=durability)
    kept = opened(each.metadata.get(KEY) for each in graph.get_state_history(config))
    assert result["other"] == "paid" and "verify"[::-1] in kept and "verify" not in kept


def test_a_copy_of_an_untracked_value_is_not_kept(traced):
    class Session(TypedDict, total=False):
        login: Annotated[str, UntrackedValue]

    traced.instrument(invariant(lambda run: bool(run.tool_calls[0].arguments), **GATE))
    nodes = {"check": lambda state: verify.invoke({"who": state["login"]}) and None, "pay": writes()}
    graph, config = chain(Session, InMemorySaver(), **nodes), thread()
    graph.invoke({"login": "never stored"}, config)
    kept = opened(each.metadata.get(KEY) for each in graph.get_state_history(config))
    assert '"who"' in kept and "never stored" not in kept


def test_an_approval_waits_while_many_other_threads_pause(traced):
    traced.instrument(VERIFIED)
    graph, configs = PAUSES["interrupt"](InMemorySaver()), [thread() for _ in range(200)]
    for config in configs:
        graph.invoke({}, config)
    assert graph.invoke(YES, configs[0])["other"] == "paid"


def test_an_agents_call_is_approved_in_another_worker(traced):
    @tool
    def refund() -> str:
        """Pays the money back."""
        return "refunded"

    rule = precedes(called(verify), called(refund), before="tools", enforce=True)
    middleware = [HumanInTheLoopMiddleware({"refund": True})]
    model = Scripted(turns=[["verify"], ["refund"]])
    agent, config = create_agent(model, [verify, refund], middleware=middleware, checkpointer=sqlite_saver()), thread()
    for given_ in ({"messages": "My money."}, Command(resume={"decisions": [{"type": "approve"}]})):
        traced.restart(rule)
        messages = agent.invoke(given_, config)["messages"]
    assert [message.content for message in messages[-2:]] == ["refunded", "Done."]


def copied(graph, config):
    return graph.update_state(config, None, as_node="__copy__")


EDITS = {
    "copied": copied,
    "copied twice": lambda graph, config: copied(graph, copied(graph, config)),
    "updated": lambda graph, config: graph.update_state(config, {"n": 2}),
    "copied and updated": lambda graph, config: graph.update_state(copied(graph, config), {"n": 2}, as_node="check"),
    "replayed": lambda graph, config: graph.get_state(config).config,
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("rule", ["precedes a node", "precedes a call", "at_most"])
def test_a_checkpoint_that_was_copied_edited_or_replayed_keeps_its_history(traced, edit, finished, durability, rule):
    traced.instrument(SOUND[rule])
    graph, config = PAUSES["breakpoint"](sqlite_saver()), thread()
    graph.invoke({"n": 1}, config, durability=durability)
    paused = graph.get_state(config).config
    if finished:
        graph.invoke(None, config, durability=durability)
    assert graph.invoke(None, EDITS[edit](graph, paused), durability=durability)["other"] == "paid"


def test_a_replay_from_the_middle_of_a_run_that_never_paused_is_not_stopped(traced):
    traced.instrument(SOUND["at_most"])
    graph, config = chain(checkpointer=InMemorySaver(), check=checks, pay=PAY), thread()
    graph.invoke({}, config)
    middle = next(each for each in graph.get_state_history(config) if each.next == ("pay",)).config
    for start in (middle, graph.update_state(middle, {"n": 2})):
        assert graph.invoke(None, start)["other"] == "paid"


def test_a_node_that_finished_in_a_step_which_was_given_up_still_counts(traced):
    rule = at_most("pay", 1, **GATE)
    graph, config = parallel(checkpointer=InMemorySaver(), pay=PAY, ask=asks), thread()
    traced.instrument(rule)
    graph.invoke({}, config)
    graph.update_state(config, {"n": 1}, as_node=START)
    traced.restart(rule)
    with pytest.raises(InvariantViolation, match="2 visits of pay"):
        graph.invoke(None, config)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_the_tasks_under_a_restored_task_are_known_after_a_restart(traced, durability):
    check, pay = task(lambda: None, name="check"), task(lambda: "paid", name="pay")
    prepare = task(lambda: check().result(), name="prepare")

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        prepare().result()
        interrupt("Pay?"), interrupt("Sure?")
        return pay().result()

    config = thread()
    for given_ in (1, YES, YES):
        traced.restart(SOUND["precedes a node"])
        result = flow.invoke(given_, config, durability=durability)
    assert result == "paid"


def test_a_gate_reads_further_back_than_other_rules(traced, monkeypatch):
    set_limits(monkeypatch, checkpoints_read=5)
    made = builder([(START, "check"), ("check", "loop"), ("ask", "pay"), ("pay", END)], check=checks, ask=asks, pay=PAY)
    made.add_node("loop", lambda state: {"n": state["n"] + 1})
    graph = made.add_conditional_edges("loop", lambda state: "loop" if state["n"] < 9 else "ask").compile(
        InMemorySaver()
    )
    config, early = thread(), invariant(lambda run: run.state_after("check")["n"] == 0, name="early")
    for given_ in ({"n": 0}, YES):
        traced.restart(VERIFIED, early)
        graph.invoke(given_, config)
    assert dict(traced.verdicts()) == {"r": "held", "early": "unknown"}


MOVES = st.lists(st.sampled_from(["verify", "ask", "fail"]), max_size=3)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.lists(MOVES, min_size=1, max_size=2), st.booleans()), min_size=1, max_size=3),
    st.randoms(),
    st.sampled_from(["sync", "exit"]),
)
def test_whichever_of_two_workers_takes_each_turn_the_gate_counts_every_call_once(steps, random, durability):
    made, seen, failed = [], [], set()

    @tool
    def count() -> None:
        """Counts."""
        made.append(1)

    def node(name, moves):
        def run(state):
            for index, move in enumerate(moves):
                if move == "verify":
                    count.invoke({})
                elif move == "ask":
                    interrupt(name)
                elif (name, index) not in failed:
                    failed.add((name, index))
                    raise ConnectionError

        return run

    nodes, edges, before = {}, [], START
    for number, (together, nested) in enumerate(steps):
        names = [f"n{number}{index}" for index in range(len(together))]
        for name, moves in zip(names, together, strict=True):
            nodes[name] = chain(inner=node(name, moves)) if nested else node(name, moves)
            edges.append((before, name))
        before = names
    graph, config = builder([*edges, (before, "pay")], **nodes, pay=PAY).compile(InMemorySaver()), thread()
    otel_agents.uninstrument()
    Traced().instrument(invariant(lambda run: not seen.append(len(run.tool_calls)), **GATE))
    switches, given_ = worker_switches(2), {}
    while not seen:
        random.choice(switches)()
        try:
            waiting = graph.invoke(given_, config, durability=durability).get("__interrupt__", ())
            given_ = Command(resume={each.id: "yes" for each in waiting})
        except ConnectionError:
            given_ = None
    assert seen == [len(made)]


KILLED = """
    import os, sqlite3, sys
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.types import Command
    import otel_agents
    from tests.core.test_gates_across_workers import SOUND, with_a_slow_step

    otel_agents.instrument(invariants=[SOUND["at_most"]])
    graph = with_a_slow_step(sys.argv[1], lambda state: os._exit(0))
    for thread, given in (("1", {}), ("1", Command(resume="yes"))):
        graph.invoke(given, {"configurable": {"thread_id": thread}}, durability=sys.argv[2])
"""


def with_a_slow_step(path, slow):
    saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    return chain(checkpointer=saver, check=checks, slow=lambda state: asks(state) or slow(state), pay=PAY)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_after_a_kill_only_a_gate_that_needs_the_lost_calls_stays_shut(traced, tmp_path, monkeypatch, durability):
    root = str(Path(__file__).parents[2])
    killed = python(write_script(tmp_path, KILLED), "t.db", durability, cwd=tmp_path, env={"PYTHONPATH": root})
    assert killed.returncode == 0, killed.stderr
    graph, config = with_a_slow_step(tmp_path / "t.db", writes()), {"configurable": {"thread_id": "1"}}
    traced.instrument(SOUND["at_most"])
    for given_ in (YES, None):
        with pytest.raises(InvariantViolation, match=r"calls made in step 2 are not known.*killed.*REPORT_ONLY=1"):
            graph.invoke(given_, config)
        traced.restart(SOUND["at_most"])
    traced.instrument(VERIFIED)
    assert graph.invoke(None, config)["other"] == "paid"


@pytest.mark.parametrize("ungated", [0, 1])
def test_a_turn_of_a_worker_without_the_gate_is_not_taken_to_have_made_no_call(traced, ungated):
    def twice(state):
        asks(state), verify.invoke({}), asks(state)

    graph, config = chain(checkpointer=InMemorySaver(), a=twice, pay=PAY), thread()
    for turn, given_ in enumerate(({}, YES)):
        traced.restart(*[] if turn == ungated else [SOUND["at_most"]])
        graph.invoke(given_, config)
    for given_ in (YES, None):
        traced.restart(SOUND["at_most"])
        with pytest.raises(InvariantViolation, match="could not be decided"):
            graph.invoke(given_, config)


def test_checkpoints_that_were_pruned_are_named_as_the_cause(traced):
    saver, config = InMemorySaver(), thread()
    graph = PAUSES["interrupt"](saver)
    traced.instrument(VERIFIED)
    graph.invoke({}, config)
    stored = saver.storage[config["configurable"]["thread_id"]][""]
    del stored[min(stored)]
    traced.restart(VERIFIED)
    with pytest.raises(InvariantViolation, match=r"no longer in its checkpointer.*To go on"):
        graph.invoke(YES, config)


def test_a_stream_that_is_left_at_the_interrupt_can_be_approved_elsewhere(traced):
    graph, config = PAUSES["in the checking node"](InMemorySaver()), thread()
    traced.instrument(SOUND["at_most"])
    with contextlib.closing(graph.stream({}, config)) as stream:
        next(chunk for chunk in stream if "__interrupt__" in chunk)
    traced.restart(SOUND["at_most"])
    assert graph.invoke(YES, config)["other"] == "paid"


def test_a_checkpointer_that_refuses_the_evidence_does_not_break_the_run(traced, caplog):
    class Strict(InMemorySaver):
        def put_writes(self, config, written, *arguments):
            assert written[0][0] != KEY
            super().put_writes(config, written, *arguments)

    graph, config = PAUSES["interrupt"](Strict()), thread()
    traced.instrument(SOUND["at_most"])
    graph.invoke({}, config)
    assert graph.invoke(YES, config)["other"] == "paid"
    assert "cannot keep a gate's evidence" in caplog.text


def opened(records):
    """The text of these records, with what they hold in base64 spelt out."""
    bodies = [(text, json.loads(text).get("body", [None, ""])[1]) for text in filter(None, records)]
    return "".join(text + base64.b64decode(body).decode("latin-1") for text, body in bodies)


def played(traced, *rules, **options):
    """All that a paused and resumed thread leaves in its checkpointer, and what the app sees of it."""
    traced.restart(*rules, **options)
    saver, config = InMemorySaver(), thread()
    graph = PAUSES["interrupt"](saver)
    seen = [sorted(graph.invoke(given_, config)) for given_ in ({"n": 1}, YES)]
    seen += [(each.values, each.next, [t.name for t in each.tasks]) for each in graph.get_state_history(config)]
    saved = list(saver.list(config))
    kept = [each.metadata.get(KEY) for each in saved] + [
        w[2] for each in saved for w in each.pending_writes if w[1] == KEY
    ]
    return (seen, [each.checkpoint["channel_values"] for each in saved]), opened(kept)


def test_only_what_a_gate_reads_is_kept_and_never_in_the_state(traced):
    untouched, _ = played(traced)
    for rule in (
        precedes(called(verify), "pay"),
        invariant(lambda run: run.state["n"] == 1, **GATE),
        invariant(lambda run: bool(pandas.Series([run.state["n"]]).sum() == 1), **GATE),
        SOUND["precedes a node"],
        precedes(called(verify), "pay", graph="another", **GATE),
    ):
        assert played(traced, rule) == (untouched, "")
    assert played(traced, VERIFIED, report_only=True) == (untouched, "")
    state, kept = played(traced, VERIFIED)
    assert state == untouched and '"verify"' in kept
    assert not any(word in kept for word in ('"ada"', "verified", "accept", "balance", "euros"))
    _, kept = played(traced, SOUND["a helper"])
    assert '"ada"' in kept and "fake-Pw" not in kept
    named = invariant(lambda run: "who" in run.tool_calls[0].arguments, **GATE)
    _, kept = played(traced, named, redact=["**.who"])
    assert '"who"' in kept and '"ada"' not in kept


def test_a_client_cannot_pass_evidence_in_through_the_config(traced):
    graph, config = PAUSES["interrupt"](InMemorySaver()), thread()
    graph.invoke({}, {"configurable": {**config["configurable"], KEY: "forged"}, "metadata": {KEY: "forged"}})
    assert not any(KEY in each.metadata for each in graph.get_state_history(config))


def test_evidence_of_version_1_is_read(traced):
    """The sample is what the gates below kept of the thread that is played here without them."""
    sample = json.loads((Path(__file__).parents[1] / "samples" / "checkpoint-evidence-1.json").read_text())
    saver, config = InMemorySaver(), thread()
    graph = PAUSES["interrupt"](saver)
    graph.invoke({"n": 1}, config)
    for saved, text in zip(list(saver.list(config)), sample["metadata"], strict=True):
        metadata = {**saved.metadata, KEY: text}
        saver.put(
            saved.parent_config or {"configurable": {**config["configurable"], "checkpoint_ns": ""}},
            saved.checkpoint,
            metadata,
            {},
        )
    head = saver.get_tuple(config)
    marks = [[task_id, channel, value[0].id] for task_id, channel, value in head.pending_writes]
    saver.put_writes(head.config, [(KEY, json.dumps({**json.loads(sample["write"]), "marks": marks}))], "sample")
    rules = [SOUND[name] for name in ("a helper", "an object", "at_most", "no_hazards", "grounded", "requires")]
    traced.restart(*rules, invariant(went_smoothly, **GATE))
    assert graph.invoke(YES, config)["other"] == "paid"
