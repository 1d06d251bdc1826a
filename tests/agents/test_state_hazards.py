"""`shared_mutation`, `replaced_message`, and the basic hazards where Sends, tools or sub-agents cause them."""

import copy
import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import START, MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send

from otel_agents.invariants import no_hazards
from tests.agents.engine_support import HELLO, both_ways, found, hazards, message_of
from tests.support.agents import Scripted
from tests.support.graphs import builder, chain, parallel, thread, writes
from tests.support.versions import needs


def fetch(state):
    state["value"].append("a file")
    return {"value": state["value"]}


@both_ways
def test_a_node_edits_what_its_caller_holds(traced, invoke):
    blank, graph = {"value": []}, chain(checkpointer=InMemorySaver(), fetch=fetch)
    invoke(graph, {**blank, "n": 1}, thread())
    assert found(traced) == [("shared_mutation", "value", ("fetch",))]
    assert "the caller still holds that object" in message_of(traced)
    invoke(graph, {**blank, "n": 2}, thread())
    assert "another thread" in message_of(traced)


def test_a_default_deep_in_the_state_leaks_to_the_next_thread(traced):
    defaults = {"tags": []}
    nodes = {"begin": lambda state: {"value": {**defaults}}, "tag": lambda state: state["value"]["tags"].append("vip")}
    graph = chain(checkpointer=InMemorySaver(), **nodes)
    graph.invoke({}, thread())
    graph.invoke({}, thread())
    assert (found(traced, 0), found(traced, 1)) == ([], [("shared_mutation", "value", ("tag",))])


@both_ways
def test_editing_an_object_that_nobody_else_holds_is_silent(traced, invoke):
    graph, held = chain(fetch=fetch), ["kept"]
    state = invoke(graph, {"value": []})
    for turn in range(3):
        state = invoke(graph, {**state, "n": turn})
    invoke(chain(fetch=lambda state: fetch(copy.deepcopy(state))), {"value": held})
    invoke(chain(first=lambda state: {"value": []}, team=graph), {})
    for _ in range(3):
        invoke(chain(checkpointer=InMemorySaver(), fetch=fetch), {"value": []}, thread())
    assert traced.hazards() == []


@both_ways
def test_parallel_nodes_edit_one_object(traced, invoke):
    nodes = {"a": lambda s: s["value"].update(a=1), "b": lambda s: s.get("value").update(b=1), "c": writes(n=1)}
    invoke(parallel(**nodes), {"value": {}})
    assert found(traced) == [("shared_mutation", "value", ("a", "b"))]


def test_a_parallel_node_that_only_writes_the_key_does_not_share_it(traced):
    parallel(a=lambda state: state["log"].append("a"), b=lambda state: {"log": ["b"]}).invoke({"log": ["x"]})
    assert found(traced) == []


def mapped(sends, work, **nodes):
    graph = builder([(START, "plan")], **{"plan": writes(n=1), "work": work, **nodes})
    return graph.add_conditional_edges("plan", lambda state: [Send("work", each) for each in sends(state)]).compile()


def remembers(given):
    given["seen"].append(given["job"])


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (lambda s: [[]] * 2, True),
        (lambda s: [["x"]] * 2, True),
        (lambda s: [s["value"]] * 2, True),
        (lambda s: [[], []], False),
    ],
)
@both_ways
def test_sends_edit_one_object(traced, invoke, seen, expected):
    graph = mapped(lambda state: [{"job": job, "seen": each} for job, each in enumerate(seen(state))], remembers)
    invoke(graph, {"value": ["x"]})
    assert found(traced) == [("shared_mutation", "seen", ("work",))] * expected


def test_sends_that_only_read_one_object_or_edit_their_own_are_silent(traced):
    options, message = {"depth": [1]}, AIMessage("no id yet")
    message.id = None

    def work(given):
        given["own"], message.id = options, "set by a reducer"

    mapped(lambda state: [{"options": options, "own": {}, "said": message} for _ in range(3)], work).invoke({})
    assert traced.hazards() == []


@both_ways
def test_sends_hand_their_items_back(traced, invoke):
    traced.instrument(no_hazards(name="basic"), no_hazards("duplicated_items", name="named"))
    jobs = lambda state: [{"job": job} for job in state["log"]]  # noqa: E731
    graph = mapped(jobs, lambda given: {"log": [given["job"]]}, plan=writes(log=list("abcdefghijkl")))
    assert len(invoke(graph, {})["log"]) == 24
    assert found(traced) == [("duplicated_items", "log", ("work",))]
    assert dict(traced.verdicts()) == {"basic": "held", "named": "violated"}


def test_sends_that_add_results_or_repeat_a_round_are_silent(traced):
    mapped(lambda s: s["log"], lambda job: {"log": [job.upper()]}).invoke({"log": ["a", "b"]})
    graph = builder([(START, "plan")], plan=lambda s: {"n": s["n"] + 1}, work=lambda job: {"log": [job]})
    graph.add_conditional_edges("plan", lambda s: [Send("work", job) for job in "ab" if s["n"] < 3]).add_edge(
        "work", "plan"
    )
    graph, config = graph.compile(InMemorySaver()), thread()
    graph.invoke({"n": 0}, config)
    assert graph.invoke({"n": 0}, config)["log"] == list("abababab")
    assert traced.hazards() == []


def says(text, id):
    def node(state):
        return {"messages": [GenericFakeChatModel(messages=iter([AIMessage(text, id=id)])).invoke("go")]}

    return node


@pytest.mark.parametrize("shape", [chain, parallel])
@pytest.mark.parametrize("nested", [False, True])
@both_ways
def test_a_reply_replaces_another_with_its_id(traced, invoke, shape, nested):
    review = chain(MessagesState, review=says("the review", "r")) if nested else says("the review", "r")
    graph = shape(MessagesState, research=says("the findings", "r"), review=review)
    assert len(invoke(graph, HELLO)["messages"]) == 2
    assert found(traced) == [("replaced_message", "messages", ("review",))]
    assert (nested and shape is chain) or "replaced a reply of research" in message_of(traced)


def test_a_cached_reply_replaces_its_first_copy(traced):
    model = Scripted(cache=InMemoryCache())
    graph = chain(MessagesState, **dict.fromkeys("ab", lambda state: {"messages": model.invoke("go")}))
    is_lost = len(graph.invoke(HELLO)["messages"]) == 2
    assert found(traced) == [("replaced_message", "messages", ("b",))] * is_lost


def rewrites(state):
    (reply,) = says("shorter", "new")(state)["messages"]
    reply.id = state["messages"][-1].id
    return {"messages": [reply]}


@pytest.mark.parametrize(
    "second",
    [
        says("the review", "other"),
        rewrites,
        writes(messages=[AIMessage("edited by a person", id="r")]),
        lambda state: {"messages": [RemoveMessage("r"), *says("again", "r")(state)["messages"]]},
        lambda state: says("not kept", "r")(state) and {"messages": state["messages"]},
        create_agent(Scripted(), name="reviewer"),
    ],
)
def test_edits_by_id_and_history_handed_back_are_silent(traced, second):
    chain(MessagesState, research=says("the findings", "r"), second=second).invoke(HELLO)
    assert found(traced) == []


@needs("deepagents")
def test_a_deep_agent_whose_model_reuses_an_id(traced):
    from deepagents import create_deep_agent

    class OneId(Scripted):
        def reply(self, turn):
            return AIMessage(f"turn {turn}", id="r")

    lead, config = create_deep_agent(OneId(), name="lead", checkpointer=InMemorySaver()), thread()
    lead.invoke(HELLO, config)
    lead.invoke(HELLO, config)
    assert found(traced) == [("replaced_message", "messages", ("lead",))]


class Shop(AgentState):
    basket: list
    prices: Annotated[dict, operator.or_]


@tool
def put(key: str, item: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Write an item."""
    return Command(update={key: {"item": item}, "messages": [ToolMessage("done", tool_call_id=call_id)]})


def puts(key):
    return Scripted(turns=[[("put", {"key": key, "item": item}) for item in ("nails", "bolts")]])


@both_ways
def test_parallel_tools_write_a_key_with_no_reducer(traced, invoke):
    with pytest.raises(InvalidUpdateError):
        invoke(create_agent(puts("basket"), [put], state_schema=Shop, name="clerk"), HELLO)
    assert found(traced) == [("write_conflict", "basket", ("clerk",))]
    assert message_of(traced).startswith("Parallel calls of clerk to put each wrote basket")


def test_tools_of_one_attempt_lose_an_update(traced):
    model = puts("prices")
    graph = chain(
        Shop, name="clerk", model=lambda s: {"messages": [model.invoke(s["messages"])]}, tools=ToolNode([put])
    )
    graph.invoke(HELLO)
    assert [(each.kind, each.path, each.variant) for each in hazards(traced)] == [("lost_update", "/item", "tools")]


@needs("deepagents")
@pytest.mark.parametrize(("words", "variant"), [(("intro", "budget"), ""), (("budget", "intro"), "tools")])
def test_subagents_edit_one_file(traced, words, variant):
    from deepagents import create_deep_agent
    from deepagents.backends.utils import create_file_data

    def editor(name, word):
        edit = ("edit_file", {"file_path": "/plan.md", "old_string": word, "new_string": word.upper()})
        model = Scripted(turns=[[("read_file", {"file_path": "/plan.md"})], [edit]])
        return {"name": name, "description": name, "system_prompt": name, "model": model}

    names = ("writer", "accountant")
    model = Scripted(turns=[[("task", {"description": "edit", "subagent_type": name}) for name in names]])
    lead = create_deep_agent(model, subagents=list(map(editor, names, words)), name="lead")
    lead.invoke({**HELLO, "files": {"/plan.md": create_file_data("intro\nbudget")}})
    (hazard,) = (each for each in hazards(traced) if each.path.endswith("content"))
    assert (hazard.kind, hazard.agents, hazard.variant) == ("lost_update", names, variant)
    assert hazard.message.startswith("writer and accountant, called in parallel through task,")
