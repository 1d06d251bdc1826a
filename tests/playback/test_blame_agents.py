"""Blame goes down to the agent and the call that changed, live and offline."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import interrupt

from otel_agents import invariant
from otel_agents.invariants import called, precedes
from tests.playback.support import HELLO, Model, down
from tests.regression.apps import rule
from tests.support.graphs import chain, writes
from tests.support.versions import needs

SAMPLE = Path(__file__).parents[1] / "regression" / "samples" / "writes-v2.json"
CASE = "input: {messages: [Hello]}"
SAYS_40 = rule(lambda state: "costs 40." in state["messages"][-1].text, "says_40")


class Text(str):
    __slots__ = ()


def asks_then(calls, says=lambda result: result):
    """A model that makes these calls, and then answers from their results."""

    def reply(messages):
        results = list(itertools.takewhile(lambda message: message.type == "tool", reversed(messages)))
        return says(" ".join(each.text for each in reversed(results))) if results else calls

    return Model(reply=reply)


def as_tool(agent, given=str, returned=str):
    def ask(item: str) -> str:
        """Ask an agent."""
        return returned(agent.invoke({"messages": [("user", given(item))]})["messages"][-1].text)

    async def aask(item: str) -> str:
        return returned((await agent.ainvoke({"messages": [("user", given(item))]}))["messages"][-1].text)

    return StructuredTool.from_function(ask, aask, name=f"ask_{agent.name}")


def quote(price):
    return f"It costs {price}."


def pricer(says=quote, prices=None, prompt="Be brief.", ran=None, pauses=False, as_text=str, **options):
    @tool
    def price(item: str) -> str:
        """Look a price up."""
        (ran if ran is not None else []).append(item)
        if pauses:
            interrupt("May I?")
        return str((prices or {"lamp": 40}).get(item, 7))

    def reply(messages):
        if messages[-1].type != "tool":
            return [("price", {"item": as_text(messages[-1].text)})]
        return says(int(messages[-1].text) + 8 * ("tax" in messages[0].text))

    return create_agent(Model(reply=reply), [price], system_prompt=prompt, name="pricer", **options)


def lead(*tools, item="lamp", says=str, name="lead"):
    return create_agent(asks_then([(each.name, {"item": item}) for each in tools], says), tools, name=name)


def shop(**options):
    return lead(as_tool(pricer(**options)))


def too_dear(price):
    return f"It costs {price + 20}."


@wrap_tool_call
def other_item(request, handler):
    return handler(request.override(tool_call={**request.tool_call, "args": {"item": "bulb"}}))


def blame_of(result):
    assert result.code == 1, result.out + result.err
    return result.json["cases"][0]["blame"]


def blamed(project, good, bad, *flags, rules=(SAYS_40,), case=CASE):
    project.case(case)
    assert project.replay(good, "--save-writes", *flags, rules=rules).code == 0
    return blame_of(project.replay(bad, "--json", *flags, rules=rules))


def blamed_offline(project, good, bad, rules=(SAYS_40,), case=CASE):
    path = project.case(case)
    assert project.replay(good, "--save-writes", rules=rules).code == 0
    assert project.replay(bad, "--record", "--no-blame", rules=rules).code == 1
    return blame_of(project.command("blame", bad, "--offline", "--json", rules=rules, target=path))


def test_the_sub_agent_and_its_call_are_named_in_an_async_run(project):
    blame = blamed(project, shop(), shop(says=too_dear), "--async")
    assert (blame["culprits"], blame["calls"]) == ([["pricer"]], {"pricer": "model call 2 of 2"})
    assert blame["changes"] == ['pricer: its model call 2 of 2 gave "It costs 40.", and now gives "It costs 60."']


@pytest.mark.parametrize(
    ("bad", "culprit", "line"),
    [
        (lambda: shop(prompt="Add tax."), "pricer", "+ system: Add tax."),
        (lambda: shop(middleware=[other_item]), "pricer", "bulb"),
        (lambda: lead(as_tool(pricer()), says=lambda result: "It is free."), "lead", "model call 2 of 2"),
        (lambda: lead(as_tool(pricer(), given=str.upper)), "lead", "another input"),
        (lambda: lead(as_tool(pricer(), returned=lambda text: text[:5])), "lead", "lead, in its node tools"),
    ],
    ids=["prompt", "middleware", "garbled", "wrong input", "mangled result"],
)
def test_an_agent_answers_for_its_model_prompt_middleware_and_delegating_tools(project, bad, culprit, line):
    blame = blamed(project, shop(), bad())
    assert blame["culprits"] == [[culprit]]
    assert line in "\n".join(blame["changes"])


def test_a_wrong_task_is_the_leads_even_if_the_arguments_that_follow_cannot_be_stored(project):
    good, bad = (lead(as_tool(pricer(as_text=Text)), item=item) for item in ("lamp", "bulb"))
    assert blamed(project, good, bad)["culprits"] == [["lead"]]


def test_an_input_that_cannot_be_stored_is_not_blamed_on_the_agent_that_gets_it(project):
    good, bad = (lead(as_tool(pricer(), given=given)) for given in (Text, lambda item: Text("bulb")))
    blame = blamed(project, good, bad)
    assert (blame["culprits"], blame["doubt"][:20]) == ([], "lead ran before that")


def test_a_sub_sub_agent_is_named_beside_a_parallel_one_that_changed_harmlessly(project):
    def app(greeting, **options):
        greeter = create_agent(Model(reply=lambda messages: greeting), name="greeter")
        return lead(as_tool(greeter), as_tool(lead(as_tool(pricer(**options)), name="buyer")))

    assert blamed(project, app("Hi."), app("Hello.", says=too_dear))["culprits"] == [["pricer"]]


def test_a_tool_that_pauses_is_compared_with_its_own_good_call(project):
    good, bad = shop(pauses=True), shop(pauses=True, prices={"lamp": 4000})
    blame = blamed(project, good, bad, case=f"{CASE}\nresume: [go]")
    assert blame["changes"] == ['pricer: its call of price gave "40", and now gives "4000"']


def test_a_failure_that_comes_once_is_blamed_on_the_call_that_it_came_from(project):
    extras = itertools.chain([20], itertools.repeat(0))
    bad = shop(says=lambda price: f"It costs {price + next(extras)}.")
    assert blamed(project, shop(), bad)["culprits"] == [["pricer"]]


def test_new_wording_is_not_blamed_for_a_later_agent_that_fails_by_chance(project):
    def app(greeting, prices):
        greeter = create_agent(Model(reply=lambda messages: greeting), name="greeter")
        quoter = create_agent(Model(reply=lambda messages: f"It costs {next(prices)}."), name="quoter")
        return chain(MessagesState, greeter=greeter, quoter=quoter)

    blame = blamed(project, app("Hi.", itertools.repeat(40)), app("Hello.", itertools.cycle([60, 40, 40])))
    assert blame["culprits"] == [["quoter"]]


def test_a_rerun_that_crashes_on_an_old_answer_does_not_count_as_a_pass(project):
    def app(item, given, says):
        return lead(as_tool(create_agent(Model(reply=lambda _: says), name="pricer"), given=given), item=item)

    good = app("lamp", str, "It costs 40.")
    blame = blamed(project, good, app("LAMP", {"LAMP": "lamp"}.__getitem__, "It costs 60."))
    assert (blame["culprits"], blame["doubt"][:23]) == ([], "a rerun gave no verdict")


@needs("langgraph-supervisor")
@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_handoff_to_the_wrong_agent_is_the_supervisors(project):
    from langgraph_supervisor import create_supervisor

    class Unbound(Model):
        def bind_tools(self, tools, **options):
            return self

    def app(chosen):
        def reply(messages):
            said = [each.text for each in messages if each.name == chosen and "costs" in each.text]
            return said[0] if said else [(f"transfer_to_{chosen}", {})]

        answers = {"shop": "It costs 40.", "outlet": "It costs 9."}
        agents = [create_agent(Model(reply=lambda _, text=text: text), name=name) for name, text in answers.items()]
        return create_supervisor(agents, model=Unbound(reply=reply)).compile()

    assert blamed_offline(project, app("shop"), app("outlet"))["culprits"] == [["supervisor"]]


@needs("deepagents")
def test_a_sub_agent_of_a_deep_agent_is_named(project):
    from deepagents import create_deep_agent

    def app(**options):
        subagent = {"name": "pricer", "description": "Prices.", "runnable": pricer(**options)}
        model = asks_then([("task", {"description": "lamp", "subagent_type": "pricer"})])
        return create_deep_agent(model, subagents=[subagent], name="lead")

    assert blamed_offline(project, app(), app(says=too_dear))["culprits"] == [["pricer"]]


def test_a_stored_run_serves_as_the_good_one(project):
    project.trace(lambda: shop().invoke(HELLO))
    bad = shop(says=too_dear)
    assert project.add("last").code == 0
    named = project.command("blame", bad, "--good", "last", rules=[SAYS_40], target="golden/case.yaml")
    assert (named.code, "blame: pricer\n" in named.out) == (1, True), named


def test_blame_of_a_stored_run_offline_finds_a_change_in_code(project, monkeypatch):
    def app(ending):
        return chain(MessagesState, shop=shop(), sign=lambda state: {"messages": [AIMessage(ending)]})

    project.trace(lambda: app("It costs 40.").invoke(HELLO))
    monkeypatch.setattr(Model, "_generate", down)
    result = project.command("blame", app("Bye."), "--offline", "--json", rules=[SAYS_40], target="last")
    assert blame_of(result)["culprits"] == [["sign"]]


@pytest.mark.parametrize("flags", [[], ["--async"]])
def test_offline_no_model_is_called_and_no_tool_runs_but_those_that_hold_agents(project, monkeypatch, flags):
    ran = []
    bad = shop(says=too_dear, ran=ran)
    project.trace(lambda: shop().invoke(HELLO))
    assert project.add("last", "--save-writes").code == 0
    assert project.replay(bad, "--record", "--no-blame", rules=[SAYS_40]).code == 1
    monkeypatch.setattr(Model, "_generate", down)
    result = project.command("blame", bad, "--offline", "--json", *flags, rules=[SAYS_40], target="golden/case.yaml")
    assert (blame_of(result)["culprits"], ran) == ([["pricer"]], ["lamp"])
    assert result.json["cases"][0]["offline"]["tools_run"] == ["ask_pricer"]


def test_offline_a_later_answer_that_its_request_does_not_explain_leaves_a_doubt(project):
    bad = lead(as_tool(pricer(says=lambda price: f"Well, it costs {price}.")), says=lambda result: "It costs 99.")
    blame = blamed_offline(project, shop(), bad)
    assert (blame["culprits"], blame["suspect"]) == ([], "lead")
    assert "blame: cannot tell, because the answers of lead changed too" in (
        project.replay(bad, "--offline", rules=[SAYS_40]).out
    )


VERIFIED_FIRST = precedes(called("verify"), called("refund"))


def desk(greeting, *steps):
    """A greeter, and then an agent for each list of tools, which calls those in turn."""
    tools = [StructuredTool.from_function(lambda: "done", name=name, description=name) for name in ("verify", "refund")]

    def clerk(names, name):
        def reply(messages):
            since_start = itertools.takewhile(lambda each: each.type == "tool" or not each.text, reversed(messages))
            done = sum(each.type == "tool" for each in since_start)
            return [(names[done], {})] if done < len(names) else "Done."

        return create_agent(Model(reply=reply), tools, name=name)

    agents = {name: clerk(names, name) for name, names in zip(("first", "second"), steps, strict=False)}
    return chain(MessagesState, greeter=create_agent(Model(reply=lambda _: greeting), name="greeter"), **agents)


def test_offline_a_skipped_call_is_not_blamed_on_a_harmless_change_before_it(project):
    good, bad = desk("Hi.", ["verify", "refund"]), desk("Hello.", ["refund"])
    blame = blamed_offline(project, good, bad, [VERIFIED_FIRST])
    assert (blame["culprits"], blame["suspect"]) == ([], "first")


@pytest.mark.parametrize(("steps", "culprit"), [(([], ["refund"]), "first"), ((["verify"], ["refund"] * 2), "second")])
def test_a_rule_on_the_order_of_calls_sees_those_of_agents_that_are_stood_in_for(project, steps, culprit):
    @invariant
    def in_order(run):
        return [call.name for call in run.tool_calls] == ["verify", "refund"]

    rules = [VERIFIED_FIRST] if culprit == "first" else [VERIFIED_FIRST, in_order]
    blame = blamed(project, desk("Hi.", ["verify"], ["refund"]), desk("Hi.", *steps), rules=rules)
    assert blame["culprits"] == [[culprit]]


SMALL = rule(lambda state: state["n"] < 10, "small")


def test_a_node_of_a_plain_subgraph_is_named_by_its_path(project):
    def app(n):
        return chain(plan=writes(value=1), team=chain(reader=writes(value=2), writer=writes(n=n)))

    blame = blamed(project, app(1), app(99), rules=[SMALL], case="input: {}")
    assert (blame["culprits"], blame["changes"]) == ([["team/writer"]], ["team/writer: n was 1, and is now 99"])


class Chat(MessagesState):
    n: int


CLEAN_UPS = {
    "by id": lambda state: {"messages": [*(RemoveMessage(id=it.id) for it in state["messages"]), HumanMessage("on")]},
    "all": lambda state: {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), state["messages"][-1]]},
    "whole chat": lambda state: {"messages": [*state["messages"], HumanMessage("on")]},
}


def cleaned(clean_up, n):
    def says(n):
        return lambda state: {"messages": [AIMessage("ok")], "n": n}

    return chain(Chat, first=says(1), clean=clean_up, second=says(n), clean_again=clean_up)


@pytest.mark.parametrize(("kind", "stored"), [("by id", True), *((kind, False) for kind in CLEAN_UPS)])
def test_a_node_that_removes_or_repeats_messages_is_not_blamed(project, kind, stored):
    good, bad = cleaned(CLEAN_UPS[kind], 1), cleaned(CLEAN_UPS[kind], 99)
    count = len(good.invoke(HELLO)["messages"])
    rules = [rule(lambda state: state["n"] < 10 and len(state["messages"]) == count)]
    project.trace(lambda: good.invoke(HELLO))
    assert project.add("last", "--save-writes").code == 0
    blame = blame_of(project.replay(bad, "--json", rules=rules)) if stored else blamed(project, good, bad, rules=rules)
    assert (blame["culprits"], blame["carriers"]) == ([["second"]], [])


def test_version_1_names_messages_by_ids_that_no_run_has_again(project):
    good, bad = (cleaned(CLEAN_UPS["by id"], n) for n in (1, 99))
    blamed(project, good, bad, rules=[SMALL])
    path = project.folder / "golden" / "case.writes.json"
    old = json.loads(path.read_text()) | {"version": 1}
    for visit in old["visits"]:
        for message in dict(visit["update"])["messages"]:
            message["id"] = "5f0c1d2e-0000-4000-8000-0123456789ab"
    path.write_text(json.dumps(old))
    assert blame_of(project.replay(bad, "--json", rules=[SMALL]))["culprits"] == [["second"]]


def test_the_sample_of_version_2_still_serves(project):
    shutil.copy(SAMPLE, project.case(CASE).with_suffix(".writes.json"))
    blame = blame_of(project.replay(shop(says=too_dear), "--json", rules=[SAYS_40]))
    assert (blame["culprits"], blame["calls"]) == ([["pricer"]], {"pricer": "model call 2 of 2"})


def first_of(data, kind):
    return next(event for event in data["events"] if event["kind"] == kind)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.update(version=3),
        lambda data: data.update(calls=[]),
        lambda data: data.update(visits=[]),
        lambda data: first_of(data, "call").pop("at"),
        lambda data: first_of(data, "call").update(within=999),
        lambda data: first_of(data, "call").update(kind="other"),
        lambda data: data["calls"][0]["request"].update(messages=[{"repeat": [0, 5]}]),
        lambda data: data["calls"][0]["request"].update(messages=7),
        lambda data: first_of(data, "input").update(input=[{"messages": [{"$held": 3}]}]),
        lambda data: data["visits"][0].update(update=[["messages", [{"$type": "message", "id": "$held:x"}]]]),
    ],
)
def test_a_damaged_file_of_version_2_is_refused(project, damage):
    damage(data := json.loads(SAMPLE.read_text()))
    project.case(CASE).with_suffix(".writes.json").write_text(json.dumps(data))
    result = project.replay(shop(says=too_dear), rules=[SAYS_40])
    assert (result.code, "case.writes.json" in result.err, "Traceback" in result.err) == (2, True, False), result


@pytest.mark.parametrize("stored", [False, True])
def test_secrets_and_redacted_values_are_in_neither_the_writes_nor_the_report(project, monkeypatch, stored):
    key, card = "sk-proj-" + "aB3dE6gH9jK2mN5pQ8sT1vW4" * 2, "card-of-Ada-Lovelace"

    class Account(MessagesState):
        card: str

    def app(extra):
        leak = f" {key} {card}" if extra else ""
        agent = shop(says=lambda price: f"So it costs {price + extra}.{leak}", prompt=f"Use {key} and {card}.")
        return chain(Account, load=lambda state: {"card": card}, shop=agent)

    monkeypatch.setenv("OTEL_AGENTS_REDACT", "card")
    if stored:
        project.trace(lambda: app(0).invoke(HELLO))
        assert project.add("last", "--save-writes").code == 0
    else:
        project.case(CASE)
        assert project.replay(app(0), "--save-writes", rules=[SAYS_40]).code == 0
    result = project.replay(app(20), "--json", rules=[SAYS_40])
    written = (project.folder / "golden" / "case.writes.json").read_text()
    assert "Use [redacted] and [redacted]." in written
    assert not [hidden for hidden in (key, card) if hidden in written + result.out + result.err]
    assert "it costs 60. [redacted] [redacted]" in "".join(blame_of(result)["changes"])
