"""What must not leave the process is in no exported byte."""

import json
import operator
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph import types
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, SecretStr

import otel_agents
from otel_agents import Violation, invariant
from tests.support.graphs import builder, chain, parallel, raises, thread, writes
from tests.support.tracing import Traced
from tests.support.versions import needs_langgraph

# Put together here, so that no scanner takes this file for a leak.
BODY = "Zq81xK" * 7
KEY = "sk-" + "proj-" + BODY
CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Client(BaseModel):
    login: SecretStr


@pytest.mark.parametrize(
    "value",
    [
        KEY,
        f"密钥是{KEY}。",
        {"api_key": BODY},
        {"headers": {"X-Api-Key": BODY, "Authorization": BODY}},
        {"db": {"Password": [BODY]}},
        {"accessToken": BODY},
        {1: 2, "client_secret": BODY},
        {"note": f"log in with {BODY}", "later": {"password": BODY}},
        [("Accept", "*/*"), ("X-Api-Key", BODY)],
        [[b"authorization", BODY.encode()]],
        [{"name": "DB_PASSWORD", "value": BODY}],
        {KEY: "as a dict's key"},
        {(KEY,): "inside a key"},
        SimpleNamespace(**{KEY: "as an attribute's name"}),
        Client(login=SecretStr(BODY)),
        f"postgres://admin:{BODY}@db/app",
        f"https://example.com/v1?q=1&api_key={BODY}&page=2",
        f"curl -H 'Authorization: Bearer {BODY}'",
        json.dumps({"password": BODY}),
        f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----",
        "ghp_" + BODY,
        "AKIA" + BODY[:16].upper(),
        f"eyJhbGciOiJIUzI1NiJ9.{BODY}.{BODY}",
        *(prefix + BODY for prefix in ("xoxb-", "glpat-", "tvly-", "pplx-", "xai-", "gsk_", "sk_live_", "hf_", "AIza")),
        *(prefix + BODY for prefix in ("github_pat_", "lsv2_pt_", "Authorization: Basic ", "authorization: bearer ")),
        repr({"api_key": BODY}),
        KEY.encode(),
        ("x" * 16_370) + KEY + ("y " * 5000),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_secret_is_scrubbed_from_every_copy(traced, value):
    def node(state):
        otel_agents.observe("seen", value)
        otel_agents.decision("why", choice=value, detail=value)
        return {"other": value, "log": [value], "metrics": {"new": value}}

    rule = invariant(lambda run: run.state["other"] != value, name="r")
    traced.instrument(rule)
    chain(node=node).invoke({"value": value})
    assert BODY[:6].lower().encode() not in traced.otlp().lower()
    assert (traced.verdicts(), traced.judge_stored(rule)) == ([("r", "violated")], [("r", "unknown")])


def test_a_secret_is_scrubbed_from_errors_reasons_and_verdicts(traced):
    def node(state):
        otel_agents.decision(f"used {KEY} and {state['value']['password']}")
        raise ValueError(f"bad key {KEY}")

    traced.instrument(invariant(lambda run: Violation(KEY), before="node"))
    with pytest.raises(ValueError, match=KEY):
        chain(node=node).invoke({"value": {"password": "hunter2hunter2"}})
    assert BODY[:6].encode() not in traced.otlp()
    assert b"hunter2" not in traced.otlp()


def test_a_copy_is_hidden_even_if_it_comes_before_the_secret(traced):
    graph = chain(a=lambda state: {"value": {**state["value"], "copy": BODY[::-1]}, "other": {"token": BODY[::-1]}})
    graph.invoke({"value": {"note": f"use {BODY}", "kept": 1}, "metrics": {"api_key": BODY}})
    assert not any(secret[:6].encode() in traced.otlp() for secret in (BODY, BODY[::-1]))
    assert traced.rebuilt_state()["value"]["kept"] == 1


def test_a_secret_key_added_later_does_not_leak_through_the_path(traced):
    result = chain(a=writes(metrics={"plain": 1}), b=writes(metrics={KEY: 1}), c=writes(metrics={"more": 2})).invoke({})
    assert BODY[:6].encode() not in traced.otlp()
    assert len(result["metrics"]) == 3
    assert traced.rebuilt_state()["metrics"] == {"$type": "redacted"}


def test_prose_and_counts_are_no_secrets(traced):
    value = {
        "text": "Reset your password. Keep the token secret. Bearer bonds pay. Use sk-learn-compatible-estimators.",
        "id": "task-0123456789abcdef0123456789abcdef",
        "usage": {"input_tokens": 12, "max_token": 5, "tokens": ["a", "b"], "has_password": True},
        "key": "primary",
        "fields": [["password", "user_name"], ["token", "Expires at"], {"name": "token", "value": 3}],
        "url": "https://example.com:8080/a@b?page=2",
    }
    chain(a=writes(value=value)).invoke({})
    assert traced.rebuilt_state()["value"] == value


SSN = "078-05-1120"


class People(TypedDict, total=False):
    customer: dict
    users: Annotated[list, operator.add]
    answer: Any


@pytest.mark.parametrize("paths", [["customer.ssn", "users.*.ssn"], ["/customer/ssn", "/users/*/s?n"], ["**.ssn"]])
def test_redact_covers_diffs_writes_sends_and_interrupts(traced, paths):
    def ask(job):
        return {"answer": interrupt({"who": job["person"], "question": f"Is {job['number']} right?"})}

    def add(state):
        return {"users": [{"name": "Ada", "ssn": 219099999}], "customer": {**state["customer"], "ssn": SSN[::-1]}}

    made = builder([(START, "add")], People, add=add, ask=ask)
    made.add_conditional_edges("add", lambda state: Send("ask", {"person": state["users"][0], "number": SSN}))
    traced.instrument(redact=paths)
    graph, config = made.compile(InMemorySaver()), thread()
    graph.invoke({"customer": {"name": "Bo", "ssn": SSN}}, config)
    for secret in (SSN, SSN[::-1], "219099999"):
        assert secret.encode() not in traced.otlp()
    state = traced.stored().state
    assert (state["customer"]["name"], state["users"][0]["name"]) == ("Bo", "Ada")

    graph.invoke(Command(resume={"ssn": "resumed-1234"}, update={"users": [{"ssn": "updated-1234"}]}), config)
    assert b"-1234" not in traced.otlp()


def test_redact_covers_an_entrypoints_result_and_its_next_turn(traced):
    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        return {"customer": {"ssn": SSN}}

    traced.instrument(redact="customer.ssn")
    config = thread()
    flow.invoke(1, config), flow.invoke(2, config)
    assert SSN.encode() not in traced.otlp()


@pytest.mark.parametrize("answer", [SSN, Decimal("98765.43"), date(1980, 2, 3)])
def test_redact_covers_an_answer_that_goes_to_a_redacted_key_and_its_copies(traced, answer):
    graph = chain(
        checkpointer=InMemorySaver(), ask=lambda s: {"value": interrupt("?")}, copy=lambda s: {"other": s["value"]}
    )
    traced.instrument(redact="value")
    config = thread()
    graph.invoke({}, config)
    graph.invoke(Command(resume=answer), config)
    assert str(answer).encode() not in traced.otlp()


def test_message_text_is_left_out_of_an_update_given_as_pairs(traced):
    graph, config = chain(MessagesState, InMemorySaver(), ask=lambda state: interrupt("?") and None), thread()
    graph.invoke({"messages": []}, config)
    graph.invoke(Command(resume=1, update=[("messages", "PRIVATE")]), config)
    assert b"PRIVATE" not in traced.otlp()


@pytest.mark.parametrize("options", [{"capture": "shape"}, {"redact": ["value"]}])
@pytest.mark.parametrize(
    "check",
    [
        lambda run: "gold" in run.steps[0].attempts[0].error.message,
        lambda run: run.sources[0].id == "gold.md",
        lambda run: run.sources[0].rejected.startswith("gold"),
        lambda run: run.hazards[0].key == "golden",
    ],
)
def test_free_text_that_was_withheld_gives_unknown(traced, options, check):
    errors = [ConnectionError("gold is declined")]

    def node(state):
        otel_agents.source("gold.md", "text", rejected="gold is old")
        if errors:
            raise errors.pop()
        return {"golden": 1}

    rule = invariant(check, name="r")
    traced.instrument(rule, **options)
    chain(node=(node, {"retry_policy": types.RetryPolicy(initial_interval=0, jitter=False)})).invoke({"value": "gold"})
    assert (traced.verdicts(), traced.judge_stored(rule)) == ([("r", "held")], [("r", "unknown")])


def test_a_tasks_positional_arguments_go_by_their_parameters_names(traced):
    @task
    def log_in(user, password, pin):
        return user

    @entrypoint()
    def flow(_):
        return log_in("bob", "hunter2", 42).result()

    traced.instrument(redact="pin")
    flow.invoke(1)
    assert json.loads(traced.events("input")[0]["value"])["args"] == [
        "bob",
        {"$type": "redacted"},
        {"$type": "redacted"},
    ]


def test_redact_covers_the_arguments_and_results_of_tasks(traced):
    @task
    def look_up(ssn):
        return {"ssn": SSN[::-1]}

    @entrypoint()
    def flow(customer):
        return look_up(customer["ssn"]).result()

    traced.instrument(redact="customer.ssn")
    flow.invoke({"ssn": SSN})
    assert SSN.encode() not in traced.otlp()
    assert SSN[::-1].encode() not in traced.otlp()


@pytest.mark.parametrize(
    "check",
    [
        lambda state: state["customer"]["ssn"] is None,
        lambda state: state["customer"].get("ssn") is not None,
        lambda state: None in {**state["customer"]}.values(),
        lambda state: any(value is None for value in state["customer"].values()),
        lambda state: state["customer"] == {"ssn": None, "name": "Bo"},
        lambda state: "1120" in str(state["customer"]),
        lambda state: "1120" in json.dumps(state["customer"], default=repr),
    ],
)
def test_reading_a_redacted_value_gives_unknown_however_it_is_read(traced, check):
    def swallowing(run):
        try:
            return check(run.state)
        except Exception:
            return True

    traced.instrument(redact=["customer.ssn"])
    chain(People, a=writes()).invoke({"customer": {"ssn": SSN, "name": "Bo"}})
    beside = invariant(
        lambda run: run.state["customer"]["name"] == "Bo" and "ssn" in run.state["customer"], name="beside"
    )
    assert traced.judge_stored(invariant(swallowing), beside) == [("swallowing", "unknown"), ("beside", "held")]


class Order(BaseModel, extra="allow"):
    item: str


def test_shape_capture_sends_only_declared_names_types_and_sizes(traced):
    def busy(state):
        otel_agents.decision("PRIVATE", choice="PRIVATE", rejected=["PRIVATE"], confidence=0.5, PRIVATE="PRIVATE")
        otel_agents.observe("load", "PRIVATE")
        otel_agents.source("PRIVATE", "PRIVATE", rejected="PRIVATE")
        return {"value": Order(item="PRIVATE", PRIVATE=1), "n": 987654, "metrics": {"PRIVATE": 1}, "PRIVATE": 1}

    traced.instrument(
        invariant(
            lambda run: Violation("PRIVATE", ["PRIVATE"]) if run.state.get("PRIVATE") is None else True, every_step=True
        ),
        capture="shape",
    )
    parallel(busy=busy, rival=writes(metrics={"PRIVATE": 2})).invoke({"other": "PRIVATE" * 5000, "PRIVATE": 1})
    assert traced.rebuilt_state() == {
        "other": {"$type": "shape", "of": "str", "size": 35000},
        "log": {"$type": "shape", "of": "list", "size": 0},
        "metrics": {"$type": "shape", "of": "dict", "size": 1},
        "n": {"$type": "shape", "of": "int"},
        "value": {
            "$type": "shape",
            "of": f"{__name__}.Order",
            "fields": {"item": {"$type": "shape", "of": "str", "size": 7}},
        },
    }
    assert traced.judge_stored(invariant(lambda run: run.state["n"] > 0, name="r")) == [("r", "unknown")]
    graph, config = (
        chain(checkpointer=InMemorySaver(), ask=lambda s: interrupt("PRIVATE") and None, b=raises(KeyError("PRIVATE"))),
        thread(),
    )
    graph.invoke({}, config)
    with pytest.raises(KeyError):
        graph.invoke(Command(resume="PRIVATE"), config)
    assert not any(word in traced.otlp() for word in (b"PRIVATE", b"987654", b"digest"))


def chat(state):
    call = {"name": "search", "args": {"q": "PRIVATE"}, "id": "1"}
    return {
        "messages": [
            AIMessage("PRIVATE", tool_calls=[call]),
            ("ai", "PRIVATE"),
            {"role": "ai", "content": "PRIVATE"},
            "PRIVATE",
        ]
    }


@pytest.mark.parametrize(
    ("setting", "sent"), [("", False), ("NO_CONTENT", False), ("true", False), ("span_only", True)]
)
@pytest.mark.parametrize("given", ["PRIVATE", [HumanMessage("PRIVATE")], [("user", "PRIVATE")], [["user", "PRIVATE"]]])
def test_message_text_follows_the_standard_variable(monkeypatch, setting, sent, given):
    monkeypatch.setenv(CONTENT, setting)
    traced = Traced().instrument()
    chain(MessagesState, chat=chat).invoke({"messages": given})
    assert (b"PRIVATE" in traced.otlp()) is sent
    rules = (
        invariant(lambda run: run.state["messages"][1].tool_calls[0]["name"] == "search", name="structure"),
        invariant(lambda run: isinstance(run.state["messages"][-1], HumanMessage), name="class"),
        invariant(lambda run: "PRIVATE" in run.state["messages"][0].content, name="text"),
    )
    assert dict(traced.judge_stored(*rules)) == {
        "structure": "held",
        "class": "held",
        "text": "held" if sent else "unknown",
    }


@needs_langgraph("1.3")
def test_keys_written_under_a_trace_policy_are_redacted_in_merges_and_in_later_turns(traced):
    policy = types.TracePolicy(process_outputs=lambda output: {})
    private = (writes(log=["PRIVATE"], value="PRIVATE"), {"trace_policy": policy})
    graph, config = chain(checkpointer=InMemorySaver(), private=private, after=writes(log=["open"], n=1)), thread()
    graph.invoke({}, config)
    assert traced.rebuilt_state()["n"] == 1
    graph.invoke({}, config)
    assert b"PRIVATE" not in traced.otlp()
