"""Blame on graphs that have changed shape, or whose good run could not be saved whole."""

import uuid

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import MessagesState

from tests.playback.support import Model
from tests.playback.test_blame_agents import SAYS_40, SMALL, Text, blamed, blamed_offline, pricer, quote, too_dear
from tests.regression.apps import rule
from tests.support.graphs import chain, writes

LAMP = "input: {messages: [lamp]}"


def repeats(state):
    return {"messages": [AIMessage(state["messages"][-1].content)]}


def writer():
    return create_agent(Model(reply=lambda messages: messages[-1].content), name="writer")


def adds(amount):
    return lambda state: {"n": state["n"] + amount}


def test_an_agent_whose_writes_cannot_be_saved_is_named_and_not_the_node_after_it(project):
    good, bad = (chain(MessagesState, shop=pricer(says, as_text=Text), sign=repeats) for says in (quote, too_dear))
    assert blamed(project, good, bad, case=LAMP)["culprits"] == [["pricer"]]


def test_the_change_of_a_renamed_agent_is_not_blamed_on_the_next_one(project):
    good = chain(MessagesState, shop=pricer(), write=writer())
    blame = blamed_offline(project, good, chain(MessagesState, store=pricer(too_dear), write=writer()), case=LAMP)
    assert (blame["culprits"], blame["suspect"]) == ([], "store")


def test_a_node_that_was_added_between_agents_is_the_suspect(project):
    good = chain(MessagesState, shop=pricer(), write=writer())
    bad = chain(MessagesState, shop=pricer(), extra=writes(messages=[AIMessage("Oops.")]), write=writer())
    blame = blamed_offline(project, good, bad, case=LAMP)
    assert (blame["culprits"], blame["suspect"]) == ([], "extra")
    assert "the number of messages was 4, and is now 5" in blame["changes"][0]


@pytest.mark.parametrize(("extra", "last", "culprit"), [(20, 1, "extra"), (0, 20, "last")])
def test_a_plain_node_that_was_added_is_blamed_only_for_its_own_change(project, extra, last, culprit):
    good, bad = chain(first=adds(1), last=adds(1)), chain(first=adds(1), extra=adds(extra), last=adds(last))
    assert blamed(project, good, bad, rules=[SMALL], case="input: {n: 0}")["culprits"] == [[culprit]]


def test_a_harmless_node_that_was_split_off_from_the_culprit_is_not_blamed_with_it(project):
    good = chain(first=adds(1), last=adds(1))
    bad = chain(first=adds(1), extra=writes(value=1), last=lambda state: {"n": state["value"] + 20})
    assert blamed(project, good, bad, rules=[SMALL], case="input: {n: 0}")["culprits"] == [["last"]]


def test_a_renamed_plain_node_is_named_beside_the_one_that_reads_its_writes(project):
    project.case("input: {n: 0}")
    assert project.replay(chain(first=adds(1), last=adds(1)), "--save-writes", rules=[SMALL]).code == 0
    result = project.replay(chain(start=adds(20), last=adds(1)), rules=[SMALL])
    assert "blame: last; or the change is in start, which the good run has no writes for" in result.out


def test_a_node_that_removes_other_messages_is_named(project):
    def app(at):
        chat = writes(messages=[AIMessage("Well.", id="a"), AIMessage("It costs 40.", id="b")])
        return chain(MessagesState, chat=chat, trim=writes(messages=[RemoveMessage(id=at)]), sign=repeats)

    blame = blamed(project, app("a"), app("b"))
    assert blame["changes"] == ["trim: removed the messages at [1], and now removes those at [2]"]


def test_offline_the_suspect_is_the_agent_that_changed_an_argument_and_not_one_that_was_reworded(project):
    def app(greeting, item):
        greeter = create_agent(Model(reply=lambda _: greeting), name="greeter")
        return chain(MessagesState, greeter=greeter, shop=pricer(as_text=lambda _: item))

    no_bulbs = rule(lambda state: "bulb" not in str(state["messages"]))
    blame = blamed_offline(project, app("Hi.", "lamp"), app("Hey.", "bulb"), rules=[no_bulbs])
    assert blame["changes"][0].startswith("pricer: its model call 1 of 2")


def test_a_providers_metadata_does_not_crowd_out_the_change(project):
    def app(text):
        def says(state):
            return {"messages": [AIMessage(text, response_metadata={"fingerprint": uuid.uuid4().hex[:6]})]}

        return chain(MessagesState, says=says)

    blame = blamed(project, app("It costs 40."), app("Free."), rules=[SAYS_40])
    assert blame["changes"] == ["says: messages.0.content was 'It costs 40.', and is now 'Free.'"]
