"""Three runs that differ in what `runs` shows of their name, tokens and cost."""

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from tests.support.graphs import chain, writes

PRICES = {"small-1": {"input": 2, "output": 10}}
LISTED = [
    ("plain", "plain", None, None, None),
    ("LangGraph", "served", 1000, 200, None),
    ("LangGraph", "nightly", 1000, 200, 0.004),
]


def summarised(runs):
    return [tuple(run[key] for key in ("graph", "name", "input_tokens", "output_tokens", "cost")) for run in runs]


def asking(model):
    def ask(state):
        usage = {"input_tokens": 1000, "output_tokens": 200, "total_tokens": 1200}
        reply = AIMessage("hi", usage_metadata=usage, response_metadata={"model_name": model})
        GenericFakeChatModel(messages=iter([reply])).invoke("hello")

    return chain(name=None, ask=ask)


def play_listed():
    asking("small-1").invoke({}, {"run_name": "nightly"})
    asking("unpriced-1").invoke({}, {"metadata": {"graph_id": "served", "assistant_id": "a-1"}})
    chain(name="plain", only=writes(n=1)).invoke({}, {"run_name": "ignored"})
