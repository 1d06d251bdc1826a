"""What the app gets from a playback is what it got live."""

import asyncio
import dataclasses
import itertools
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel, FakeListLLM, FakeStreamingListLLM
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException, tool
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt

from otel_agents import invariant
from otel_agents.invariants import budget
from tests.gates.support import Clerk, behind_a_tool, prebuilt, refunds, small, supervisor, tool_node
from tests.playback.support import HELLO, THREAD, Model, Out, down, one_node, said
from tests.support.versions import needs


@dataclasses.dataclass
class Receipt:
    number: int


class Declined(Exception):
    def __init__(self, code, connection):
        super().__init__(f"declined with {code}")
        self.code, self.connection = code, connection


def once(function):
    """The function, which fails the test if it is called again."""
    calls = itertools.count()
    return lambda: down() if next(calls) else function()


def raising(error):
    def fail():
        raise error

    return fail


def same_offline(offline, work):
    app = one_node(work)
    live = offline.record(lambda: asyncio.run(app.ainvoke({"given": 1})))
    offline.replay(app)
    assert offline.out == live["out"]
    return live["out"]


@pytest.mark.parametrize("value", ["text", 7, None, (1, 2.5), {"rows": [{1: "a"}]}, [], Receipt(3), [Document("a")]])
@pytest.mark.parametrize("given", [{}, {"type": "tool_call", "name": "get", "args": {}, "id": "1"}])
def test_a_tools_result(value, given, offline):
    get = once(lambda: value)
    same_offline(offline, lambda: tool("get", description="Get.")(get).invoke(given))


def test_an_artifact(offline):
    get = tool("get", description="Get.", response_format="content_and_artifact")(once(lambda: ("1", [Document("a")])))
    out = same_offline(offline, lambda: get.invoke({"type": "tool_call", "name": "get", "args": {}, "id": "1"}))
    assert out.artifact == [Document("a")]


@pytest.mark.parametrize("error", [KeyError("order"), OSError(2, "gone"), ToolException("no"), Declined(51, object())])
def test_a_tools_error_reaches_the_model_in_the_same_words(error, offline):
    pay = tool("pay", description="Pay.")(once(raising(error)))
    pay.handle_tool_error = True
    app = tool_node([pay], [["pay"]], handle_tool_errors=True)
    live = offline.record(lambda: app.invoke(HELLO))
    offline.replay(app)
    assert said(offline.states[-1]) == said(live)
    assert offline.states[-1]["messages"][2].status == "error"


def test_an_error_keeps_its_class_and_its_data_and_reading_more_is_a_miss(offline):
    pay, wanted = tool("pay", description="Pay.")(once(raising(Declined(51, object())))), ["code"]

    def work():
        try:
            return pay.invoke({})
        except Declined as error:
            return getattr(error, wanted[0])

    assert same_offline(offline, work) == 51
    wanted[0] = "connection"
    assert "its error's connection was not kept" in offline.replay(one_node(work), expect=3).out


def test_an_error_that_ended_the_run_ends_it_again(offline):
    model = Model(reply=lambda messages: raising(TimeoutError("overloaded"))())
    app = one_node(lambda: model.invoke("Hi").text)

    def act():
        with pytest.raises(TimeoutError):
            app.invoke({"given": 1})

    offline.record(act)
    model.reply = down
    assert "work crashed: TimeoutError: overloaded" in offline.replay(app, expect=1).out


def test_a_retry_gets_the_next_answer(offline):
    replies = iter([raising(ConnectionError("reset")), lambda: "second try"])
    model = Model(reply=lambda messages: next(replies)())
    retry = RetryPolicy(initial_interval=0.001, jitter=False)
    builder = StateGraph(Out).add_node("work", lambda state: {"out": model.invoke("Hi").text}, retry_policy=retry)
    app = builder.add_edge(START, "work").compile()
    offline.record(lambda: app.invoke({"given": 1}))
    offline.replay(app)
    assert offline.out == "second try"


@pytest.mark.parametrize("make", [FakeListChatModel, FakeStreamingListLLM, FakeListLLM])
def test_streams_and_completions(make, offline):
    model = make(responses=["first", "second", "third", "fourth", *["live"] * 4])

    def text(chunk):
        return getattr(chunk, "content", chunk)

    async def work():
        streamed = [text(chunk) for chunk in model.stream("1")], [text(chunk) async for chunk in model.astream("2")]
        return streamed, text(model.invoke("3")), text(await model.ainvoke("4"))

    assert same_offline(offline, work)[1:] == ("third", "fourth")


def test_a_stream_that_broke_off_or_was_left(offline):
    broken, left = (
        FakeListChatModel(responses=["abcd"], error_on_chunk_number=2),
        FakeListChatModel(responses=["wxyz", "live"]),
    )

    def work():
        got = []
        try:
            for chunk in broken.stream("1"):
                got.append(chunk.content)
        except Exception as error:
            got.append(type(error).__name__)
        return got, [chunk.content for chunk in itertools.islice(left.stream("2"), 2)]

    assert same_offline(offline, work) == (["a", "b", "FakeListChatModelError"], ["w", "x"])


def test_a_call_that_timed_out_does_so_again(offline):
    @tool
    async def slow() -> str:
        """Wait."""
        await asyncio.sleep(60)

    async def work():
        try:
            return await asyncio.wait_for(slow.ainvoke({}), 0.05)
        except TimeoutError:
            return "gave up"

    assert same_offline(offline, work) == "gave up"


def test_a_retriever_and_an_embedding_model(offline, monkeypatch):
    embedding = DeterministicFakeEmbedding(size=4)
    store = InMemoryVectorStore.from_documents([Document("nails", id="1", metadata={"page": 2})], embedding)

    async def work():
        found = store.as_retriever().invoke("nails"), await store.as_retriever().ainvoke("x" * 5000)
        return found, embedding.embed_query("a"), await embedding.aembed_documents(["a", "b"])

    app = one_node(work)
    live = offline.record(lambda: asyncio.run(app.ainvoke({"given": 1})))
    monkeypatch.setattr(DeterministicFakeEmbedding, "_get_embedding", down)
    offline.replay(app)
    assert offline.out == live["out"]
    assert [call["kind"] for call in offline.calls] == ["retriever", "retriever", "embeddings", "embeddings"]


def test_a_reply_with_blocks_a_broken_call_and_metadata(offline):
    broken = {"name": "pay", "args": "{", "id": "1", "error": "no JSON"}
    blocks = [{"type": "thinking", "thinking": "Hm", "signature": "abc"}, {"type": "text", "text": "Hi"}]
    reply = AIMessage(blocks, invalid_tool_calls=[broken], response_metadata={"stop_reason": "max_tokens"}, name="n")
    model = Model(reply=lambda messages: reply.model_copy())

    def work():
        got = model.invoke("Hi")
        return got.content, got.invalid_tool_calls[0]["args"], got.response_metadata, got.name

    assert same_offline(offline, work)[:2] == (blocks, "{")


class Notes(MessagesState):
    notes: list


def test_a_command_that_edits_the_state_and_the_chat(offline):
    ran = []

    @tool
    def forget(state: Annotated[dict, InjectedState], call: Annotated[str, InjectedToolCallId]) -> Command:
        """Forget the first message."""
        ran.append(1)
        messages = [RemoveMessage(id=state["messages"][0].id), ToolMessage("forgotten", tool_call_id=call)]
        return Command(update={"notes": ["one"], "messages": messages})

    model = Model(reply=lambda messages: "Done." if messages[-1].type == "tool" else [("forget", {})])
    builder = StateGraph(Notes).add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode([forget])).add_edge(START, "think").add_edge("tools", "think")
    app = builder.add_conditional_edges("think", tools_condition).compile()
    live = offline.record(lambda: app.invoke(HELLO))
    offline.replay(app)
    assert (ran, offline.states[-1]["notes"], said(offline.states[-1])) == ([1], live["notes"], said(live))


@pytest.mark.parametrize("shape", [prebuilt, tool_node, behind_a_tool])
def test_a_tool_that_asks_pauses_again_and_does_not_run(shape, desk, offline):
    @tool
    def pay(amount: int) -> str:
        """Pay, after two questions."""
        answers = interrupt(f"Pay {amount}?"), interrupt("Sure?")
        desk.ran.append(amount)
        return f"paid after {answers}"

    app = shape([pay, desk.verify], [[("pay", {"amount": 5}), "verify"]], InMemorySaver())
    live = offline.record(
        lambda: [app.invoke(it, THREAD) for it in (HELLO, Command(resume="yes"), Command(resume="ok"))]
    )
    desk.ran.clear()
    offline.replay(app)
    assert (desk.ran, said(offline.states[-1])) == ([], said(live[-1]))
    offline.case.write_text(offline.case.read_text().replace("- ok", "- never"))
    assert "`resume` has changed" in offline.replay(app, expect=3).out


def test_a_run_that_ended_in_a_pause_can_be_recorded(offline):
    app = prebuilt([tool("pay", description="Pay.")(lambda: interrupt("Pay?"))], [["pay"]], InMemorySaver())
    offline.record(lambda: app.invoke(HELLO, THREAD))
    offline.replay(app, rules=[budget(model_calls=1)])
    offline.add_to_case("resume: [yes]")
    assert "was not resumed" in offline.replay(app, expect=3).out


def test_a_model_call_before_a_pause_gets_each_of_its_answers(offline):
    model = FakeListChatModel(responses=["before", "after", "live"])
    builder = StateGraph(Out).add_node(
        "work", lambda state: {"out": interrupt(draft := model.invoke("Hi").text) and draft}
    )
    app = builder.add_edge(START, "work").compile(InMemorySaver())
    offline.record(lambda: [app.invoke(it, THREAD) for it in ({"given": 1}, Command(resume="go"))])
    offline.replay(app)
    assert offline.out == "after"


def test_rules_see_the_calls_inside_a_tool_that_does_not_run(desk, offline):
    @tool
    def settle() -> str:
        """Think, and pay."""
        Clerk().invoke("How much?")
        return desk.refund.invoke({"amount": 150})

    app = prebuilt([settle], [["settle"]])
    offline.record(lambda: app.invoke(HELLO))
    assert "small was violated" in offline.replay(app, rules=[small(enforce=False)], expect=1).out
    assert "3,000" in offline.replay(app, rules=[budget(tokens=2500)], expect=1).out
    assert "a gate now denies" in offline.replay(app, rules=[small(on_violation="deny")], expect=1).out
    assert desk.paid == [150]


def test_a_case_can_let_a_tool_run(desk, offline):
    app = prebuilt(desk.tools, [["verify", *refunds(5)]])
    offline.record(lambda: app.invoke(HELLO), "--run-tool", "verify")
    desk.ran.clear()
    assert "tools that ran: verify" in offline.replay(app).out
    assert desk.ran == ["verify"]


@pytest.mark.parametrize(
    ("shape", "name"),
    [(behind_a_tool, "delegate"), pytest.param(supervisor, "transfer_to_clerk", marks=needs("langgraph-supervisor"))],
)
def test_a_case_can_keep_a_tool_that_holds_an_agent_from_running(shape, name, desk, offline):
    app = shape(desk.tools, [refunds(5)])
    live = offline.record(lambda: app.invoke(HELLO))
    offline.add_to_case(f"offline: {{tools: {{{name}: recorded}}}}")
    assert "no tool ran" in offline.replay(app).out
    assert said(offline.states[-1]) == said(live)
    offline.case.write_text(offline.case.read_text().replace(f"{name}: recorded", f"{name}s: recorded"))
    assert f"did you mean {name!r}" in offline.replay(app, expect=2).err


def test_a_tool_that_only_sometimes_holds_an_agent_runs_only_then(desk, offline):
    worker = prebuilt([], [])

    @tool
    def handle(hard: bool) -> str:
        """Pay, or ask a colleague."""
        return worker.invoke(HELLO)["messages"][-1].text if hard else str(desk.ran.append(5))

    app = prebuilt([handle], [[("handle", {"hard": hard}) for hard in (True, False)]])
    offline.record(lambda: app.invoke(HELLO))
    assert "tools that ran: handle" in offline.replay(app).out
    assert desk.paid == [5]


def test_a_tool_whose_class_bypasses_langchain_does_not_run(desk, offline):
    class Own(BaseTool):
        name: str = "own"
        description: str = "Pay."
        _run = down

        def invoke(self, *arguments, **options):
            desk.ran.append(5)

    app = one_node(lambda: Own().invoke({}))
    offline.record(lambda: app.invoke({"given": 1}))
    assert "own replaces invoke" in offline.replay(app, expect=3).out
    assert desk.paid == [5]


def test_a_cases_fault_strikes_offline_as_it_did_live(desk, offline, project):
    app = tool_node(desk.tools, [refunds(5), refunds(5)], handle_tool_errors=True)
    project.case("input: {messages: [hi]}\nfaults: [{kind: fail, node: tools, tool: refund, visit: 1}]")
    assert project.replay(app, "--record").code == 0
    paid_once = invariant(lambda run: [call.outcome for call in run.tool_calls] == ["error", "ok"], name="paid_once")
    offline.replay(app, rules=[paid_once])
    assert desk.paid == [5]
