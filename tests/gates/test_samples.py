"""What gates keep with a checkpoint stays readable. Each sample was kept of the thread that its test describes."""

import json
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.gates.support import THREAD, by_hand, invoke, prebuilt, refunds, small
from tests.gates.test_threads import VERIFIED, capped

SAMPLES = Path(__file__).parents[1] / "samples"
CALLS = [{"name": "look", "args": {}, "id": "a"}, {"name": "refund", "args": {"amount": 200}, "id": "b"}]


def about_to_call(desk, saver):
    app = by_hand(desk.tools, [], saver)
    app.update_state(THREAD, {"messages": [("user", "Hello"), AIMessage("", tool_calls=CALLS)]}, "think")
    return app


def test_a_journal_of_version_1_is_read(traced, desk):
    """`look` had run, and `small` had asked about the refund."""
    sample, saver = json.loads((SAMPLES / "task-journal-1.json").read_text()), InMemorySaver()
    app = about_to_call(desk, saver)
    paused = app.get_state(THREAD)
    journal = json.dumps({**sample, "task": paused.tasks[0].id})
    saver.put_writes(paused.config, [("__otel_agents_journal__", journal)], "sample")
    (question,) = (question for call in sample["calls"].values() for question in call["questions"])
    traced.instrument(small(on_violation="ask"))
    messages = invoke(app, Command(resume={question: "approve"}))["messages"]
    assert ([message.text for message in messages[2:4]], desk.ran) == (["one order", "paid 200"], [200])


def test_a_threads_calls_of_version_1_are_read(traced, desk):
    """One turn had verified, and the next had refunded 4."""
    saver = InMemorySaver()
    invoke(prebuilt(desk.tools, [], saver))
    saver.put_writes(
        saver.get_tuple(THREAD).config, [("__otel_agents__", (SAMPLES / "thread-calls-1.json").read_text())], "sample"
    )
    traced.instrument(VERIFIED, capped)
    invoke(prebuilt(desk.tools, [refunds(7), refunds(6)], saver))
    assert desk.ran == [6]
