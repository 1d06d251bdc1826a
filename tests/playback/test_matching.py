"""A call is matched by who made it, its request and its occurrence. Anything else is a miss, and no verdict."""

import asyncio
import itertools
import operator
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from otel_agents import invariant
from tests.gates.support import behind_a_tool, prebuilt, refunds, small, tool_node
from tests.playback.support import HELLO, Model, down, one_node, said

JITTER = random.Random(0)


def dawdle():
    time.sleep(JITTER.random() / 200)


def counting():
    numbers = itertools.count()
    return Model(reply=lambda messages: f"answer {next(numbers)}")


def ask(worker, text="Work"):
    dawdle()
    return worker.invoke({"messages": text})["messages"][-1].text


class Answers(TypedDict):
    out: Annotated[list, operator.add]


def by_send(worker):
    builder = StateGraph(Answers).add_node("each", lambda number: {"out": [(number, ask(worker))]})
    return builder.add_conditional_edges(START, lambda state: [Send("each", n) for n in range(4)]).compile()


def by_node(worker):
    builder = StateGraph(Answers)
    for name in "abcd":
        builder.add_node(name, lambda state, name=name: {"out": [(name, ask(worker))]}).add_edge(START, name)
    return builder.compile()


def by_tool_call(make):
    def build(worker):
        @tool
        def delegate() -> str:
            """Hand it over."""
            return ask(worker)

        lead = make([delegate], [["delegate"] * 4])
        return one_node(lambda: [each.text for each in lead.invoke(HELLO)["messages"]])

    return build


def by_task(worker):
    inner = task(lambda: ask(worker), name="inner")

    @task
    def outer():
        dawdle()
        return [each.result() for each in [inner(), inner()]]

    return entrypoint()(lambda given: {"out": [each.result() for each in [outer(), outer()]]})


def by_input(worker):
    def one(number):
        dawdle()
        return worker.invoke({"messages": "Work", "number": number})["messages"][-1].text

    def work():
        with ContextThreadPoolExecutor(4) as pool:
            return list(pool.map(one, range(4)))

    return one_node(work)


def by_gather(worker):
    async def work():
        results = await asyncio.gather(*(worker.ainvoke({"messages": "Work"}) for _ in range(4)))
        return [each["messages"][-1].text for each in results]

    return one_node(work)


@pytest.mark.parametrize(
    "fan_out", [by_send, by_node, by_tool_call(prebuilt), by_tool_call(tool_node), by_task, by_input, by_gather]
)
def test_parallel_agents_with_one_prompt_get_their_own_answers(fan_out, offline):
    model = counting()
    count = model.reply
    model.reply = lambda messages: (dawdle(), count(messages))[1]
    app = fan_out(create_agent(model, [], name="worker"))
    given = {"out": []}
    live = offline.record(lambda: asyncio.run(app.ainvoke(given)) if fan_out is by_gather else app.invoke(given))
    model.reply = down
    offline.replay(app, "--repeat", 10)
    outs = [state.get("__end__", state)["out"] for state in offline.states if state.get("out") or "__end__" in state]
    assert outs.count(live["out"]) == 10
    assert str(live["out"]).count("answer") == 4


def test_a_repeated_request_gets_each_answer_in_turn_and_one_more_is_a_miss(offline):
    model, times = counting(), [3]
    app = one_node(lambda: [model.invoke("Again").text for _ in range(times[0])])
    offline.record(lambda: app.invoke({"given": 1}))
    offline.replay(app)
    assert offline.out == ["answer 0", "answer 1", "answer 2"]
    times[0] = 4
    assert "is made more often than it was recorded" in offline.replay(app, expect=3).out


def test_a_changed_prompt_is_undecided_and_shows_the_difference(desk, offline):
    prompt = "You are a clerk.\nRefund at most {}.\nBe brief."
    offline.record(lambda: prebuilt(desk.tools, [refunds(150)], system_prompt=prompt.format(500)).invoke(HELLO))
    changed = prebuilt(desk.tools, [refunds(150)], system_prompt=prompt.format(100))
    out = offline.replay(changed, expect=3, rules=[small(enforce=False)]).out
    lines = [line.strip() for line in out.splitlines()]
    assert lines[2:5] == ["in message 1:", "- Refund at most 500.", "+ Refund at most 100."]
    assert ("crashed" in out, "blame" in out, "drift" in out, desk.paid) == (False, False, False, [150])


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_miss_that_the_app_swallows_is_no_pass_and_its_fallback_is_no_failure(caught, offline):
    model, prompt = counting(), ["Old"]

    def work():
        try:
            return model.invoke(prompt[0]).text
        except caught:
            return "fallback"

    offline.record(lambda: one_node(work).invoke({"given": 1}))
    prompt[0] = "New"
    offline.replay(one_node(work), expect=3)
    offline.replay(one_node(work), expect=3, rules=[invariant(lambda run: run.state["out"] != "fallback", name="real")])


def test_a_violation_from_before_the_miss_still_fails(desk, offline):
    app = prebuilt(desk.tools, [refunds(150)])
    offline.record(lambda: app.invoke(HELLO))
    out = offline.replay(app, expect=1, rules=[small(on_violation="deny")]).out
    assert "small was violated" in out
    assert "+ tool: This call was not made." in out


def test_a_changed_tool_description_is_a_changed_request(offline):
    def app(description):
        return create_agent(counting(), [tool("look", description=description)(lambda: "seen")])

    offline.record(lambda: app("Look it up.").invoke(HELLO))
    assert "in its tools:" in offline.replay(app("Never use this."), expect=3).out


def test_another_picture_is_another_request(offline):
    model, data = counting(), ["AAAA"]
    image = lambda: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data[0]}"}}  # noqa: E731
    app = one_node(lambda: model.invoke([HumanMessage([image()])]).text)
    offline.record(lambda: app.invoke({"given": 1}))
    offline.replay(app)
    data[0] = "BBBB"
    offline.replay(app, expect=3)


def test_a_generated_id_is_no_difference_and_comes_back_in_the_answer(offline):
    model = Model(reply=lambda messages: f"Filed as {messages[-1].text.split()[-1]}")

    def work():
        ids = str(uuid.uuid4()), uuid.uuid4().hex
        return [model.invoke(f"File {id}").text == f"Filed as {id}" for id in ids]

    offline.record(lambda: one_node(work).invoke({"given": 1}))
    first = offline.file.read_text()
    offline.record(lambda: one_node(work).invoke({"given": 1}))
    model.reply = down
    offline.replay(one_node(work))
    assert (offline.out, offline.file.read_text()) == ([True, True], first)


def test_an_id_that_is_data_does_count(offline):
    orders, chosen = [str(uuid.uuid4()), str(uuid.uuid4())], [0]
    listing, cancel = (
        tool("listing", description="List.")(lambda: orders),
        tool("cancel", description="Cancel.")(lambda id: "ok"),
    )
    app = one_node(lambda: cancel.invoke({"id": listing.invoke({})[chosen[0]]}))
    offline.record(lambda: app.invoke({"given": 1}))
    offline.replay(app)
    chosen[0] = 1
    assert orders[1] in offline.replay(app, expect=3).out


def test_what_else_varies_can_be_ignored(offline):
    model, day, log = counting(), [1], tool("log", description="Log.")(lambda text, at: "logged")
    app = one_node(lambda: log.invoke({"text": model.invoke(f"Today is 2030-01-0{day[0]}.").text, "at": day[0]}))
    offline.record(lambda: app.invoke({"given": 1}))
    day[0] = 2
    offline.add_to_case("offline:\n  ignore: ['\\d{4}-\\d\\d-\\d\\d']")
    assert "the call of the tool log by work differs" in offline.replay(app, expect=3).out
    offline.add_to_case("  ignore_arguments: at")
    offline.replay(app)


def test_a_pattern_that_is_none_is_refused(offline, project):
    project.case("input: {}\noffline: {ignore: ['(']}")
    assert "is not a regular expression" in offline.replay(one_node(lambda: 1), expect=2).err


def test_another_model_is_answered_and_the_report_says_so(offline):
    class Other(Model):
        pass

    offline.record(lambda: create_agent(counting(), []).invoke(HELLO))
    assert "the answers are those of Model" in offline.replay(create_agent(Other(reply=down), [])).out


def test_a_case_with_no_recording_runs_until_it_makes_a_call(offline, project):
    project.case("input: {given: 1}")
    offline.replay(one_node(lambda: 1))
    out = offline.replay(one_node(lambda: Model(reply=down).invoke("Hi")), expect=3).out
    assert "there is no golden/case.calls.json" in out


def test_a_tool_in_a_thread_with_no_context_does_not_run(desk, offline):
    def work():
        with ThreadPoolExecutor() as pool:
            return pool.submit(desk.refund.invoke, {"amount": 5}).result()

    offline.record(lambda: one_node(work).invoke({"given": 1}))
    assert "refund was called outside any node" in offline.replay(one_node(work), expect=3).out
    assert desk.paid == [5]


def test_explore_answers_each_order_of_parallel_tool_results(desk, offline):
    app = prebuilt(desk.tools, [refunds(1, 2, 3)])
    offline.record(lambda: app.invoke(HELLO))
    assert "exhaustive: every merge order, 6 runs" in offline.replay(app, command="explore").out
    out = offline.replay(app, "--faults", "--budget", 12, command="explore", expect=3).out
    assert ("gave no verdict" in out, desk.paid) == (True, [1, 2, 3])


def test_a_case_that_explore_saves_has_the_recording(offline, project):
    builder, model = StateGraph(Answers), Model(reply=lambda messages: messages[0].text)
    for name in "ab":
        builder.add_node(name, lambda state, name=name: {"out": [model.invoke(name).text]}).add_edge(START, name)
    rules = [invariant(lambda run: run.state["out"] == ["a", "b"], name="in_order")]
    offline.record(lambda: builder.compile().invoke({"out": []}))
    model.reply = down
    offline.replay(builder, "--save", "found", command="explore", rules=rules, expect=1)
    assert project.replay(builder, "--offline", rules=rules, target="found").code == 1


@pytest.mark.parametrize("seed", range(10))
def test_any_conversation_is_repeated(seed, offline):
    chance, numbers = random.Random(seed), itertools.count()
    calls = ["verify", *refunds(1, 2), ("refund", {}), "unknown"]
    turns = [chance.choices(calls, k=chance.randint(1, 4)) for _ in range(chance.randint(1, 4))]
    shape = chance.choice([prebuilt, tool_node, behind_a_tool])

    @tool
    def refund(amount: int) -> str:
        """Pay."""
        return f"receipt {next(numbers)}"

    app = shape([refund, tool("verify", description="Check.")(lambda: next(numbers))], turns)
    live = offline.record(lambda: app.invoke(HELLO))
    offline.replay(app)
    assert said(offline.states[-1]) == said(live)
