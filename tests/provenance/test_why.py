"""`why`, live and stored."""

import asyncio
import datetime
import decimal
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState
from langgraph.types import Command, Send, interrupt

import otel_agents
from otel_agents import pipeline, traceable, why
from otel_agents.testing import record
from tests.provenance.support import agent, command, reader, run_of
from tests.support.graphs import builder, chain, parallel, thread, writes
from tests.support.tracing import Traced


def story(run, value):
    return [(link.action, link.node) for link in why(run, value).chain]


def both(traced, run, value):
    """The answer, which must be the same live and stored."""
    live, stored = why(run, value), why(traced.stored(), value)
    assert live == stored
    return stored


@pytest.mark.parametrize(
    ("value", "held", "found"),
    [
        ("1,200", 1200, True),
        (1200, "about 1,200.00 of them", True),
        (1200, "1.2k", True),
        ("1200", "共有一千二百人", True),
        ("12000", "达到1.2万元", True),
        ("4.2", "$4.2 million", True),
        (4200000, "$4.2M", True),
        (0.1, decimal.Decimal("0.10"), True),
        (-3, "it was -3.", True),
        ("15", "增长15%以上", True),
        ("15%", 0.15, True),
        ("March 5, 2024", datetime.date(2024, 3, 5), True),
        ("2024-03-05", "于2024年3月5日", True),
        ("1,200 Users", "had 1200\nusers", True),
        ("营收增长", "公司营收增长很快", True),
        ("Dallas", "位于Dallas的工厂", True),
        ("Dallas", {"dallas": 1}, True),
        (0.3, 0.1 + 0.2, True),
        ("1.200,50", 1200.5, True),
        ("15%", '{"growth": 0.15}', True),
        (200, "[100,200,300]", True),
        ("营收", '["\\u8425\\u6536"]', True),
        ("🙂", "so 🙂", True),
        *(
            (15, held, False)
            for held in (2150, "2150", "1.15", "15.5", "15,000", "a15f", "-15", "2024-03-15", "共2150人")
        ),
        (200, "1,200", False),
        (3, "yes (source: a.md, paragraph 3)", False),
        (1, [True, "one of them"], False),
        ("15%", "15 cups", False),
        ("cat", "category", False),
        ("15 users", "2,015 users", False),
    ],
)
def test_what_counts_as_the_value(traced, value, held, found):
    assert both(traced, run_of(agent("a", held=held)), value).verdict == ("traced" if found else "absent")


def test_input_carried_and_dropped(traced):
    run = run_of(agent("copy", b="it is 1,200"), agent("cut", a=0, b=""), state={"a": [1200]})
    found = both(traced, run, 1200)
    assert (found.origin.kind, found.origin.path, found.lost.node, found.paths) == ("input", "/a/0", "cut", ())
    assert story(run, 1200) == [("given", None), ("carried", "copy"), ("dropped", "cut"), ("dropped", "cut")]


def test_read_and_left_out(traced):
    found = both(traced, run_of(reader({"a.md": "One.\n\nIt is 77."}, notes="nothing")), 77)
    assert (found.origin.path, found.origin.paragraph, found.lost.action) == ("a.md", 2, "omitted")


def test_a_kept_source_outranks_a_rejected_one(traced):
    assert why(run_of(reader({"old": "77", "new": "77"}, ["old"], n=77)), 77).origin.path == "new"


def test_a_rejected_source_does_not_excuse_the_writer(traced):
    found = why(run_of(reader({"old": "77"}, ["old"]), agent("writer", n=77)), 77)
    assert (found.origin.action, found.chain[-1].action) == ("rejected", "introduced")


def test_the_pipelines_own_code_is_no_agent(traced):
    found = both(traced, run_of(agent("a"), lambda state: {**state, "n": 77}, agent("b", m=77)), 77)
    assert (found.origin.kind, found.origin.node, found.chain[-1].action) == ("input", None, "carried")


@pytest.mark.parametrize(
    ("given_", "written", "basis"),
    [("$4,213,000", "$4.2 million", "a.md"), ("1500 ms", "1.5 seconds", "a.md"), ("$4,313,000", "$4.2 million", None)],
)
def test_a_rounded_figure_is_not_said_to_be_invented(traced, given_, written, basis):
    found = both(traced, run_of(reader({"a.md": given_}, notes=given_), agent("writer", draft=written)), written)
    assert (found.origin.node, found.basis and found.basis.path) == ("writer", basis)
    assert ("is in nothing" in found.summary) == (basis is None)


def test_what_an_agent_returned_may_be_handed_to_another(traced):
    search = traceable(lambda state: ["77 cups"], name="search")
    write = traceable(lambda state, notes: {**state, "draft": notes[0]}, name="write")
    assert story(run_of(lambda state: write(state, search(state))), 77) == [
        ("introduced", "search"),
        ("carried", "write"),
    ]


def test_the_agent_under_an_orchestrator_is_named_for_a_loss(traced):
    boss = traceable(lambda state: agent("write", m=1)(agent("budget", n=0)(agent("plan")(state))), name="boss")
    assert both(traced, run_of(boss, state={"n": 77}), 77).lost.node == "budget"


def test_the_path_of_an_appended_item_is_that_in_the_state(traced):
    assert both(traced, record(chain(a=writes(log=["x", 77])), {"log": ["y"]}), 77).origin.path == "/log/2"


def test_an_edit_of_a_shared_object_has_no_culprit(traced):
    async def edit(state, n):
        await asyncio.sleep(0)
        state[f"k{n}"] = n

    @pipeline("p")
    async def run(state):
        await asyncio.gather(traceable(edit, name="a")(state, 77), traceable(edit, name="b")(state, 88))

    asyncio.run(run({}))
    assert (why(traced.stored(), 77).verdict, why(traced.stored(), 77).origin) == ("unknown", None)


def test_a_node_can_ask_during_the_run(traced):
    ask = traceable(lambda state: {"from": why(otel_agents.current_run(), 77).origin.node}, name="ask")
    assert run_of(agent("a", n=77), ask).state["from"] == "a"


class Totals(TypedDict, total=False):
    total: Annotated[int, operator.add]
    metrics: Annotated[dict, operator.or_]


def test_a_reducer_computes_and_overwrites(traced):
    run = record(parallel(Totals, a=writes(total=700, metrics={"m": 72}), b=writes(total=500, metrics={"m": 68})), {})
    origin = both(traced, run, 1200).origin
    assert (origin.kind, origin.path, origin.writes) == ("reducer", "/total", [("a", 700), ("b", 500)])
    erased = both(traced, run, 72)
    assert (erased.origin.node, erased.lost.kind, erased.lost.path) == ("a", "reducer", "/metrics/m")
    assert story(run, 68) == [("introduced", "b"), ("merged", None)]


def test_send(traced):
    graph = builder([(START, "plan")], plan=writes(n=6), work=lambda sent: {"log": [sent["share"], sent["share"] + 1]})
    graph.add_conditional_edges("plan", lambda state: [Send("work", {"share": state["n"] * k}) for k in (1, 100)])
    run = record(graph.compile(), {})
    assert (both(traced, run, 600).origin.node, why(run, 600).origin.detail) == ("plan", "in a Send to work")
    assert story(run, 600)[1:] == [("carried", "work"), ("merged", None)]
    assert both(traced, run, 601).origin.node == "work"


def test_subgraphs(traced):
    inner = chain(name="inner", invent=writes(value="77 and 88"), trim=writes(value="77"))
    run = record(chain(team=inner, call=lambda state: inner.invoke({"other": 99}) and None), {"n": 1})
    origin = both(traced, run, 77).origin
    assert (origin.node, origin.via, origin.graph) == ("invent", ("team",), "inner")
    assert ("carried", "team") in story(run, 77)
    assert (both(traced, run, 88).lost.node, both(traced, run, 99).origin.node) == ("trim", "call")


def test_tasks(traced):
    @task
    def double(n):
        return n * 2

    @entrypoint()
    def flow(n):
        return double(n + 1).result()

    run = record(flow, 20)
    assert [both(traced, run, n).origin.node for n in (20, 21, 42)] == [None, "flow", "double"]


def test_messages_and_tools(traced, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")

    @tool
    def stock(shelf: int) -> str:
        """Count."""
        return f"shelf {shelf} has 1200"

    usage = {"input_tokens": 15, "output_tokens": 1, "total_tokens": 16}
    graph = chain(
        MessagesState,
        bot=lambda state: {"messages": [AIMessage(stock.invoke({"shelf": 44}), id="reply", usage_metadata=usage)]},
        trim=writes(messages=[RemoveMessage("reply")]),
    )
    otel_agents.uninstrument()
    traced.instrument()
    run = record(graph, {"messages": [HumanMessage("is it 90?")]})
    assert [both(traced, run, n).origin.kind for n in (90, 44, 1200)] == ["input", "node", "source"]
    assert [node for node, _ in why(run, 1200).lost.writes] == ["trim"]
    assert why(run, 15).verdict == "absent"


def test_hidden_message_text_leaves_it_open(traced):
    chain(MessagesState, bot=writes(messages=[AIMessage("90")])).invoke({"messages": [HumanMessage("90?")]})
    assert why(traced.stored(), 90).verdict == "unknown"


@pytest.mark.parametrize("options", [{"redact": ["notes"]}, {"max_string_length": 64}, {"capture": "shape"}])
def test_no_culprit_behind_a_gap(traced, options):
    traced.instrument(**options)
    run = run_of(agent("researcher", notes="word " * 40 + "77"), agent("writer", draft="It is 77."))
    found = why(traced.stored(), 77)
    assert (why(run, 77).origin.node, found.verdict, found.origin) == ("researcher", "unknown", None)
    assert "introduced" not in [link.action for link in found.chain]


def test_what_goes_behind_a_cut_is_not_dropped(traced):
    traced.instrument(max_string_length=64)
    run_of(agent("a", text="77"), agent("b", text="word " * 40 + "77"))
    found = why(traced.stored(), 77)
    assert (found.verdict, found.origin.node, found.lost, found.chain[-1].action) == ("unknown", "a", None, "hidden")


def test_a_credential_is_no_gap_but_an_unreadable_object_is(traced):
    assert both(traced, run_of(agent("a", n=77), state={"api_key": "hunter2hunter2"}), 77).origin.node == "a"
    assert both(traced, run_of(agent("a", n=77), state={"thing": threading.Lock()}), 77).verdict == "unknown"


def test_no_culprit_if_any_span_is_missing(traced):
    run_of(reader({"a.md": "77"}, n=77), agent("b", m=77), agent("c", n=0, m=0))
    for missing in traced.spans:
        found = why(traced.stored_runs([span for span in traced.spans if span is not missing])[0], 77)
        assert (found.verdict, found.origin, found.lost) == ("unknown", None, None)


def test_resumed_and_continued_threads():
    otel_agents.instrument()
    graph = chain(
        checkpointer=InMemorySaver(),
        first=writes(n=77),
        ask=lambda state: {"value": interrupt("?")},
        again=lambda state: {"other": interrupt("?")},
        last=writes(log=[66]),
    )
    config = thread()
    for given_ in ({"n": 1}, Command(resume=88), Command(resume=99)):
        graph.invoke(given_, config)
    origins = [command("why", "last", n, "--json")[1]["origin"] for n in (77, 88, 99, 66)]
    assert [(each["kind"], each["node"]) for each in origins] == [
        *(("node", "first"), ("input", None), ("input", None), ("node", "last"))
    ]
    graph.invoke({"n": 1}, config)
    code, found = command("why", "last", 88, "--json")
    assert (code, found["origin"]["action"]) == (0, "given") and "earlier turn" in found["summary"]
    live = why(record(graph, {"n": 1}, config=config), 88)
    assert (live.verdict, live.origin, live.chain[0].action) == ("unknown", None, "inherited")


def test_the_command():
    otel_agents.instrument()
    parallel(Totals, a=writes(total=-700), b=writes(total=500)).invoke({})
    code, found = command("why", "last", "-200", "--json")
    assert (code, found["origin"]["writes"]) == (0, [{"node": "a", "value": -700}, {"node": "b", "value": 500}])
    assert "a wrote -700 b wrote 500" in command("why", "last", "-200")[1]
    assert command("why", "last", "5") == (0, "5 appears nowhere in this run.")
    assert command("why", "last", " ")[0] == command("why", "ffff", "5")[0] == command("why", "last", "--jsno")[0] == 2


@given(st.lists(st.lists(st.sampled_from([77, 770, "x 77", {"k": 77}, [7]]), max_size=4), min_size=1, max_size=6))
def test_the_first_writer_and_the_last_dropper_are_named(values):
    traced = Traced().instrument()
    run = run_of(*(agent(f"n{index}", value=value) for index, value in enumerate(values)))
    holding = [index for index, value in enumerate(values) if any(item not in (770, [7]) for item in value)]
    found = both(traced, run, 77)
    assert (found.origin and found.origin.node) == (f"n{holding[0]}" if holding else None)
    dropped = holding and holding[-1] < len(values) - 1
    assert (found.lost and found.lost.node) == (f"n{holding[-1] + 1}" if dropped else None)
    assert set(found.paths) == {
        f"/value/{index}" + "/k" * (type(item) is dict)
        for index, item in enumerate(values[-1])
        if item not in (770, [7])
    }


def test_a_rule_is_unknown_if_a_value_of_an_earlier_turn_may_be_gone(tmp_path):
    otel_agents.instrument()
    graph, config = (
        chain(checkpointer=InMemorySaver(), a=lambda s: {"value": 977 if s["n"] else "x " * 20_000}),
        thread(),
    )
    graph.invoke({"n": 1}, config)
    graph.invoke({"n": 0}, config)
    otel_agents.flush()
    found = why(otel_agents.load_run(), 977)
    assert (found.verdict, found.origin.node) == ("unknown", "a")
    (rules := tmp_path / "rules.py").write_text(
        "import otel_agents as o\n@o.invariant\ndef gone(run): return not o.why(run, 977).paths"
    )
    assert command("check", "last", "--invariants", rules)[0] == 3
