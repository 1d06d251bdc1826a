"""`audit` and `grounded`: evidence, gaps, judges and the command."""

import sys
from collections import OrderedDict, defaultdict, deque

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

import otel_agents
from otel_agents import InvariantViolation, audit
from otel_agents.invariants import grounded
from tests.provenance.support import agent, command, reader, run_of
from tests.support.graphs import chain, thread

NOTES = {"a.md": "Tea is popular.\n\nWe sold 1,200 cups of tea.", "old.md": "We sold 900 cups."}
READ = reader(NOTES, rejected=["old.md"])


def verdicts(run, text, **options):
    return [sentence.verdict for sentence in audit(run, text, **options)]


def test_a_rejected_source_supports_nothing(traced):
    first, second = audit(run_of(READ), "We sold 900 cups. We sold some (source: old.md, paragraph 1).")
    assert (first.verdict, first.reason) == (
        "unsupported",
        "900 is only in old.md, paragraph 1, which reader rejected: too old",
    )
    assert second.verdict == "miscited"


def test_the_input_and_observations_support_but_an_agents_words_do_not(traced):
    watch = otel_agents.traceable(lambda state: otel_agents.observe("load", 0.72) or state)
    run = run_of(watch, agent("planner", plan="say 555"), state={"budget": 4000, "draft": "It is 777."})
    assert verdicts(run, "The budget is $4,000. Load is 72%. It is 555.") == ["supported", "supported", "unsupported"]
    assert verdicts(run, "It is 777.") == ["unsupported"]


def test_a_tool_supports_what_it_found_but_not_what_it_was_told(traced):
    @tool
    def search(query: str) -> dict:
        """Search."""
        return {"query": query, "hits": [{"file": "shop.md", "sold": 1200}]}

    run = otel_agents.testing.record(chain(ask=lambda state: {"value": bool(search.invoke("555 cups"))}), {"n": 0})
    text = "We sold 1,200 (source: shop.md, paragraph 4). We sold 555 cups. We sold 777."
    assert verdicts(run, text) == ["supported", "unchecked", "unsupported"]


def test_a_tools_answer_counts_even_if_its_call_was_not_seen(traced):
    messages = [{"role": "tool", "content": "1200 cups"}, {"role": "assistant", "content": "555 cups"}]
    run = run_of(agent("bot", messages=messages))
    assert verdicts(run, "We sold 1,200. We sold 555.") == ["supported", "unsupported"]


def test_an_earlier_reply_in_the_input_is_no_evidence(traced):
    for reply in (("assistant", "We sold 777."), AIMessage("We sold 777."), {"role": "ai", "content": "We sold 777."}):
        run = run_of(agent("bot"), state={"messages": [("user", "I bought 555."), reply]})
        assert verdicts(run, "You bought 555. We sold 777.") == ["supported", "unknown"]


@pytest.mark.parametrize(
    "hold",
    [
        lambda asked, reply: deque([asked, AIMessage(reply)]),
        lambda asked, reply: OrderedDict(first=asked, second=AIMessage(reply)),
        lambda asked, reply: defaultdict(list, chat=[asked, ("assistant", reply)]),
        lambda asked, reply: [asked, OrderedDict(role="assistant", content=reply)],
    ],
    ids=["deque", "ordered dict", "defaultdict", "the reply is an ordered dict"],
)
def test_an_earlier_reply_is_no_evidence_whatever_holds_it(traced, hold):
    live = run_of(agent("bot"), state={"history": hold("I bought 555.", "We sold 777.")})
    for run in (live, *traced.stored_runs()):
        assert verdicts(run, "You bought 555. We sold 777.") == ["supported", "unknown"]


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (lambda: chain(invent=lambda state: {"value": "We sold 777."}).invoke({"n": 0})["value"], "unknown"),
        (lambda: FakeListChatModel(responses=["We sold 777."]).invoke("?").content, "unsupported"),
    ],
)
def test_an_agent_behind_a_tool_is_no_source(traced, answer, verdict):
    @tool
    def expert() -> str:
        """Ask."""
        return answer()

    run = otel_agents.testing.record(chain(ask=lambda state: {"value": expert.invoke({})}), {"n": 0})
    assert verdicts(run, "We sold 777.") == [verdict]
    assert verdicts(traced.stored(), "We sold 777.") == ["unknown"]  # its spans have no message text


def test_what_a_person_edited_during_a_pause_counts():
    otel_agents.instrument(invariants=[grounded("other")])
    graph = chain(
        checkpointer=InMemorySaver(),
        read=lambda state: otel_agents.source("a.md", NOTES["a.md"]) or {"value": 555},
        wait=lambda state: interrupt("?"),
        write=lambda state: {"other": f"We sold {state['n']}. We sold {state['value']}."},
    )
    config = thread()
    graph.invoke({"n": 0}, config)
    graph.update_state(config, {"n": 777}, as_node="wait")
    graph.invoke(None, config)
    found = command("audit", "last", "--key", "other", "--json")[1]["sentences"]
    assert [each["verdict"] for each in found] == ["supported", "unsupported"]
    shown = command("show", "last")[1]
    assert "555 is in no source" in shown and "777 is in no source" not in shown


def test_what_the_pipelines_code_added_is_not_called_unsupported(traced):
    plan = otel_agents.traceable(lambda state: "say 555", name="plan")
    run = run_of(READ, lambda state: {**state, "plan": plan(state), "row": "777 pots"}, agent("writer"))
    assert verdicts(run, "We sold 777. We sold 555.") == ["unknown", "unsupported"]


def test_what_was_cut_decides_nothing(traced):
    traced.instrument(max_string_length=64)
    long = "We sold 40 pots.\n\n" + "x " * 20 + "sold 1200 cups.\n\nAnd 77 mugs."
    live = run_of(reader({"a.md": long}))
    text = "We sold 40 pots. We sold 1200. We sold 1. "
    text += "We sold 77 (source: a.md, paragraph 3). We sold 41 (source: a.md, paragraph 1)."
    assert verdicts(live, text) == ["supported", "supported", "unsupported", "supported", "contradicted"]
    assert verdicts(traced.stored(), text) == ["supported", "unknown", "unknown", "unknown", "contradicted"]


def test_missing_spans_and_shapes_decide_nothing(traced):
    text = "We sold 1,200 cups. We sold 5,000 (source: a.md, paragraph 2)."
    run_of(READ, agent("writer", draft=text))
    (run,) = traced.stored_runs([span for span in traced.spans if span.name != "node reader"])
    assert verdicts(run, text) == ["unknown", "unknown"]
    traced.instrument(capture="shape")
    run_of(READ, agent("writer", draft=text))
    assert verdicts(traced.stored(), text) == ["unknown", "unknown"]
    assert traced.judge_stored(grounded("draft")) == [("grounded_draft", "unknown")]


def test_with_no_source_or_no_run_nothing_is_unsupported(traced):
    assert verdicts(run_of(agent("writer")), "It is 555.") == verdicts(None, "It is 555.") == ["unknown"]


def test_sources_from_before_a_pause_count(traced):
    traced.instrument(grounded("value"))
    graph = chain(
        checkpointer=InMemorySaver(),
        read=lambda state: otel_agents.source("a.md", NOTES["a.md"]),
        write=lambda state: {"value": f"We sold 1,200 cups at ${interrupt('price?')}."},
    )
    config = thread()
    graph.invoke({"n": 0}, config)
    graph.invoke(Command(resume=35), config)
    assert traced.verdicts() == [("grounded_value", "held")]
    graph.invoke({"n": 0}, config)
    assert verdicts(traced.stored(), "The price was $35.") == ["unknown"]


def test_own_citation_forms(traced):
    form = r"\{\{(?P<source>[\w.]+)#(?P<paragraph>\d+)\}\}"
    assert verdicts(run_of(READ), "1,200 cups {{a.md#2}}. More {{a.md#7}}.", citations=form) == [
        "supported",
        "miscited",
    ]
    with pytest.raises(ValueError, match="needs a group"):
        grounded("draft", citations=r"\[\d\]")


def test_a_function_as_the_judge(traced):
    def judge(sentence, evidence):
        return None if "?" in sentence else "coffee" not in sentence and "popular" in evidence

    run, text = run_of(READ), "People like tea. People like coffee. Why? We sold 1,200 cups of coffee."
    assert verdicts(run, text) == ["unchecked", "unchecked", "unchecked", "supported"]
    judged = audit(run, text, judge=judge).sentences
    assert [each.verdict for each in judged] == ["supported", "unsupported", "unchecked", "unsupported"]
    assert (judged[0].source, judged[0].paragraph, judged[0].checked) == ("a.md", 1, ("meaning",))


def test_a_chat_model_as_the_judge(traced):
    model = FakeListChatModel(responses=["**Supported**.", "UNSUPPORTED", "Not supported, I think"])
    assert verdicts(run_of(READ), "Tea sells (source: a.md, paragraph 1). " * 3, judge=model) == [
        *("supported", "unsupported", "unknown")
    ]


@pytest.mark.parametrize("judge", [lambda *_: 1 / 0, lambda *_: "no"])
def test_a_judge_that_fails_decides_nothing(traced, judge):
    assert verdicts(run_of(READ), "Tea sells.", judge=judge) == ["unknown"]


def test_grounded_names_the_writer_and_agrees_with_the_stored_run(traced):
    rule = grounded("article.body")
    traced.instrument(rule)
    run = run_of(READ, agent("writer", article={"body": "We sold 2,100 cups."}), agent("reviewer", ok=True))
    assert [(v.nodes, "2,100" in v.message) for v in run.violations] == [(("writer",), True)]
    assert traced.judge_stored(rule) == [("grounded_article.body", "violated")]
    assert run_of(agent("unrelated")).verdicts == []


def test_grounded_as_a_gate(traced):
    traced.instrument(grounded(lambda state: state["draft"], before="publish", enforce=True))
    assert run_of(READ, agent("writer", draft="We sold 1200."), agent("publish")).ran("publish")
    with pytest.raises(InvariantViolation, match="1300"):
        run_of(READ, agent("writer", draft="We sold 1300."), agent("publish"))


def test_grounded_on_messages_takes_the_last_reply(traced):
    traced.instrument(grounded("messages"))
    for answer in ("40", "41"):
        reply = AIMessage([{"type": "text", "text": f"You have {answer} pots."}])
        chain(MessagesState, bot=lambda state, reply=reply: {"messages": [reply]}).invoke(
            {"messages": [HumanMessage("I have 40 pots")]}
        )
    assert [run.violated for run in traced.stored_runs()] == [False, True]


@pytest.mark.parametrize(
    ("draft", "options", "code"),
    [
        ("We sold 1,200 cups.", {}, 0),
        ("We sold 2,100 cups.", {}, 1),
        ("Tea sells.", {}, 3),
        ("We sold 1,200 cups.", {"redact": ["draft"]}, 3),
        ("We sold 1,200 cups. " * 3 + "In 1,200 shops.", {"max_string_length": 64}, 3),
        ("We sold 2,100 cups. " * 9, {"max_string_length": 64}, 1),
    ],
)
def test_the_commands_exit_code(draft, options, code):
    otel_agents.instrument(**options)
    run_of(READ, agent("writer", draft=draft))
    assert command("audit", "last", "--key", "draft")[0] == code


def test_the_commands_options(tmp_path):
    otel_agents.instrument()
    run_of(READ, agent("writer", draft="Tea sells <a.md>.", n=1), agent("editor", draft="[red]We sold 5,000\x1b[2J."))
    (tmp_path / "judge.py").write_text("def agree(sentence, evidence): return True")
    options = ("--step", 2, "--judge", f"{tmp_path}/judge.py:agree", "--citation", "<(?P<source>.*)>", "--json")
    code, found = command("audit", "last", "--key", "draft", *options)
    assert (code, found["writers"], found["sentences"][0]["checked"]) == (0, ["writer"], ["citations", "meaning"])
    assert r"[red]We sold 5,000\x1b[2J." in command("audit", "last", "--key", "draft")[1]
    for bad, cause in ((["draf"], "its keys are"), (["n"], "no text"), (["draft", "--step", 9], "no step 9")):
        code, message = command("audit", "last", "--key", *bad)
        assert code == 2 and cause in message


def test_the_nli_judge_names_its_extra(traced, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"otel-agents\[nli\]"):
        otel_agents.nli_judge()
