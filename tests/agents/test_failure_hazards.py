"""`hidden_failure`."""

import contextlib

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, Send

from tests.agents.call_hazards import HELLO, found, invoke, line, model, said, speaker, tool_giving
from tests.support.agents import asks_for
from tests.support.versions import needs

modes = pytest.mark.parametrize("mode", ["sync", "async"])
FRAGMENT = "All the checks passed, so it is safe to deploy unless"
CUT = AIMessage(FRAGMENT, response_metadata={"finish_reason": "length"})


@modes
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (CUT, "cut off"),
        (AIMessage(FRAGMENT, response_metadata={"stop_reason": "max_tokens"}), "cut off"),
        (AIMessage("", response_metadata={"finish_reason": "MAX_TOKENS"}), "cut off"),
        (AIMessage("", response_metadata={"finish_reason": "content_filter"}), "filter"),
        (AIMessage(" \n"), "empty"),
        (AIMessage([{"type": "reasoning", "reasoning": "Hmm."}]), "empty"),
        (AIMessage("", invalid_tool_calls=[{"name": "stock", "args": "{", "id": "a"}]), "stock could not be parsed"),
        (AIMessage("yes", response_metadata={"finish_reason": "length"}), ""),
        (AIMessage([{"type": "image", "url": "https://example.com/a.png"}]), ""),
    ],
)
def test_a_sub_agents_reply(traced, mode, reply, words):
    @tool
    def research() -> str:
        """Ask the researcher."""
        return create_agent(model(reply), name="researcher").invoke(HELLO)["messages"][-1].text

    invoke(create_agent(model(asks_for("research"), "Done."), [research], name="lead"), mode)
    assert found(traced) == [("hidden_failure", "researcher", "researcher")] * bool(words)
    assert words in said(traced)
    assert "deploy" not in said(traced)


@needs("deepagents")
@pytest.mark.parametrize("tries", [1, 2])
def test_a_lead_that_asks_again_makes_up_for_it(traced, tries):
    from deepagents import create_deep_agent

    helper = {"name": "helper", "description": "Helps.", "system_prompt": "Help.", "model": model(CUT, "Whole.")}
    tasks = [asks_for(("task", {"description": f"try {n}", "subagent_type": "helper"})) for n in range(tries)]
    create_deep_agent(model(*tasks, "Done."), subagents=[helper]).invoke(HELLO)
    assert found(traced) == [("hidden_failure", "helper", "helper")] * (tries == 1)


def test_a_parallel_task_does_not_make_up_for_it(traced):
    builder = StateGraph(MessagesState).add_node("sum_up", lambda job: speaker(model(job["reply"]))(job))
    jobs = [{"reply": reply, **HELLO} for reply in (CUT, "Whole.", CUT)]
    builder.add_conditional_edges(START, lambda state: [Send("sum_up", job) for job in jobs]).compile().invoke(HELLO)
    assert found(traced) == [("hidden_failure", "sum_up", "sum_up")]


def test_a_model_that_fails_on_every_try(traced):
    def research(state):
        with contextlib.suppress(OSError):
            model(OSError("secret")).with_fallbacks([model(TimeoutError())]).invoke("Look it up.")

    line(research=research, write=speaker(model("Done."))).invoke(HELLO)
    assert found(traced) == [("hidden_failure", "research", "research")]
    assert "failed with TimeoutError on every try" in said(traced)


def test_retries_and_fallbacks_that_recover(traced):
    def primary(state):
        with contextlib.suppress(OSError):
            model(OSError()).invoke(state["messages"])

    create_agent(model(OSError()), middleware=[ModelFallbackMiddleware(model("Done."))]).invoke(HELLO)
    line(desk=speaker(model(OSError()).with_fallbacks([model("Done.")]))).invoke(HELLO)
    line(primary=primary, backup=speaker(model("Done."))).invoke(HELLO)
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=OSError)
    builder = StateGraph(MessagesState).add_node("desk", speaker(model(OSError(), "Done.")), retry_policy=retry)
    builder.add_edge(START, "desk").compile().invoke(HELLO)
    assert found(traced) == []


def test_a_run_that_fails_hides_nothing(traced):
    with pytest.raises(OSError, match="down"):
        line(first=speaker(model(CUT)), second=speaker(model(OSError("down")))).invoke(HELLO)
    assert found(traced) == []


@modes
@pytest.mark.parametrize(("calls", "failures", "is_hidden"), [(1, 1, False), (2, 2, True), (3, 2, False)])
def test_a_tool_that_never_worked(traced, mode, calls, failures, is_hidden):
    book = tool_giving("book", *[ToolException("full")] * failures, "booked")
    replies = model(*(asks_for(("book", {"room": n})) for n in range(calls)), "It is booked.")
    invoke(create_agent(replies, [book], name="clerk"), mode)
    assert found(traced) == [("hidden_failure", "book", "clerk")] * is_hidden


def test_a_tool_that_returns_directly(traced):
    stock = tool_giving("stock", "3 left").model_copy(update={"return_direct": True})
    create_agent(model(asks_for("stock")), [stock]).invoke(HELLO)
    assert found(traced) == []


def test_a_flood_is_capped(traced):
    line(**{f"n{n}": (lambda state, n=n: model(CUT).invoke(str(n)) and None) for n in range(20)}).invoke(HELLO)
    assert len(found(traced)) == 8
