"""What apps do beyond the plain case: caches, stores, rich errors, and redacted names that LangChain uses too."""

import re

import pytest
from langchain_core.caches import InMemoryCache as ReplyCache
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_store
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command
from pydantic import BaseModel

from tests.playback.support import HELLO, Model, Out, one_node, said
from tests.playback.test_answers import once, raising, same_offline
from tests.support.versions import needs

GIVEN = {"given": 1}


class Order(BaseModel):
    number: int


class Rejected(Exception):
    fields = None

    def __init__(self):
        super().__init__(object())
        self._code, self.fields, self.ssn = 7, ["amount"], "kept-private"

    @property
    def code(self):
        return self._code

    def __repr__(self):
        return f"Rejected({self.ssn})"

    def __str__(self):
        return "rejected"


def wrapped():
    raise RuntimeError("no answer") from TimeoutError("late")


def handling(fail, read):
    get = tool("get", description="Get.")(once(fail))

    def work():
        try:
            return get.invoke({})
        except Exception as error:
            return read(error)

    return work


def agent(first, *tools):
    model = Model(reply=lambda messages: first if len(messages) == 1 else "Done").bind_tools(tools)
    graph = StateGraph(MessagesState).add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode(tools)).add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile()


@pytest.mark.parametrize(
    ("fail", "read"),
    [
        (raising(FileNotFoundError(2, "gone", "a.txt")), lambda error: (error.errno, error.filename, str(error))),
        (raising(ValueError({"code": 4})), lambda error: error.args[0]["code"]),
        (lambda: Order(number="x"), lambda error: (str(error), error.errors()[0]["type"])),
        (b"\xff".decode, lambda error: (error.reason, str(error))),
        (wrapped, lambda error: (isinstance(error.__cause__, TimeoutError), str(error.__cause__))),
        (raising(Rejected()), repr),
    ],
)
def test_a_handler_reads_a_tools_error(fail, read, offline):
    same_offline(offline, handling(fail, read))


@pytest.mark.parametrize("name", ["code", "fields", "args"])
def test_reading_what_an_error_lost_is_a_miss(name, offline):
    app = one_node(handling(raising(Rejected()), lambda error: bool(getattr(error, name))))
    offline.record(lambda: app.invoke(GIVEN))
    assert f"{name} was not kept" in offline.replay(app, expect=3).out


@pytest.mark.parametrize("live", [False, True])
def test_an_errors_repr_does_not_repeat_what_is_redacted(live, offline, project, monkeypatch):
    monkeypatch.setenv("OTEL_AGENTS_REDACT", "ssn")
    offline.record(lambda: one_node(handling(raising(Rejected()), bool)).invoke(GIVEN))
    if live:
        assert project.replay(one_node(handling(raising(Rejected()), bool)), "--record").code == 0
    assert "Rejected([redacted])" in offline.file.read_text()


class Lazy(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return map(Document, "ab")


class Vectors(Embeddings):
    def embed_query(self, text):
        return [0.5] * 200

    def embed_documents(self, texts):
        return map(self.embed_query, texts) if len(texts) == 2 else [[0.5] * 200] * len(texts)


@pytest.mark.parametrize("call", [lambda: Lazy().invoke("a"), lambda: Vectors().embed_documents(["a", "b"])])
def test_tracing_leaves_an_iterator_to_the_app(call, project):
    ended = []
    project.trace(lambda: ended.append(one_node(lambda: len(list(call()))).invoke(GIVEN)))
    assert ended[0]["out"] == 2
    assert "iterator" in project.add("last", "--record").err


def test_vectors_that_a_trace_would_cut_are_not_copied(project):
    project.trace(lambda: one_node(lambda: len(Vectors().embed_documents(["a"] * 700))).invoke(GIVEN))
    assert "its vectors were cut" in project.add("last", "--record").err


def test_a_reply_from_langchains_cache(offline):
    model = Model(reply=lambda messages: "Hi", cache=ReplyCache())
    same_offline(offline, lambda: [model.invoke("Hello").content for _ in range(2)])


def test_a_node_from_langgraphs_cache_is_pointed_out(offline):
    graph = StateGraph(Out).add_node("work", lambda state: {"out": 1}, cache_policy=CachePolicy())
    app = graph.add_edge(START, "work").compile(cache=InMemoryCache())
    app.invoke(GIVEN)
    offline.record(lambda: app.invoke(GIVEN))
    assert "work came from LangGraph's node cache" in offline.added.err


def test_a_messages_text_is_a_text(offline):
    @tool
    def send(body: str):
        """Send."""
        return AIMessage(f"sent {body}").text

    def sending(body):
        return lambda: str(send.invoke({"body": AIMessage(body).text}))

    assert same_offline(offline, sending("yes")) == "sent yes"
    assert '+ {"body": "no"}' in offline.replay(one_node(sending("no")), expect=3).out


def test_a_mask_does_not_cover_an_added_argument(offline):
    @tool
    def pay(password: str, test_mode: bool = True):
        """Pay."""

    offline.record(lambda: one_node(lambda: pay.invoke({"password": "open sesame"})).invoke(GIVEN))
    offline.replay(one_node(lambda: pay.invoke({"password": "another one"})))
    offline.replay(one_node(lambda: pay.invoke({"password": "open sesame", "test_mode": False})), expect=3)


@pytest.mark.parametrize("path", ["customer.name", "customer.id"])
def test_a_redacted_name_that_tool_calls_have_too(path, offline):
    tools = [tool(name, description=f"Do {name}.")(once(lambda: "ok")) for name in ("ship", "bill")]
    app = agent([("ship", {}), ("bill", {})], *tools)
    live = offline.record(lambda: app.invoke(HELLO), redact=[path])
    offline.replay(app)
    assert said(offline.states[-1]) == said(live)
    assert len({call["id"] for call in offline.states[-1]["messages"][1].tool_calls}) == 2


def test_a_reply_that_redact_has_made_unreadable_is_refused(project):
    project.trace(lambda: agent("Hi").invoke(HELLO), redact=["card.type"])
    assert "hides every `type`" in project.add("last", "--record").err


def test_a_tool_that_ends_the_run_is_no_handoff(offline):
    done = Command(goto=END, update={"messages": [ToolMessage("paid", tool_call_id="1")]})
    pay = tool("pay", description="Pay.")(once(lambda: done))
    app = agent(AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}]), pay)
    live = offline.record(lambda: app.invoke(HELLO))
    assert "no tool ran" in offline.replay(app).out
    assert said(offline.states[-1]) == said(live)


@pytest.mark.parametrize(("namespace", "code"), [("notes", 3), ("other", 1)])
def test_a_write_to_the_store_that_is_not_repeated_is_no_fault_of_its_reader(namespace, code, offline):
    save = tool("save", description="Save.")(lambda: get_store().put(("notes",), "a", {"n": 1}))

    def app(store):
        graph = StateGraph(Out).add_node("save", lambda state: {"out": save.invoke({})})
        graph.add_node("read", lambda state: {"out": get_store().search((namespace,))[0].value})
        return graph.add_edge(START, "save").add_edge("save", "read").compile(store=store)

    filled = InMemoryStore()
    filled.put(("other",), "a", {"n": 2})
    offline.record(lambda: app(filled).invoke(GIVEN))
    assert ("save wrote to the store" in offline.replay(app(InMemoryStore()), expect=code).out) == (code == 3)
    offline.add_to_case("offline: {tools: {save: run}}")
    offline.replay(app(InMemoryStore()), expect=0 if code == 3 else 1)


@needs("deepagents")
@pytest.mark.parametrize("id", ["Ab3dEf6hI", "functions.dump:0"])
def test_a_large_result_is_filed_under_a_short_id(id, offline):
    from deepagents import create_deep_agent

    def reply(messages):
        if messages[-1].type == "human":
            return AIMessage("", tool_calls=[{"name": "dump", "args": {}, "id": id}])
        path = messages[-1].name == "dump" and re.search(r"/large_tool_results/[\w:]+", messages[-1].text)
        return [("read_file", {"file_path": path[0], "limit": 1})] if path else "Done"

    dump = tool("dump", description="Dump.")(once(lambda: "a line of text\n" * 6000))
    app = create_deep_agent(Model(reply=reply), [dump])
    live = offline.record(lambda: app.invoke(HELLO), max_string_length=10**6)
    offline.replay(app)
    assert said(offline.states[-1]) == said(live)
