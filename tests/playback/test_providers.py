"""Apps on the providers' own clients are recorded against a loopback server, and played back once it has stopped."""

import asyncio
import difflib
import json
import re
import warnings

import openai
import pytest
import requests
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import BaseMessage
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy
from pydantic import BaseModel, ValidationError, create_model

from tests.playback.provider import KEY, Provider, turns
from tests.playback.support import HELLO, Out, one_node, said
from tests.regression.test_pytest_plugin import run_pytest
from tests.support.processes import write_script
from tests.support.versions import needs, needs_langgraph

REFUNDS = turns(("I will pay both.", [("refund", {"amount": 40}), ("refund", {"amount": 15})]), "Both are paid.")
GENERATED_ID = re.compile(r"\b(?:call|toolu|fc|rs|msg|req)_[A-Za-z0-9]{24}\b|\brecorded-\d+|[0-9a-f-]{36}")


class Verdict(BaseModel):
    """What to do about a complaint."""

    amount: int
    reason: str


WiderVerdict = create_model("Verdict", __base__=Verdict, __doc__=Verdict.__doc__, urgent=(bool, False))
VERDICT = Verdict(amount=40, reason="It came broken.")


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.stop()


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(amount: int) -> str:
        """Pay this many dollars back."""
        paid.append(amount)
        return f"Refunded ${amount}."

    return refund


@pytest.fixture
def round_trip(provider, offline):
    """Records a run, stops the server and plays the run back. Gives both last states, which must be alike."""

    def play(app, given, *arguments, run=None):
        live = offline.record(lambda: run(app, given) if run else app.invoke(given))
        provider.stop()
        (case,) = offline.replay(app, "--json", *arguments).json["cases"]
        assert case["offline"]["answered"] == case["offline"]["recorded"] > 0
        played = offline.states[-1].get("__end__", offline.states[-1])
        differences = difflib.unified_diff(readable(live), readable({key: played[key] for key in live}))
        assert not (shown := "\n".join(differences)), shown
        files = [path for path in offline.project.folder.rglob("*") if path.is_file()]
        assert [path for path in files if KEY.encode() in path.read_bytes()] == []
        return played

    return play


def readable(value):
    """All that an app can read of a value, less its times. Ids are numbered, so that equal ones must stay equal."""

    def plain(part):
        if isinstance(part, BaseMessage):
            fields = {name: it for name, it in part if name != "id"}
            varies = ("id", "created_at", "system_fingerprint")
            metadata = {
                name: type(it).__name__ if name in varies else it for name, it in part.response_metadata.items()
            }
            return fields | {"response_metadata": metadata, "text": part.text}
        return {"class": type(part).__name__, **dict(part)} if isinstance(part, BaseModel) else repr(part)

    ids = {}
    text = json.dumps(value, default=plain, sort_keys=True, indent=1)
    return GENERATED_ID.sub(lambda found: ids.setdefault(found[0], f"id-{len(ids)}"), text).splitlines()


def completions(provider, **options):
    return ChatOpenAI(model="small", base_url=f"{provider.url}/v1", api_key=KEY, max_retries=0, **options)


def responses(provider):
    return completions(provider, use_responses_api=True)


def anthropic(provider):
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model="claude-sonnet-4-5", base_url=provider.url, api_key=KEY, max_retries=0, max_tokens=99)


ANTHROPIC = pytest.param(anthropic, marks=needs("langchain-anthropic"))
every_client = pytest.mark.parametrize("client", [completions, responses, ANTHROPIC])
# OpenAI's two APIs raise the same errors.
both_providers = pytest.mark.parametrize("client", [completions, ANTHROPIC])


def invoked(app, given):
    return app.invoke(given)


def awaited(app, given):
    return asyncio.run(app.ainvoke(given))


def with_tokens(app, given):
    return [part for mode, part in app.stream(given, stream_mode=["messages", "values"]) if mode == "values"][-1]


def with_events(app, given):
    with warnings.catch_warnings(action="ignore"):  # it is in beta
        return app.stream_events(given, version="v3").output


every_run = pytest.mark.parametrize(
    "run", [invoked, awaited, with_tokens, pytest.param(with_events, marks=needs_langgraph("1.2"))]
)


@every_client
@every_run
def test_an_agent_calls_its_tools(client, run, provider, refund, paid, round_trip):
    provider.script = REFUNDS
    state = round_trip(create_agent(client(provider), [refund]), HELLO, *["--async"] * (run is awaited), run=run)
    assert [text for _, text, _ in said(state)[1:]] == [
        "I will pay both.",
        "Refunded $40.",
        "Refunded $15.",
        "Both are paid.",
    ]
    assert sorted(paid) == [15, 40]
    assert [bool(it.get("stream")) for it in provider.requests] == [run in (with_tokens, with_events)] * 2


@every_client
@pytest.mark.parametrize("run", [invoked, with_tokens])
def test_recording_again_gives_the_same_bytes(client, run, provider, refund, offline, project):
    provider.script = REFUNDS
    app = create_agent(client(provider), [refund])
    offline.record(lambda: run(app, HELLO))
    first = offline.file.read_text()
    offline.record(lambda: run(app, HELLO))
    assert offline.file.read_text() == first
    if run is invoked:
        offline.file.unlink()
        assert project.replay(app, "--record").code == 0
        assert offline.file.read_text() == first


@needs("deepagents")
@pytest.mark.parametrize("run", [invoked, with_tokens])
def test_a_deep_agent_gets_its_files_and_todos_back(run, provider, refund, paid, round_trip):
    from deepagents import create_deep_agent
    from langchain.agents.middleware import TodoListMiddleware

    todos = [{"content": "Refund the lamp", "status": "in_progress"}]
    lead = turns(
        [("write_todos", {"todos": todos}), ("write_file", {"file_path": "/plan.md", "content": "Pay 30."})],
        [("edit_file", {"file_path": "/plan.md", "old_string": "30", "new_string": "40"})],
        [("task", {"description": "Follow the plan.", "subagent_type": "clerk"})],
        [("read_file", {"file_path": "/receipt.md"})],
        "It is paid.",
    )
    clerk = turns(
        [("read_file", {"file_path": "/plan.md"})],
        [("refund", {"amount": 40}), ("write_file", {"file_path": "/receipt.md", "content": "Paid 40."})],
        "Done.",
    )
    provider.script = lambda request: (clerk if "You pay." in str(request["system"]) else lead)(request)
    subagent = {"name": "clerk", "description": "Pays.", "system_prompt": "You pay.", "tools": [refund]}
    app = create_deep_agent(anthropic(provider), subagents=[subagent], middleware=[TodoListMiddleware()])
    state = round_trip(app, HELLO, run=run)
    assert {path: file["content"] for path, file in state["files"].items()} == {
        "/plan.md": "Pay 40.",
        "/receipt.md": "Paid 40.",
    }
    assert (state["todos"], paid) == (todos, [40])


@needs("langgraph-supervisor")
@every_client
def test_a_supervisor_hands_over(client, provider, refund, paid, round_trip):
    from langgraph_supervisor import create_supervisor

    replies = iter([[("transfer_to_clerk", {})], [("refund", {"amount": 40})], "Paid.", "All done."])
    provider.script = lambda request: next(replies)
    clerk = create_agent(client(provider), [refund], name="clerk")
    with warnings.catch_warnings(action="ignore"):
        app = create_supervisor([clerk], model=client(provider), output_mode="full_history").compile()
    assert (said(round_trip(app, HELLO))[-1][1], paid) == ("All done.", [40])


@every_client
@pytest.mark.parametrize("is_async", [False, True])
def test_a_node_reads_a_stream(client, is_async, provider, refund, round_trip):
    provider.script = REFUNDS
    model = client(provider).bind_tools([refund])

    def joined(chunks):
        return [chunk.text for chunk in chunks if chunk.text], sum(chunks[1:], chunks[0])

    async def read():
        return joined([chunk async for chunk in model.astream("Hello")])

    app = one_node(read if is_async else lambda: joined(list(model.stream("Hello"))))
    pieces, whole = round_trip(app, {}, run=awaited if is_async else invoked)["out"]
    assert pieces == ["I ", "will ", "pay ", "both."]
    assert [call["args"] for call in whole.tool_calls] == [{"amount": 40}, {"amount": 15}]


@every_client
@needs_langgraph("1.2")
@pytest.mark.filterwarnings("ignore:.*v3")
def test_a_node_reads_a_stream_of_events(client, provider, round_trip):
    provider.script = REFUNDS

    def read():
        stream = client(provider).stream_events("Hello", version="v3")
        return "".join(stream.text), stream.output

    text, whole = round_trip(one_node(read), {})["out"]
    assert (text, len(whole.tool_calls)) == ("I will pay both.", 2)


def structured(request):
    return [("Verdict", VERDICT.model_dump())] if request.get("tools") else VERDICT.model_dump_json()


@every_client
@pytest.mark.parametrize("run", [invoked, with_tokens])
@pytest.mark.filterwarnings("ignore:.*json_mode")
def test_structured_output_by_each_method(client, run, provider, round_trip):
    provider.script = structured
    model = client(provider)
    kinds = [(Verdict, False), (Verdict, True), (Verdict.model_json_schema(), False)]
    askers = [
        model.with_structured_output(schema, method=method, include_raw=raw)
        for method in ("function_calling", "json_schema", "json_mode")
        for schema, raw in kinds
    ]
    app = one_node(lambda: [each.invoke("Judge.") for each in askers])
    out = round_trip(app, {}, run=run)["out"]
    assert [*out[::3], *(each["parsed"] for each in out[1::3])] == [VERDICT] * 6
    assert out[2::3] == [VERDICT.model_dump()] * 3


@both_providers
@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_a_reply_that_does_not_fit_the_schema_raises_as_it_did(client, method, provider, round_trip):
    def work():
        asker = client(provider).with_structured_output(Verdict, method=method)
        try:
            return asker.invoke("Judge.")
        except ValueError as error:
            details = error.errors() if isinstance(error, ValidationError) else None
            return type(error).__name__, str(error), details, asker.invoke("Judge again.")

    def script(request):
        if "again" in str(request):
            return structured(request)
        return [("Verdict", {"amount": "lots"})] if request.get("tools") else '{"amount": "lots"}'

    provider.script = script
    assert round_trip(one_node(work), {})["out"][-1] == VERDICT


@every_client
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_an_agents_response_format_and_a_change_to_it(client, strategy, provider, round_trip, offline):
    provider.script = structured
    app = create_agent(client(provider), response_format=strategy(Verdict))
    assert round_trip(app, HELLO)["structured_response"] == VERDICT
    changed = create_agent(client(provider), response_format=strategy(WiderVerdict))
    assert re.search(r"\+ .*urgent", offline.replay(changed, expect=3).out)


@every_client
@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_a_changed_schema_is_a_miss(client, method, provider, round_trip, offline):
    def app(schema):
        return one_node(lambda: client(provider).with_structured_output(schema, method=method).invoke("Judge."))

    provider.script = structured
    round_trip(app(Verdict), {})
    assert re.search(r"\+ .*urgent", offline.replay(app(WiderVerdict), expect=3).out)


def in_turn(*replies):
    left = iter(replies)
    return lambda request: next(left)


@both_providers
def test_errors_are_retried_as_they_were(client, provider, round_trip):
    provider.script, model, tries = in_turn(429, 500, "At last."), client(provider), []

    def work(state):
        tries.append(1)
        return {"out": model.invoke("Hello").text}

    retry = RetryPolicy(initial_interval=0, jitter=False)
    app = StateGraph(Out).add_node(work, retry_policy=retry).add_edge(START, "work").compile()
    assert (round_trip(app, {})["out"], len(tries)) == ("At last.", 6)


@both_providers
def test_a_fallback_answers_as_it_did(client, provider, round_trip):
    provider.script = in_turn(500, 429, "From the third.")
    second = completions(provider).with_fallbacks([completions(provider)], exceptions_to_handle=[openai.RateLimitError])
    model = client(provider).with_fallbacks([second])
    assert round_trip(one_node(lambda: model.invoke("Hello")), {})["out"].text == "From the third."


def handling(model, read):
    def work():
        try:
            model.invoke("Hello")
        except Exception as error:
            return read(error), model.invoke("Hello").text

    return one_node(work)


@both_providers
@pytest.mark.parametrize(("status", "name"), [(429, "RateLimitError"), (500, "InternalServerError")])
def test_a_handler_reads_the_error(client, status, name, provider, round_trip):
    def read(error):
        classes = [cls.__name__ for cls in type(error).__mro__]
        waits = error.response.headers.get("retry-after")
        return name in classes, error.status_code, error.response.status_code, waits, error.body, str(error)

    provider.script = in_turn(status, "Sorry.")
    assert round_trip(handling(client(provider), read), {})["out"][0][:4] == (True, status, status, "7")


@both_providers
def test_an_error_is_recorded_the_same_each_time(client, provider, offline):
    provider.script, app, files = in_turn(*[429, "Sorry."] * 2), handling(client(provider), type), set()
    for _ in range(2):
        offline.record(lambda: app.invoke({}))
        files.add(offline.file.read_text())
    assert len(files) == 1


@pytest.mark.parametrize(
    ("read", "what"),
    [
        (lambda error: error.request.method, "request"),
        (lambda error: error.response.json(), "response.json"),
        (lambda error: error.response.headers.get("content-type"), "header content-type"),
    ],
)
def test_a_handler_that_reads_what_was_not_kept_is_a_miss(read, what, provider, offline):
    provider.script = in_turn(429, "Sorry.")
    app = handling(completions(provider), read)
    offline.record(lambda: app.invoke({}))
    provider.stop()
    assert f"its error's {what} was not kept" in offline.replay(app, expect=3).out


def test_a_tools_http_error_is_retried_as_it_was(provider, round_trip):
    @tool
    def look_up() -> str:
        """Ask a service."""
        reply = requests.post(f"{provider.url}/v1/completions", json={}, timeout=5)
        reply.raise_for_status()
        return reply.json()["choices"][0]["text"]

    provider.script, retry = in_turn(429, "Found."), RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(Out).add_node("work", lambda state: {"out": look_up.invoke({})}, retry_policy=retry)
    assert round_trip(builder.add_edge(START, "work").compile(), {})["out"] == "Found."


def test_embeddings_and_a_store_on_them(provider, round_trip):
    model = OpenAIEmbeddings(base_url=f"{provider.url}/v1", api_key=KEY, check_embedding_ctx_length=False)

    def search():
        store = InMemoryVectorStore.from_texts(["a bad banana", "be there"], model, ids=["a", "e"])
        return model.embed_query("tea"), store.similarity_search_with_score("eel"), store.as_retriever().invoke("bag")

    vector, scored, found = round_trip(one_node(search), {})["out"]
    assert (len(vector), scored[0][0].id, found[0].id) == (5, "e", "a")


def test_a_model_that_completes_texts(provider, round_trip):
    model = OpenAI(model="small", base_url=f"{provider.url}/v1", api_key=KEY)

    def work():
        result = model.generate(["Hi"])
        return model.invoke("Hello"), list(model.stream("Hello")), result.llm_output, result.generations

    text, pieces, *_ = round_trip(one_node(work), {})["out"]
    assert (text, pieces) == ("Hello to you too.", ["Hello ", "to ", "you ", "too."])


RULE = """
    import otel_agents

    @otel_agents.invariant
    def answers(run):
        return bool(run.state["out"])
"""
KEYLESS = """
    from langchain_openai import ChatOpenAI
    from tests.playback.support import one_node

    def client():
        return ChatOpenAI(model="small", base_url={url!r})

    def ask(model):
        return one_node(lambda: model.invoke("Hello").text)

    def or_default():
        try:
            return client().invoke("Hello").text
        except Exception:
            return "A default."
"""


@pytest.mark.parametrize(
    ("graph", "code", "hint"),
    [
        ("ask(client())", 2, "set OPENAI_API_KEY to `unused`"),
        ("lambda: ask(client())", 2, "set OPENAI_API_KEY to `unused`"),
        ("one_node(lambda: client().invoke('Hello').text)", 3, "set OPENAI_API_KEY to `unused`"),
        ("one_node(or_default)", 3, "could not be made without a key"),
    ],
    ids=["at import", "in a factory", "in a node", "in a node that falls back"],
)
def test_a_client_with_no_key_gets_a_hint(graph, code, hint, provider, offline, project, monkeypatch):
    def replay(name, *arguments):
        write_script(project.folder, KEYLESS.format(url=f"{provider.url}/v1"), f"graph = {graph}", name=name)
        write_script(project.folder, RULE, name="rules.py")
        return project.cli("replay", "golden", "--graph", f"{name}:graph", "--invariants", "rules.py", *arguments)

    project.case("input: {}")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert replay("live.py", "--record", "--save-writes").code == 0
    provider.stop()
    monkeypatch.delenv("OPENAI_API_KEY")
    result = replay("keyless.py", "--offline")
    assert (result.code, hint in result.out + result.err, "blame" in result.out) == (code, True, False), result
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    assert replay("hinted.py", "--offline").code == 0


@pytest.mark.parametrize("kept_alive", [False, True])
def test_a_raw_sdk_call_is_refused_unless_its_host_is_allowed(kept_alive, provider, offline):
    def connect():
        return openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY, max_retries=0, timeout=2)

    shared, errors = connect(), []

    def work():
        try:
            reply = (shared if kept_alive else connect()).chat.completions.create(model="small", messages=[])
        except openai.APIError as error:
            errors.append(type(error))
            return "A default."
        return reply.choices[0].message.content

    app = one_node(work)
    offline.record(lambda: app.invoke({}))
    assert f"work tried to connect to {provider.address}, which was refused" in offline.replay(app, expect=3).out
    # A timeout would mean that the client was left waiting for a reply to what it never sent.
    assert (errors, len(provider.requests)) == ([openai.APIConnectionError], 1)
    offline.replay(app, "--allow-host", provider.address)
    assert (offline.out, len(provider.requests)) == ("Hello to you too.", 2)


PLUGIN_APP = """
    from typing import TypedDict

    import openai
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        given: str
        out: str

    def work(state):
        if state["given"] == "raw":
            client = openai.OpenAI(base_url={other!r})
            return dict(out=client.completions.create(model="small", prompt="Hi").choices[0].text)
        return dict(out=ChatOpenAI(model="small", base_url={url!r}).invoke(state["given"]).text)

    graph = StateGraph(State).add_node(work).add_edge(START, "work")
"""
PLUGIN_SETTINGS = """
    [pytest]
    otel_agents_golden = golden
    otel_agents_graph = app.py:graph
    otel_agents_invariants = app.py
    otel_agents_offline = true
    otel_agents_allow_hosts = {allowed}
"""


def test_the_pytest_plugin_plays_cases_back(provider, project, monkeypatch, request):
    other = Provider()
    request.addfinalizer(other.stop)
    write_script(project.folder, PLUGIN_APP.format(url=f"{provider.url}/v1", other=f"{other.url}/v1"), RULE)
    write_script(project.folder, PLUGIN_SETTINGS.format(allowed=other.address), name="pytest.ini")
    for name in ("same", "changed", "raw"):
        project.case(f"input: {{given: {name}}}", name)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert project.cli("replay", "golden", "--graph", "app.py:graph", "--invariants", "app.py", "--record").code == 0
    provider.stop()
    project.case("input: {given: reworded}", "changed")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    done = run_pytest(project.folder)
    for text in ("1 failed, 2 passed", "FAILED golden/changed.yaml", "- user: changed", "+ user: reworded"):
        assert text in done.stdout, done.stdout + done.stderr
    assert len(other.requests) == 2
