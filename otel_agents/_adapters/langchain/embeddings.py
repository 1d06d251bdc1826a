"""What a call of an embedding model records. LangChain does not pass on its tokens."""

from collections.abc import Sized
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._adapters.langchain import details
from otel_agents._adapters.langchain.calls import CallKind
from otel_agents._record.notes import EmbeddingRecord
from otel_agents._record.run import RUNNING
from otel_agents._recording.call_meter import provider_name
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._values.freeze import freeze

_NAME_FIELDS = ("model", "model_name", "model_id")
_OF_NO_PROVIDER = ("core", "community", "classic")


def _begin(attempt: OpenNodeRun, model: Any, /, *args: Any, **options: Any) -> OpenCall:
    fields, given = getattr(model, "__dict__", {}), next(iter((*args, *options.values())), None)
    names = (name for key in _NAME_FIELDS if isinstance(name := fields.get(key), str) and name)
    where = attempt.node.name, attempt.node.step, attempt.recorder.now()
    texts = freeze([given] if isinstance(given, str) else given)
    opened = OpenCall(attempt, EmbeddingRecord(*where, next(names, type(model).__name__), RUNNING, 0, texts, None))
    # An embedding model does not say who provides it, but its package is named after them.
    family, _, provider = type(model).__module__.partition(".")[0].partition("_")
    if family == "langchain" and provider and provider not in _OF_NO_PROVIDER:
        is_azure = type(model).__name__.startswith("AzureOpenAI")
        opened.attributes[semconv.PROVIDER_NAME] = provider_name("azure" if is_azure else provider)
    return opened


def _finish(opened: OpenCall, result: Any) -> None:
    """`result` is one vector or several, as lists or arrays."""
    assert isinstance(opened.call, EmbeddingRecord)
    details.of_vectors(opened, result)
    if (isinstance(result, list | tuple) or hasattr(result, "ndim")) and len(result):
        count, dimensions = (len(result), len(result[0])) if isinstance(result[0], Sized) else (1, len(result))
        opened.call.result = {"count": count, "dimensions": dimensions}
        opened.attributes[semconv.EMBEDDING_DIMENSIONS] = dimensions


EMBEDDING = CallKind(_begin, _finish)
