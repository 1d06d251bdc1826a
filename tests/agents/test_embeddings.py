"""Calls of embedding models."""

import asyncio
import json

import numpy
import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings
from langgraph.graph import START, MessagesState, StateGraph

import otel_agents
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.tracing import attributes


def running(node):
    return StateGraph(MessagesState).add_node("find", node).add_edge(START, "find").compile()


class Handler(QuietHandler):
    def do_POST(self):
        texts = json.loads(self.body())["input"]
        data = [{"index": index, "embedding": [1.0, 0.5, 0.0]} for index in range(len(texts))]
        self.reply(200, json.dumps({"data": data}).encode(), {"Content-Type": "application/json"})


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_retrievers_embedding_is_one_span_under_it(traced, asynchronous):
    server = LoopbackServer(Handler)
    try:
        model = OpenAIEmbeddings(model="e-1", base_url=server.url, api_key="none", check_embedding_ctx_length=False)
        retriever = InMemoryVectorStore.from_texts(["nails"], model).as_retriever()

        async def find(state):
            await retriever.ainvoke("a private query")

        if asynchronous:
            asyncio.run(running(find).ainvoke({"messages": []}))
        else:
            running(lambda state: retriever.invoke("a private query") and None).invoke({"messages": []})
    finally:
        server.close()
    span = traced.one("embeddings e-1")
    assert span.parent.span_id == traced.of_kind("retrieval")[0].context.span_id
    assert {name: value for name, value in attributes(span).items() if name.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "e-1",
        "gen_ai.embeddings.dimension.count": 3,
        "gen_ai.agent.name": "find",
    }
    assert traced.stored().complete and traced.stored().model_calls == [] and b"private" not in traced.otlp()


def test_a_class_that_is_defined_later_is_traced_and_then_left_as_it_was(traced):
    def embed_documents(self, texts):
        if not texts:
            raise ValueError("no texts")
        return numpy.ones((len(texts), 4))

    own = type("Own", (Embeddings,), {"embed_documents": embed_documents, "embed_query": lambda self, text: [0.0]})

    async def find(state):
        assert (await own().aembed_documents(["a", "b"])).shape == (2, 4)
        DeterministicFakeEmbedding(size=2).embed_query(text="a")
        own().embed_documents([])

    with pytest.raises(ValueError, match="no texts"):
        asyncio.run(running(find).ainvoke({"messages": []}))
    found = [attributes(span) for span in traced.of_kind("embeddings")]
    assert [(each["outcome"], each.get("gen_ai.embeddings.dimension.count")) for each in found] == [
        ("ok", 4),
        ("ok", 2),
        ("error", None),
    ]
    otel_agents.uninstrument()
    assert own.embed_documents is embed_documents
