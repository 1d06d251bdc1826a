"""Each token is counted once, and priced right or not at all."""

import asyncio
import contextlib
import json
from collections import Counter
from typing import Any

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from pydantic import BaseModel

import otel_agents
from tests.agents.providers import anthropic, openai
from tests.support.agents import Scripted, asks_for
from tests.support.graphs import chain
from tests.support.processes import python, write_script
from tests.support.tracing import Traced
from tests.support.versions import needs

# A dollar for each input token, and ten for each output token.
OWN = {"own-1": {"input": 1e6, "output": 1e7}}
USED = {"input_tokens": 10, "output_tokens": 4, "total_tokens": 14}
COST = "otel_agents.usage.cost"
TOKENS = "gen_ai.client.inference.usage"
DETAILS = ("cache_read.input_tokens", "cache_write.input_tokens", "reasoning.output_tokens")


class Model(Scripted):
    """It sends nothing, to `base_url` or anywhere else."""

    model: str = "own-1"
    provider: str = "local"
    base_url: str = ""
    usage: Any = USED
    says: dict = {}  # noqa: RUF012

    def _get_ls_params(self, **options):
        return {"ls_provider": self.provider, "ls_model_name": self.model}

    def reply(self, turn):
        reply = asks_for(*self.turns[turn]) if turn < len(self.turns) else AIMessage("Done.")
        return reply.model_copy(update={"usage_metadata": self.usage, "response_metadata": dict(self.says)})


class Wrapper(BaseChatModel):
    """Calls each inner model, and reports the usage of the last, their sum, none, or one of its own."""

    inner: list
    reports: Any = "last"
    base_url: str = ""
    model: str = "wrapper"

    @property
    def _llm_type(self):
        return "wrapper"

    def _generate(self, messages, *arguments, **options):
        used = [usage for model in self.inner if (usage := model.invoke(messages).usage_metadata)]
        summed = {name: sum(usage[name] for usage in used) for name in USED}
        choices = {"last": used[-1] if used else None, "sum": summed, "none": None}
        usage = choices[self.reports] if isinstance(self.reports, str) else self.reports
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Done.", usage_metadata=usage))])


class Count(BaseModel):
    count: int


def run(work):
    chain(ask=lambda state: work() and None).invoke({})


def call(model, how, prompt="hello"):
    async def ask(state):
        await model.ainvoke(prompt) if how == "ainvoke" else [chunk async for chunk in model.astream(prompt)]

    if how in ("ainvoke", "astream"):
        asyncio.run(chain(ask=ask).ainvoke({}))
    else:
        run(lambda: model.invoke(prompt) if how == "invoke" else list(model.stream(prompt)))


def totals(traced):
    return tuple(
        traced.top.attributes.get(f"otel_agents.usage.{name}") for name in ("input_tokens", "output_tokens", "cost")
    )


def metric(traced, name):
    return sum(point.value for point in traced.points(name))


def counted(traced):
    return metric(traced, f"{TOKENS}.input_tokens"), metric(traced, f"{TOKENS}.output_tokens"), metric(traced, COST)


def details(traced):
    (span,) = traced.of_kind("model")
    return tuple(span.attributes.get(f"gen_ai.usage.{name}") for name in DETAILS)


def listed(model, provider, tier=None, **tokens):
    """The price by the installed list, which changes with its version."""
    usage = Usage(**(tokens or {"input_tokens": 1000, "output_tokens": 200, "cache_read_tokens": 800}))
    price = calc_price(usage, model, provider_id=provider, price_context=tier and {"service_tier": tier}).total_price
    assert price > 0
    return pytest.approx(float(price))


@pytest.fixture
def priced(traced):
    return traced.instrument(prices=OWN)


@pytest.mark.parametrize("how", ["invoke", "ainvoke", "stream", "astream"])
def test_a_reply_from_langchains_cache_is_free(priced, how):
    model = Model(cache=InMemoryCache())
    call(model, how)
    assert totals(priced) == (10, 4, 50)
    call(model, how)
    assert totals(priced) == (None, None, 0)
    assert counted(priced) == (10, 4, 50)
    assert [span.attributes.get("otel_agents.call.cached") for span in priced.of_kind("model")] == [None, True]


def test_a_batch_counts_the_prompts_that_were_not_in_the_cache(priced):
    model = Model(cache=InMemoryCache())
    model.invoke("a")
    run(lambda: [model.generate([[HumanMessage(text)] for text in "abc"]), model.batch(["a", "d", "e"])])
    assert totals(priced) == counted(priced) == (40, 16, 200)


def test_a_prompt_that_is_twice_in_a_batch_counts_once(priced):
    run(lambda: Model(cache=InMemoryCache()).generate([[HumanMessage("a")], [HumanMessage("a")]]))
    assert totals(priced) == (10, 4, 50)


def test_a_provider_that_says_a_call_was_free_is_no_cache(priced):
    call(Model(usage={**USED, "total_cost": 0}), "invoke")
    assert totals(priced) == (10, 4, 50)


def wrappers(inner):
    return st.tuples(st.sampled_from(["last", "sum", "none"]), st.lists(inner, min_size=1, max_size=3))


@settings(max_examples=25)
@given(st.recursive(st.integers(1, 99), wrappers, max_leaves=6))
def test_however_models_wrap_each_other_each_token_counts_once(tree):
    sizes = []

    def build(tree):
        if isinstance(tree, tuple):
            return Wrapper(reports=tree[0], inner=[build(each) for each in tree[1]])
        sizes.append(tree)
        return Model(usage={"input_tokens": tree, "output_tokens": 1, "total_tokens": tree + 1})

    traced = Traced().instrument(prices=OWN)
    call(build(tree), "invoke")
    assert totals(traced) == counted(traced) == (sum(sizes), len(sizes), sum(sizes) + 10 * len(sizes))
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in traced.of_kind("model")) == sum(sizes)
    assert sum(point.count for point in traced.points("gen_ai.client.inference.duration")) == len(sizes)


@pytest.mark.parametrize("how", ["invoke", "ainvoke", "stream"])
@pytest.mark.parametrize("names", [("wrapper", "own-1"), ("own-1", "inner")])
def test_tokens_that_only_the_wrapper_reports_go_to_the_call_that_it_made(priced, how, names):
    call(Wrapper(model=names[0], inner=[Wrapper(inner=[Model(model=names[1], usage=None)])], reports=USED), how)
    assert totals(priced) == counted(priced) == (10, 4, 50)
    (inner,) = [span for span in priced.of_kind("model") if not span.attributes.get("otel_agents.call.wrapper")]
    assert (inner.name, inner.attributes[COST]) == (f"chat {names[1]}", 50)
    assert not priced.count("usage.unpriced_calls")


def test_a_wrapper_around_a_cached_model_is_free(priced):
    model = Wrapper(inner=[Model(cache=InMemoryCache())])
    run(lambda: [model.invoke("a"), model.invoke("a")])
    assert totals(priced) == (10, 4, 50)


def test_a_model_that_wraps_a_graph_counts_once(priced):
    class Graph:
        def invoke(self, messages):
            return chain(inner=lambda state: {"value": Model().invoke("a")}).invoke({})["value"]

    call(Wrapper(inner=[Graph()]), "invoke")
    assert totals(priced) == counted(priced) == (10, 4, 50)


def test_a_model_that_makes_a_request_of_its_own_keeps_its_tokens(priced):
    own = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    call(Wrapper(model="own-1", base_url="http://127.0.0.1", inner=[Model()], reports=own), "invoke")
    assert totals(priced) == (110, 11, 220)


@needs("langchain-openai")
@pytest.mark.parametrize("how", ["invoke", "ainvoke", "stream", "astream"])
@pytest.mark.parametrize("tier", [None, "priority", "flex"])
def test_a_tier_keeps_its_tokens_and_has_its_own_price(traced, how, tier):
    with openai("gpt-5", says={"service_tier": tier or "default"}, service_tier="priority") as model:
        call(model, how)
    assert details(traced) == (800, None, 50)
    assert totals(traced) == (1000, 200, listed("gpt-5", "openai", tier))


@needs("langchain-openai")
@pytest.mark.parametrize(
    "setting",
    [
        {"says": {"service_tier": "scale"}},
        {"service_tier": "priority"},
        {"says": {"system_fingerprint": "fp_ollama"}},
        {"model": "gpt-oss-120b"},
        {"model": "llama3.2"},
    ],
    ids=str,
)
def test_an_unknown_tier_or_a_local_server_has_no_price(traced, setting):
    with openai(**setting) as model:
        call(model, "invoke")
    assert totals(traced) == (1000, 200, None)
    assert not any(COST in span.attributes for span in traced.spans)
    assert (traced.count("usage.unpriced_calls"), traced.points(COST)) == (1, [])


@needs("langchain-openai")
@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
@pytest.mark.parametrize("responses_api", [False, True])
def test_a_structured_output_that_was_cut_off_keeps_its_tokens(traced, how, responses_api):
    with openai(text='{"cou', reason="length", use_responses_api=responses_api) as model, pytest.raises(Exception):  # noqa: B017
        call(Wrapper(inner=[model.with_structured_output(Count)]), how)
    assert totals(traced) == (1000, 200, listed("gpt-4o", "openai"))
    span = traced.one("chat gpt-4o-2024-08-06")
    assert span.attributes["gen_ai.response.finish_reasons"] == ("length",)
    assert span.attributes["gen_ai.usage.cache_read.input_tokens"] == 800


@needs("langchain-openai")
def test_a_streamed_structured_output_counts_once(traced):
    with openai("gpt-5", text='{"count": 1}', says={"service_tier": "flex"}) as model:
        call(model.with_structured_output(Count), "stream")
    assert totals(traced) == (1000, 200, listed("gpt-5", "openai", "flex"))
    assert traced.of_kind("model")[0].attributes["gen_ai.response.model"] == "gpt-5"


@needs("langchain-openai")
def test_a_stream_that_was_cut_off_before_its_usage_is_not_free(traced):
    with openai(text='{"cou', reason="length", streaming=True) as model, pytest.raises(Exception, match="length"):
        call(model.with_structured_output(Count), "invoke")
    assert totals(traced) == (None, None, None)
    assert traced.of_kind("model")[0].attributes["gen_ai.response.finish_reasons"] == ("length",)


@pytest.mark.parametrize(("chunks", "cost"), [(0, 50), (1, None)])
def test_a_refused_request_is_free_and_a_broken_stream_is_not(priced, chunks, cost):
    class Broken(Model):
        def _stream(self, *arguments, **options):
            yield from [ChatGenerationChunk(message=AIMessageChunk("Do"))] * chunks
            raise ConnectionError

    def work():
        with contextlib.suppress(ConnectionError):
            list(Broken().stream("a"))
        Model().invoke("a")

    run(work)
    assert totals(priced) == (10, 4, cost)


def claude_usage(short, long):
    by_duration = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
    cached = {
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": short + long,
        "cache_creation": by_duration,
    }
    return {"input_tokens": 100, "output_tokens": 20, "service_tier": "standard", "inference_geo": "global", **cached}


def claude_price(long):
    tokens = {"cache_read_tokens": 600, "cache_write_tokens": 300, "cache_write_1h_tokens": long}
    return listed("claude-haiku-4-5", "anthropic", input_tokens=1000, output_tokens=20, **tokens)


@needs("langchain-anthropic")
@pytest.mark.parametrize(("how", "ttl", "long"), [("invoke", "1h", 200), ("stream", "1h", 300), ("astream", "5m", 0)])
def test_anthropics_cache_writes_add_up(traced, how, ttl, long):
    with anthropic(claude_usage(300 - long, long)) as model:
        call(model.bind(cache_control={"type": "ephemeral", "ttl": ttl}), how)
    assert details(traced) == (600, 300, None)
    assert totals(traced) == (1000, 20, claude_price(long))


@needs("langchain-anthropic")
@pytest.mark.parametrize("durations", [["1h"], ["1h", "5m"]])
def test_a_streams_cache_writes_are_priced_by_the_marks_in_its_prompt(traced, durations):
    blocks = [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in durations]
    with anthropic(claude_usage(0, 300)) as model:
        call(model, "stream", [HumanMessage(blocks)])
    assert totals(traced) == (1000, 20, claude_price(300) if durations == ["1h"] else None)


@pytest.mark.parametrize(
    ("provider", "url", "model", "name", "seller"),
    [
        ("azure", "", "gpt-4o", "azure.ai.openai", "azure"),
        ("google_genai", "", "models/gemini-2.5-pro", "gcp.gemini", "google"),
        ("google_vertexai", "", "gemini-2.5-pro", "gcp.vertex_ai", "google"),
        ("amazon_bedrock", "", "amazon.nova-pro-v1:0", "aws.bedrock", "aws"),
        ("mistral", "https://api.mistral.ai/v1", "mistral-large-latest", "mistral_ai", "mistral"),
        ("xai", "", "grok-3", "x_ai", "x-ai"),
        ("openai", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b", "openai", "groq"),
        ("openai", "https://gateway.example/v1", "gpt-4o", "openai", "openai"),
        ("deepseek", "http://127.0.0.1/v1", "deepseek-chat", "deepseek", None),
        ("ollama", "", "gpt-4o", "ollama", None),
        ("fakeopenai", "https://gateway.example/v1", "gpt-4o", "fakeopenai", None),
        ("openai", "", "not-listed", "openai", None),
        ("google_genai", "", "gemma-3", "gcp.gemini", None),
    ],
)
def test_a_call_has_the_conventions_provider_and_only_its_sellers_price(traced, provider, url, model, name, seller):
    call(Model(provider=provider, base_url=url, model=model), "invoke")
    assert traced.of_kind("model")[0].attributes["gen_ai.provider.name"] == name
    price = seller and listed(model.removeprefix("models/"), seller, input_tokens=10, output_tokens=4)
    assert totals(traced) == (10, 4, price)


@pytest.mark.parametrize(
    ("answered_as", "priced_as"), [("gpt-4o-mini", "gpt-4o-mini"), ("gpt-4o-2099-01-01", "gpt-4o"), ("other", None)]
)
def test_the_model_that_answered_sets_the_price(traced, answered_as, priced_as):
    call(Model(provider="openai", model="gpt-4o", says={"model_name": answered_as}), "invoke")
    assert totals(traced)[2] == (priced_as and listed(priced_as, "openai", input_tokens=10, output_tokens=4))


def test_each_prompt_of_a_batch_is_priced_by_its_own_length(traced):
    usage = {"input_tokens": 150_000, "output_tokens": 1, "total_tokens": 150_001}
    model = Model(provider="google_genai", model="gemini-2.5-pro", usage=usage)
    run(lambda: model.generate([[HumanMessage("a")], [HumanMessage("b")]]))
    assert totals(traced)[2] / 2 == listed("gemini-2.5-pro", "google", input_tokens=150_000, output_tokens=1)


def test_one_unknown_price_leaves_the_total_out(priced):
    chain(a=lambda state: Model().invoke("a") and None, b=lambda state: Model(model="x").invoke("a") and None).invoke(
        {}
    )
    assert [priced.one(f"node {name}").attributes.get(COST) for name in "ab"] == [50, None]
    assert totals(priced) == (20, 8, None)


@pytest.mark.parametrize(
    ("prices", "tier", "cost"),
    [
        ({"gpt-4o": {"input": 1e6, "output": 0}}, None, 10),
        ({"gpt-4o": {"input": 1e6, "output": 0, "cache_read": 0, "cache_write": 2e6}}, None, 3 + 4),
        ({"gpt-4o": {"input": 0, "output": 0, "cache_write_1h": 3e6}}, None, 3),
        ({"openai/*": {"input": 0, "output": 0}}, None, 0),
        ({"gpt*": {"input": 0, "output": 0}, "openai/gpt-4o": {"input": 0, "output": 1e6}}, None, 4),
        ({"gpt-4o": {"input": 1e6, "output": 0}}, "scale", None),
        ({"gpt-4o (scale)": {"input": 1e6, "output": 0}}, "scale", 10),
    ],
)
def test_the_users_own_price_wins(traced, prices, tier, cost):
    parts = {"cache_read": 5, "ephemeral_5m_input_tokens": 1, "ephemeral_1h_input_tokens": 1}
    usage = {**USED, "input_token_details": parts}
    traced.instrument(prices=prices)
    call(Model(provider="openai", model="gpt-4o", usage=usage, says={"service_tier": tier}), "invoke")
    assert totals(traced)[2] == cost


@pytest.mark.parametrize("in_file", [False, True])
def test_prices_come_from_the_variable(traced, monkeypatch, tmp_path, in_file):
    (path := tmp_path / "prices.json").write_text(json.dumps(OWN))
    monkeypatch.setenv("OTEL_AGENTS_PRICES", str(path) if in_file else path.read_text())
    traced.restart()
    call(Model(), "invoke")
    assert totals(traced) == (10, 4, 50)


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        ('{"m": ', "not valid JSON"),
        ("no-such-file.json", "neither a JSON object nor a file"),
        ("[1]", "valid dictionary"),
        ({"m": 3}, r"prices\['m'\].*a price maps input, output"),
        ({"m": {"input": 1, "ouput": 2}}, "a price maps input, output"),
        ({"m": {"input": 1}}, r"prices\['m'\]\['output'\].*required"),
        ({"m": {"input": -1, "output": 1}}, r"\['input'\].*greater than or equal to 0"),
        ({"m": {"input": float("nan"), "output": 1}}, "finite"),
        ({"m": {"input": True, "output": 1}}, "valid number"),
    ],
)
def test_a_bad_price_is_refused(prices, message):
    with pytest.raises(ValueError, match=message) as raised:
        otel_agents.instrument(prices=prices)
    assert "OTEL_AGENTS_PRICES" in str(raised.value)


@pytest.mark.parametrize("usage", [{"input_tokens": 5}, {**USED, "input_token_details": {"cache_read": 11}}])
def test_counts_that_do_not_add_up_have_no_price(priced, usage):
    call(Model(usage=usage), "invoke")
    assert totals(priced)[2] is None


def test_the_price_list_is_loaded_only_for_a_call_that_needs_it(tmp_path):
    script = """
        import sys, otel_agents
        from langchain_core.language_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langgraph.func import entrypoint
        otel_agents.instrument()
        reply = AIMessage("a", usage_metadata={"input_tokens": 1, "output_tokens": 1, "total_tokens": 2})
        entrypoint()(lambda given: GenericFakeChatModel(messages=iter([reply])).invoke("a")).invoke(1)
        assert "genai_prices" not in sys.modules
    """
    done = python(write_script(tmp_path, script), cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@tool
def stock() -> int:
    """How many are left."""
    return 3


def test_metrics_have_the_conventions_labels_and_the_released_ones(priced):
    usage = {
        **USED,
        "input_token_details": {"cache_read": 3, "cache_creation": 2},
        "output_token_details": {"reasoning": 1},
    }
    run(lambda: [Model(usage=usage, says={"model_name": "own-1-a"}).invoke("a"), stock.invoke({})])
    caller = {"otel_agents.graph": priced.stored().graph, "otel_agents.node": "ask", "gen_ai.agent.name": "ask"}
    labels = {**caller, "gen_ai.operation.name": "chat", "gen_ai.provider.name": "local"}
    labels |= {"gen_ai.request.model": "own-1", "gen_ai.response.model": "own-1-a"}
    for name, count in zip(("input_tokens", "output_tokens", *DETAILS), (10, 4, 3, 2, 1), strict=True):
        (point,) = priced.points(f"{TOKENS}.{name}")
        assert (point.value, point.attributes) == (count, {**labels, "gen_ai.token.modality": "unknown"})
    assert [(point.value, point.attributes) for point in priced.points(COST)] == [(50, labels)]
    for name, kind, wanted in [
        ("client.inference", "model", labels),
        ("execute_tool", "tool", {**caller, "gen_ai.tool.name": "stock"}),
    ]:
        (point,), (span,) = priced.points(f"gen_ai.{name}.duration"), priced.of_kind(kind)
        assert (point.sum, point.attributes) == ((span.end_time - span.start_time) / 1e9, wanted)


def test_a_failed_calls_duration_names_the_error(traced):
    with pytest.raises(ZeroDivisionError):
        run(lambda: tool("divide", description="Fails.")(lambda: 1 / 0).invoke({}))
    assert [point.attributes["error.type"] for point in traced.points("gen_ai.execute_tool.duration")] == [
        "ZeroDivisionError"
    ]


def test_without_model_spans_cost_is_still_counted(traced):
    traced.instrument(prices=OWN, model_spans=False)
    call(Model(), "invoke")
    assert (totals(traced), counted(traced)) == ((10, 4, 50), (0, 0, 50))


def supervisor():
    from langchain.agents import create_agent
    from langgraph_supervisor import create_supervisor

    clerk = create_agent(Model(turns=[[], ["stock"]]), [stock], name="clerk")
    return create_supervisor([clerk], model=Model(turns=[["transfer_to_clerk"]])).compile()


def deep_agent():
    from deepagents import create_deep_agent

    clerk = {"name": "clerk", "description": "Counts.", "system_prompt": "Count.", "tools": [stock]}
    task = ("task", {"description": "count", "subagent_type": "clerk"})
    return create_deep_agent(Model(turns=[[task]]), subagents=[{**clerk, "model": Model(turns=[["stock"]])}])


@needs("deepagents", "langgraph-supervisor")
@pytest.mark.parametrize("app", [supervisor, deep_agent])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_request_costs_what_all_its_agents_do(priced, app, is_async):
    request = {"messages": [("user", "How many?")]}
    asyncio.run(app().ainvoke(request)) if is_async else app().invoke(request)
    assert totals(priced) == counted(priced) == (40, 16, 200)
    by_agent = Counter()
    for point in priced.points(COST):
        by_agent[point.attributes["gen_ai.agent.name"]] += point.value
    calls = Counter(span.attributes["gen_ai.agent.name"] for span in priced.of_kind("model"))
    assert by_agent == {agent: 50 * count for agent, count in calls.items()}
