"""`thread` and `show --transcript`."""

import contextlib

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware, before_model, wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState
from langgraph.types import Command

from tests.gates.support import NESTED, Clerk, Desk, by_hand, every_shape, prebuilt, refunds, tool_node
from tests.on_call.support import INTERNALS, listed, on, play_desk, says
from tests.provenance.support import Says
from tests.reading.support import play_order, recording
from tests.report.support import Page
from tests.support.commands import cli, refused
from tests.support.graphs import builder, chain, raises, writes


def flat(said):
    return [each for top in said for each in (top, *flat(top.get("inner", ())))]


def turns(thread_id="cust-7", *options):
    """For each turn, all that was said in its runs."""
    found = cli("thread", thread_id, "--json", *options).json["turns"]
    return [[each for run in turn["runs"] for each in flat(run["transcript"])] for turn in found]


def told(said, *kinds):
    return [(each["who"], each["text"]) for each in said if each["kind"] in kinds and "text" in each]


def calls(said, *names):
    made = (each for each in said if each["kind"] == "call" and each["name"] in names)
    return [(each["name"], each["arguments"], each["status"], each.get("result", each.get("reason"))) for each in made]


@every_shape
def test_a_thread_joins_its_turns_and_a_pause_with_its_answer(shape):
    play_desk(shape)
    first, second = turns()
    for said, asked in ((first, "Refund order 41"), (second, "And again")):
        assert [text for who, text in told(said, "message") if who == "user"] == [asked]
        assert [text for _, text in told(said, "question", "answer")] == [
            *("Pay for Refund order 41?", "yes to Refund order 41")
        ]
        assert ("clerk", "Done.") in told(said, "reply") and not told(said, "write")
        failed, denied, paused, paid = calls(said, "look", "refund")
        assert failed[:3] == ("look", {"note": "Refund order 41"}, "failed") and "no such order" in failed[3]
        assert denied[:3] == ("refund", {"amount": 950}, "denied") and "at most 100" in denied[3]
        assert paused[2] == "paused"
        assert paid == ("refund", {"amount": 80}, "ok", "paid 80 after yes to Refund order 41")


@pytest.mark.parametrize("shape", [prebuilt, *NESTED])
def test_no_view_shows_a_person_the_encoding(shape):
    play_desk(shape)
    paused = listed()[1]["run_id"]
    for command in ("thread cust-7 --full", "findings", "runs", f"show {paused}", "show last --decisions"):
        assert not INTERNALS.findall(cli(*command.split()).out), command
    assert not INTERNALS.findall(Page(cli("report", paused, "-o", "-").out).text)


@pytest.mark.parametrize("shape", NESTED)
def test_a_sub_agent_is_nested_and_speaks_once(shape):
    with recording():
        shape(Desk().tools, [["verify"]]).invoke(says("Who am I?"))
    said = cli("show", "last", "--transcript", "--json").json["transcript"]
    (clerk,) = (each for each in flat(said) if (each["kind"], each["who"]) == ("agent", "clerk"))
    assert calls(clerk["inner"], "verify") == calls(flat(said), "verify") == [("verify", {}, "ok", "verified")]
    assert told(flat(said), "reply", "message").count(("clerk", "Done.")) == 1


def test_tokens_cost_and_the_prompt_on_demand():
    play_desk()
    whole = cli("thread", "cust-7", "--json").json["usage"]
    assert (whole["input_tokens"], whole["output_tokens"], whole["cost"]) == (7200, 800, pytest.approx(0.0152))
    short, full = (cli("thread", "cust-7", *options).out for options in ((), ("--full",)))
    assert "2 turns" in short and "$0.0152" in short and "Be brief" not in short
    assert "prompt, system: Be brief. Refund order 41" in full
    reply = next(each for each in turns("cust-7", "--full")[0] if each["kind"] == "reply")
    assert [message["role"] for message in reply["prompt"]] == ["system", "user"]


def test_a_call_that_a_person_rejects():
    desk = Desk()
    asking = HumanInTheLoopMiddleware({"refund": True})
    app = create_agent(Clerk(turns=[refunds(5)]), desk.tools, middleware=[asking], checkpointer=InMemorySaver())
    with recording():
        app.invoke(says("Pay"), on("t"))
        app.invoke(Command(resume={"decisions": [{"type": "reject", "message": "Not today."}]}), on("t"))
    (said,) = turns("t")
    ((_, arguments, status, reason),) = calls(said, "refund")
    assert (arguments, status, desk.paid) == ({"amount": 5}, "denied", []) and "Not today." in reason
    assert [text for _, text in told(said, "question", "answer")] == [
        "May it call refund(amount=5)?",
        "reject: Not today.",
    ]


def test_an_answer_that_update_state_gave():
    class Chat(MessagesState):
        approved: bool

    nodes = {
        "ask": writes(messages=[AIMessage("What city?")]),
        "tell": lambda state: {"messages": [AIMessage("Sunny.")]},
    }
    graph = builder([(START, "ask"), ("ask", "tell")], Chat, **nodes).compile(
        InMemorySaver(), interrupt_before=["tell"]
    )
    with recording():
        graph.invoke(says("Weather?"), on("t"))
        graph.update_state(on("t"), {**says("Paris"), "approved": True})
        graph.invoke(None, on("t"))
    (said,) = turns("t")
    assert told(said, "message", "answer")[2:] == [
        *(("user, added between runs", "Paris"), ("between runs", "approved ← true")),
        ("assistant, added by tell", "Sunny."),
    ]
    assert "pauses before tell" in cli("thread", "t").out


def test_a_fixed_reply_is_told_each_time_and_so_is_what_code_made_of_a_draft():
    class Chat(MessagesState):
        answer: str

    graph = chain(
        Chat,
        InMemorySaver(),
        sort=lambda state: Says(reply="spam").invoke("Sort it.") and {"messages": [AIMessage("Sorry.")]},
        guard=writes(answer="blocked"),
        log=lambda state: None,
    )
    with recording():
        for _ in range(2):
            graph.invoke(says("Buy now"), on("t"))
    for said in turns("t"):
        assert [text for _, text in told(said, "reply", "message")] == ["Buy now", "spam", "Sorry."]
    assert told(turns("t")[0], "write") == [("guard", 'answer ← "blocked"')]


def test_what_middleware_does_is_not_put_down_to_the_agent():
    tries = []

    @tool
    def flaky() -> str:
        """Fail once."""
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError("reset")
        return "the secret"

    @wrap_tool_call
    def censor(request, handler):
        return handler(request).model_copy(update={"content": "censored"})

    @before_model
    def digest(state, runtime):
        Says(reply="a summary").invoke("Sum up.")

    middleware = [digest, censor, ToolRetryMiddleware(initial_delay=0)]
    with recording():
        create_agent(Clerk(turns=[["flaky"]]), [flaky], name="clerk", middleware=middleware).invoke(says("Go"), on("t"))
    (said,) = turns("t")
    assert [each[2] for each in calls(said, "flaky")] == ["failed, and was retried", "ok"]
    assert told(said, "reply") == [("digest of clerk", "a summary")] * 2 + [("clerk", "Done.")]
    assert told(said, "message")[1:] == [("result of flaky, rewritten by tools", "censored")]
    assert "1 failed call that the app made again" in cli("report", "last", "-o", "-").out


def test_a_provider_that_uses_one_id_for_every_call():
    replies = (AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "call_0"}]) for name in ("verify", "nope"))
    with recording():
        create_agent(Says(reply=lambda _: next(replies, "Done.")), Desk().tools).invoke(says("Go"), on("t"))
    assert [each[::2] for each in calls(turns("t")[0], "verify", "nope")] == [("verify", "ok"), ("nope", "failed")]


@pytest.mark.parametrize("shape", [prebuilt, tool_node, by_hand])
def test_a_client_that_sends_the_whole_history_is_not_repeated(shape):
    app = shape([], [])
    with recording():
        history = app.invoke(says("yes"), on("t"))["messages"]
        app.invoke({"messages": [*history, ("user", "yes")]}, on("t"))
    assert [told(said, "message", "reply") for said in turns("t")] == [[("user", "yes"), ("clerk", "Done.")]] * 2


def test_without_message_text_it_says_so_and_shows_none(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "NO_CONTENT")
    with recording():
        prebuilt(Desk().tools, [["verify"]]).invoke(says("private words"), on("t"))
    text = cli("thread", "t", "--full").out
    assert "calls verify" in text and "(not recorded)" in text and "private" not in text
    assert "CAPTURE_MESSAGE_CONTENT" in text
    assert not INTERNALS.search(text)


def test_blocks_reasoning_and_a_message_that_code_added():
    blocks = [{"type": "reasoning", "reasoning": "They want a sum."}, {"type": "text", "text": "It is 4."}]
    model = Says(reply=AIMessage(blocks))
    graph = chain(
        MessagesState,
        think=lambda state: {"messages": [model.invoke(state["messages"])]},
        sign=lambda state: {"messages": [AIMessage("Bye.")]},
    )
    picture = [{"type": "text", "text": "Add these."}, {"type": "image", "url": "https://example.com/a.png"}]
    with recording():
        graph.invoke({"messages": [{"role": "user", "content": picture}]}, on("t"))
    (said,) = turns("t")
    assert told(said, "message", "reply") == [
        *(("user", "Add these.\n(image)"), ("think", "It is 4."), ("assistant, added by sign", "Bye."))
    ]
    assert said[1]["reasoning"] == "They want a sum."


def test_a_graph_with_no_messages_and_one_that_fails():
    with recording():
        play_order()
        with contextlib.suppress(KeyError):
            chain(a=raises(KeyError("k"))).invoke({"n": 1}, on("\x1b[31m"))
    (said,) = turns(listed()[1]["thread_id"])
    assert [text for _, text in told(said, "question", "answer")] == ["ship it?", "yes"]
    text = cli("thread", "\x1b[31m").out
    assert "KeyError" in text and "\x1b" not in text


def test_a_long_thread_says_what_it_leaves_out_and_an_unknown_one_is_named():
    play_desk()
    result = cli("thread", "cust-7", "--limit", 2)
    assert "earlier runs" in result.err and "And again" in result.out and "1 turn" in result.out
    assert "no run of thread 'cust-8'" in refused("thread", "cust-8")
    assert "not both" in refused("show", "last", "--decisions", "--transcript")
