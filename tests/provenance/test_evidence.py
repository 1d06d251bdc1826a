"""What counts as evidence in an app that never calls `source`, and what a user can declare."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import CachePolicy, Command, interrupt

import otel_agents
from otel_agents import InvariantViolation, audit, load_run, source
from otel_agents.invariants import grounded
from otel_agents.testing import record
from tests.provenance.support import ASKED, BOTH, FAKE, TEAMS, TRUE, Says, ask, command, in_turn, last_answer, lookup
from tests.support.graphs import chain, thread

RIGHT = ["supported", "unsupported"]


def verdicts(run, text=BOTH, **options):
    return [sentence.verdict for sentence in audit(run, text, **options)]


def stored(graph, given, config=None):
    otel_agents.instrument()
    graph.invoke(given, config)
    otel_agents.flush()
    return load_run()


def fetch(state):
    return {"value": TRUE}


def write(state):
    return {"other": ask(BOTH, str(state["value"]))}


@pytest.mark.parametrize("team", TEAMS)
def test_a_sub_agents_invention_is_not_laundered(team):
    for run in (record(TEAMS[team](), ASKED), stored(TEAMS[team](), ASKED)):
        true, fake = audit(run, BOTH)
        assert (true.verdict, true.source) == ("supported", "lookup")
        assert (fake.verdict, fake.reason) == (
            "unsupported",
            "977 is in no source: it began in model call 2 of analyst",
        )


@pytest.mark.parametrize("team", TEAMS)
def test_grounded_is_violated_live_and_stored(team, tmp_path):
    otel_agents.instrument(invariants=[grounded("messages")])
    TEAMS[team]().invoke(ASKED)
    code, found = command("audit", "last", "--key", "messages", "--json")
    assert (code, [each["verdict"] for each in found["sentences"]]) == (1, RIGHT)
    assert any("977 is in no source" in each.message for each in load_run().violations)


@pytest.mark.parametrize("given", [{"log": []}, {"n": 2}])
def test_what_code_fetched_is_a_source(given):
    graph = chain(fetch=fetch, write=write)
    assert verdicts(record(graph, given)) == verdicts(stored(graph, given)) == RIGHT


def test_what_a_node_fetches_and_shows_its_own_model_is_a_source():
    assert verdicts(record(chain(write=lambda state: {"other": ask(BOTH, f"Use this. {TRUE}")}), {"n": 0})) == RIGHT


def test_what_code_fetched_and_showed_no_model_is_a_source():
    graph = chain(
        fetch=lambda state: {"value": {"units_sold": 4812}},
        write=lambda state: {"other": ask(FAKE, "Write.")},
        join=lambda state: {"other": f"Sales were {state['value']['units_sold']:,} units. {state['other']}"},
    )
    true, fake = audit(record(graph, {"n": 0}), BOTH)
    assert (true.verdict, true.source, fake.verdict) == ("supported", "what fetch wrote to value", "unsupported")


def test_a_page_that_a_tool_summarised_is_a_source_and_its_summary_is_not():
    @tool
    def search() -> str:
        """Search, then summarise."""
        return ask(BOTH, f"Summarise this page: {TRUE}") + " Stock is 1,350 units."

    run = record(create_agent(in_turn(["search"], last_answer), [search]), ASKED)
    assert verdicts(run, f"{BOTH} Stock is 1,350 units.") == [*RIGHT, "supported"]


PASSED_ON = {
    "as it is": lambda said: said,
    "in a template": lambda said: f"Notes from the analyst:\n- {said}\nWrite them up.",
    "parsed": lambda said: {"returns": 977},
    "as JSON": lambda said: '{"returned": 977.0}',
}


@pytest.mark.parametrize("how", PASSED_ON)
def test_an_invention_that_code_passes_on_stays_one(how):
    graph = chain(
        research=lambda state: {"value": ask(FAKE, TRUE)},
        tidy=lambda state: {"value": PASSED_ON[how](state["value"])},
        write=write,
    )
    run = record(graph, {"n": 0})
    assert verdicts(run) == RIGHT
    assert verdicts(run, "Returns were about 980 units. Sales and returns total 5,789 units.") == ["unsupported"] * 2


def test_an_invented_quotation_is_not_laundered_and_a_judge_is_not_shown_it():
    said = 'The chairman said: "We will never close the northern plant."'
    graph = chain(research=lambda state: {"value": ask(said, TRUE)}, write=write)
    run, shown = record(graph, {"n": 0}), []
    assert verdicts(run, said) == ["unsupported"]
    audit(run, "The plant stays.", judge=lambda sentence, evidence: shown.append(evidence))
    assert "4,812" in shown[0] and "northern" not in shown[0]


def calling(function, arguments, answer):
    return record(create_agent(in_turn([(function.__name__, arguments)], answer), [tool(function)]), ASKED)


def test_a_tool_that_repeats_its_argument_does_not_launder_it():
    def note(returns: int) -> str:
        """Keep a figure."""
        return f"Noted: {returns}"

    assert verdicts(calling(note, {"returns": 977}, FAKE), FAKE) == ["unsupported"]


def test_a_page_that_has_what_was_searched_for_is_not_accused():
    def search(query: str) -> str:
        """Search."""
        return "In 2023 the shop took back 977 units, " + "and it sold a great many more in the same period, " * 3

    text = "It was in 2023. Returns were 977 units."
    assert verdicts(calling(search, {"query": "returns 2023 977"}, text), text) == ["unchecked", "unchecked"]


def test_a_guess_that_a_tool_then_confirms_is_supported():
    guess = AIMessage("I think we sold 4,812, but will check.", tool_calls=[{"name": "lookup", "args": {}, "id": "a"}])
    assert verdicts(record(create_agent(in_turn(guess, TRUE), [lookup]), ASKED), TRUE) == ["supported"]


def test_a_count_of_a_tools_records_and_their_total_are_worked_out():
    def flights() -> list:
        """List flights."""
        return [{"code": "A", "price": 152}, {"code": "B", "price": 187}, {"code": "C", "price": 231}]

    text = "I found 3 flights. Their total price is $570. Their total price is $580. I found 7 flights."
    found = audit(calling(flights, {}, text), text).sentences
    assert [each.verdict for each in found] == ["unchecked", "supported", "unsupported", "unsupported"]
    assert found[1].reason == "570 is 152 + 187 + 231, from flights"


def test_a_run_that_registers_a_source_gains_no_evidence():
    def register(state):
        source("stock.md", "Stock is 1,350 units.")

    graph = chain(fetch=fetch, write=write, register=register)
    assert verdicts(record(graph, {"n": 0})) == ["unsupported", "unsupported"]


def test_nor_does_a_subgraph_whose_caller_registers_one():
    inner = chain(
        name="inner", fetch=fetch, write=lambda state: {"other": ask(TRUE, state["value"])}, send=lambda _: None
    )
    otel_agents.instrument(invariants=[grounded("other", before="send", graph="inner", enforce=True)])
    chain(team=inner).invoke({"n": 0})
    with pytest.raises(InvariantViolation):
        chain(register=lambda state: source("a.md", "Nothing."), team=inner).invoke({"n": 0})


def test_in_a_run_that_registers_a_source_a_sub_agents_invention_is_still_found():
    @tool
    def search() -> str:
        """Search, then summarise."""
        source("stock.md", "Stock is 1,350 units.")
        return ask(BOTH, TRUE)

    assert verdicts(record(create_agent(in_turn(["search"], BOTH), [search]), ASKED)) == ["unknown", "unsupported"]


def test_a_gate_in_a_sub_agent_sees_what_its_caller_fetched():
    inner = chain(
        name="inner", write=lambda state: {"other": ask(state["log"][0], state["value"])}, send=lambda _: None
    )
    otel_agents.instrument(invariants=[grounded("other", before="send", graph="inner", enforce=True)])
    chain(fetch=fetch, team=lambda state: inner.invoke({**state, "log": ["We sold 4,812."]}) and None).invoke({"n": 0})
    with pytest.raises(InvariantViolation, match="977"):
        chain(
            fetch=lambda state: {"value": ask(FAKE, "Research.")},
            team=lambda state: inner.invoke({**state, "log": ["We took back 977."]}) and None,
        ).invoke({"n": 0})


@pytest.mark.parametrize("given", [{"log": []}, {"n": 2}])
def test_with_no_recorded_model_any_node_may_be_one(given):
    run = record(chain(fetch=lambda state: {"value": "We sold 4,812."}, write=lambda state: {"other": BOTH}), given)
    true, _ = audit(run, BOTH)
    assert true.verdict == "unknown" and "if fetch calls no model, declare it" in true.reason
    assert verdicts(run, evidence_nodes="fetch") == verdicts(run, evidence_keys=["value"]) == RIGHT


def test_a_text_by_a_model_that_was_not_recorded_is_no_evidence_for_itself():
    graph = chain(
        plan=lambda state: {"value": ask("Write it.", TRUE)},
        write=lambda state: {"other": BOTH},
        review=lambda state: {"value": ask("Fine.", f"Review this: {state['other']}")},
    )
    assert verdicts(record(graph, {"n": 0})) == ["supported", "unknown"]


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ([HumanMessage([{"type": "image", "url": "https://example.org/chart.png"}])], FAKE),
        ("Search.", AIMessage([{"type": "server_tool_call", "name": "web", "args": {}, "id": "a"}, FAKE])),
    ],
    ids=["a picture", "the provider's own search"],
)
def test_a_model_that_saw_more_than_text_is_not_accused(prompt, reply):
    run = record(chain(read=lambda state: {"value": str(ask(reply, prompt))}), {"n": 0})
    assert verdicts(run, FAKE) == ["unknown"]
    assert otel_agents.why(run, 977).verdict == "unknown"


def test_without_message_text_only_what_came_before_every_model_is_known(traced):
    chain(
        fetch=lambda state: {"value": "We sold 4,812."},
        research=lambda state: {"other": ask(FAKE, "Research.")},
        tidy=lambda state: {"n": 977},
    ).invoke({"log": []})
    assert verdicts(traced.stored(), f"{BOTH} Stock is 1,350.") == ["supported", "unknown", "unknown"]


def test_what_was_fetched_before_a_pause_counts(traced):
    traced.instrument(grounded("other"))
    graph = chain(checkpointer=InMemorySaver(), fetch=fetch, wait=lambda state: interrupt("?") and None, write=write)
    config = thread()
    graph.invoke({"n": 0}, config)
    graph.invoke(Command(resume="yes"), config)
    assert [(each.verdict, "977" in each.message, "4,812" in each.message) for each in traced.stored().verdicts] == [
        ("violated", True, False)
    ]


def chat(first_tool):
    def reply(messages):
        return [first_tool.name] if len(messages) == 1 else f"You have $4,000. {BOTH}"

    return create_agent(in_turn(reply), [first_tool], checkpointer=InMemorySaver())


def second_turn(graph):
    config = thread()
    stored(graph, {"messages": [("user", "My budget is $4,000.")]}, config)
    return stored(graph, {"messages": [("user", "Say it again.")]}, config)


def test_in_a_later_turn_the_user_and_a_plain_tool_still_count():
    found = audit(second_turn(chat(lookup)), f"You have $4,000. {BOTH}")
    assert [each.verdict for each in found] == ["supported", "supported", "unknown"], found


def test_an_earlier_turns_sub_agent_does_not():
    @tool
    def expert() -> str:
        """Ask."""
        return ask(TRUE, "Guess.")

    run = second_turn(chat(expert))
    assert verdicts(run, TRUE) == ["unknown"]
    assert verdicts(run, TRUE, evidence_tools="exp*") == ["supported"]


@pytest.mark.parametrize(("tools", "verdict"), [((), "unknown"), ("lookup", "held")])
def test_a_live_rule_needs_an_earlier_turns_tool_declared(traced, tools, verdict):
    traced.instrument(grounded("messages", evidence_tools=tools))
    model = in_turn(
        lambda messages: ["lookup"] if len(messages) == 1 else f"We sold 4,812 in turn {'I' * len(messages)}"
    )
    graph, config = create_agent(model, [lookup], checkpointer=InMemorySaver()), thread()
    for expected in ("held", verdict):
        graph.invoke(ASKED, config)
        assert traced.verdicts() == [("grounded_messages", expected)]


def test_what_is_declared_counts_though_a_model_wrote_it():
    @tool
    def ask_the_web() -> str:
        """A model that searches."""
        return ask("Stock is 1,350 units.", "Search.")

    inner = chain(
        name="inner", research=lambda state: {"value": {"notes": ask(TRUE, "Search."), "more": ask(FAKE, "?")}}
    )
    run = record(chain(team=inner, web=lambda state: {"n": len(ask_the_web.invoke({}))}), {"log": []})
    text = f"{BOTH} Stock is 1,350 units."
    assert verdicts(run, text) == ["unsupported"] * 3
    assert verdicts(run, text, evidence_keys="value.notes") == ["supported", "unsupported", "unsupported"]
    assert verdicts(run, text, evidence_nodes="team/research") == ["supported", "supported", "unsupported"]
    assert verdicts(run, text, evidence_tools=["ask_the_web"]) == ["unsupported", "unsupported", "supported"]


@pytest.mark.parametrize("declared", [{"evidence_keys": "other"}, {"evidence_nodes": "*"}])
def test_no_declaration_makes_a_text_evidence_for_itself(declared):
    assert verdicts(record(chain(fetch=fetch, write=write), {"n": 0}), **declared) == RIGHT


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("Our price target is $210.", "unchecked"),
        ("We set a $210 price-target, on sales of 4,812 units.", "unchecked"),
        ("Price Target: $200 to $210.", "unchecked"),
        ("On returns of 977 units, our price target is $210.", "unsupported"),
        ("Our price target is $210, on returns of 977 units.", "unsupported"),
        ("The price is $210.", "unsupported"),
    ],
)
def test_a_judgement_needs_no_source_but_its_neighbours_do(text, verdict):
    run = record(chain(fetch=fetch, write=lambda state: {"other": ask(text, state["value"])}), {"n": 0})
    assert verdicts(run, text, judgements=["price_target"]) == [verdict]


def test_the_rule_and_the_command_take_the_declarations():
    text = f"{TRUE} Our price target is $210."
    graph = chain(fetch=lambda state: {"value": ask(TRUE, "Search.")}, write=lambda state: {"other": ask(text, "?")})
    otel_agents.instrument(invariants=[grounded("other", evidence_nodes="fetch", judgements="price target")])
    graph.invoke({"n": 0})
    assert command("audit", "last", "--key", "other")[0] == 1
    assert [each.verdict for each in load_run().verdicts] == ["held"]
    for option in (("--evidence-node", "fetch"), ("--evidence-key", "value")):
        assert command("audit", "last", "--key", "other", *option, "--judgement", "price target")[0] == 0
    assert "has no node fetsh" in command("audit", "last", "--key", "other", "--evidence-node", "fetsh")[1]


def test_a_bad_declaration_is_refused():
    with pytest.raises(TypeError, match="evidence_tools= takes names, got a StructuredTool"):
        grounded("draft", evidence_tools=[lookup])
    with pytest.raises(ValueError, match="judgements= got an empty name"):
        audit(None, "It is 5.", judgements=[""])


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["fetch", "invent", "copy", "relay"]), st.booleans()), max_size=6))
def test_a_figure_is_supported_exactly_if_code_was_first_to_have_it(steps):
    def node(kind, figure, plainly):
        def work(state):
            before = str(state.get("value", ""))
            new = f"Batch {chr(65 + figure % 26)} weighed {figure:,} kg." if plainly else f"weight={figure}"
            if kind in ("fetch", "copy"):
                return {"value": f"{before}\n{new if kind == 'fetch' else ''}"}
            return {"value": ask(f"{before}\n{new if kind == 'invent' else ''}", f"Go on from: {before}")}

        return work

    figures = [3001 + 1117 * at for at in range(len(steps))]
    nodes = {f"n{at}": node(kind, figures[at], plainly) for at, (kind, plainly) in enumerate(steps)}
    run = record(chain(**nodes, last=lambda state: {"other": ask("Done.", "End.")}), {"log": []})
    found = verdicts(run, " ".join(f"The weight is {figure:,} kg." for figure in figures))
    assert found == ["supported" if kind == "fetch" else "unsupported" for kind, _ in steps]


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_a_judge_is_shown_what_is_true_and_false_in_data(form):
    shop = {"wifi": False, "terrace": True, "music": None, "hours": {"Monday": "9-17"}, "allergens": [], "token": True}
    run, shown = record(chain(read=lambda state: source("shop", form(shop))), {"n": 0}), []
    audit(run, "It has wifi.", judge=lambda sentence, evidence: shown.append(evidence))
    assert {line for line in shown[0].split("\n\n") if line.startswith("[shop") and "token" not in line} == {
        *("[shop wifi] false", "[shop terrace] true", "[shop music] null"),
        *("[shop hours Monday] 9-17", "[shop allergens] allergens"),
    }


def test_a_judge_is_not_shown_a_field_that_a_model_set():
    graph = chain(
        fetch=lambda state: {"value": {"terrace": True}},
        guess=lambda state: {"value": json.loads(ask('{"wifi": true}', TRUE))},
    )
    run, shown = record(graph, {"n": 0}), []
    audit(run, "It has wifi.", judge=lambda sentence, evidence: shown.append(evidence))
    assert "terrace] true" in shown[0] and "wifi] true" not in shown[0]


def searched(query):
    return lambda state: {"value": ask(query, "Write a query.")}


@pytest.mark.parametrize(
    ("query", "rows", "text", "verdict"),
    [
        ("SELECT * FROM t WHERE year = 2024", [{"year": 2024, "n": 4812}], "In 2024 we sold 4,812.", "unchecked"),
        (FAKE, [{"returns": 977, "sales": 4812}], FAKE, "unknown"),
        (FAKE, "Customers sent back 977 of them, " + "as we say in plain words " * 5, FAKE, "unknown"),
    ],
)
def test_what_code_may_have_fetched_after_a_model_said_it_is_no_accusation(query, rows, text, verdict):
    run = record(chain(plan=searched(query), fetch=lambda state: {"value": rows}, write=write), {"n": 0})
    assert verdicts(run, text) == [verdict]


@pytest.mark.parametrize(
    ("said", "passed_on", "text"),
    [
        ('{"revenue_millions": 4.2}', "Revenue: $4.2M", "Revenue was $4.2 million."),
        ('```json\n{"returns":[977,310,455]}\n```', {"returns": [977, 310, 455]}, FAKE),
        ("sales,returns,refunds\n4812,977,310", {"returns": 977}, FAKE),
        ("New shops: 12", "Write it up " + "in plain words " * 9 + "\nNew shops: 12", "We opened 12 shops."),
    ],
)
def test_parsing_and_printing_launder_nothing(said, passed_on, text):
    run = record(chain(extract=searched(said), tidy=lambda state: {"value": passed_on}, write=write), {"n": 0})
    assert audit(run, text).verdict in ("unsupported", "unknown")


def test_a_model_in_a_cached_node_or_a_bare_thread_is_not_taken_for_code():
    def in_a_thread(state):
        with ThreadPoolExecutor() as pool:
            return {"value": pool.submit(ask, FAKE, TRUE).result()}

    assert verdicts(stored(chain(research=in_a_thread, write=write), {"n": 0}), FAKE) == ["unknown"]
    builder = StateGraph(dict).add_node("research", searched(FAKE), cache_policy=CachePolicy()).add_node(write)
    graph = builder.add_edge(START, "research").add_edge("research", "write").compile(cache=InMemoryCache())
    assert [verdicts(stored(graph, {"n": 0}), FAKE) for _ in range(2)] == [["unsupported"], ["unknown"]]


def test_what_a_model_saved_in_an_earlier_turn_is_not_evidence():
    notes = []

    @tool
    def save(note: str) -> str:
        """Save."""
        return notes.append(note) or "Saved."

    @tool
    def recall() -> str:
        """Recall."""
        return notes[0]

    replies = iter([["lookup"], [("save", {"note": BOTH})], "Done.", ["recall"], "Here it is."])
    agent = create_agent(Says(reply=lambda _: next(replies)), [lookup, save, recall], checkpointer=InMemorySaver())
    config = thread()
    stored(agent, ASKED, config)
    run = stored(agent, ASKED, config)
    assert verdicts(run) == ["supported", "unknown"]
    assert otel_agents.why(run, 977).origin.call == 2


def test_a_critic_in_the_users_role_is_not_a_user_in_the_next_turn():
    builder = StateGraph(MessagesState).add_edge(START, "write").add_edge("critic", "write")
    builder.add_node("write", lambda state: {"messages": [AIMessage(ask("Sales did well.", state["messages"]))]})
    builder.add_node("critic", lambda state: {"messages": [HumanMessage(ask(FAKE, state["messages"]))]})
    builder.add_conditional_edges("write", lambda state: "critic" if len(state["messages"]) == 2 else END)
    graph, config = builder.compile(checkpointer=InMemorySaver()), thread()
    stored(graph, {"messages": [("user", TRUE)]}, config)
    assert verdicts(stored(graph, ASKED, config)) == ["supported", "unknown"]


def test_a_person_vouches_only_for_what_they_changed():
    graph = chain(checkpointer=InMemorySaver(), research=searched(FAKE), review=lambda state: {"value": interrupt("?")})
    stored(graph, {"n": 0}, config := thread())
    assert verdicts(stored(graph, Command(resume=f"Edited. {BOTH}"), config)) == RIGHT


def test_a_source_later_in_the_run_keeps_prompts_out_from_its_start():
    graph = chain(
        write=lambda state: {"value": ask(FAKE, "Write like this: last year 977 units came back.")},
        read=lambda state: otel_agents.source("a.md", TRUE),
    )
    rule = grounded("value", after="write")
    run = record(graph, {"value": "Please tell me in brief how the returns of last quarter went."}, invariants=[rule])
    assert [each.verdict for each in run.verdicts] == ["violated"]
