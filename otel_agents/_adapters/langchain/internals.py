"""What we read of LangChain that is not its public API. No other module of ours does."""

from collections.abc import Collection
from typing import Any

from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool

from otel_agents import _semconv as semconv

_NAMESPACE = "langgraph_checkpoint_ns"
_SEND = "__pregel_send"


def model_settings(model: BaseChatModel, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The model's name, and its provider and settings as span attributes."""
    given = {name: options[name] for name in ("model", "temperature", "max_tokens") if name in options}
    try:
        get = model._get_ls_params(**given).get
    except Exception:  # the provider's own code, and only labels depend on it
        return type(model).__name__, {}
    return str(get("ls_model_name") or type(model).__name__), {
        semconv.PROVIDER_NAME: get("ls_provider"),
        semconv.REQUEST_TEMPERATURE: get("ls_temperature"),
        semconv.REQUEST_MAX_TOKENS: get("ls_max_tokens"),
    }


def prompt_of(model: BaseChatModel, input: Any) -> list[BaseMessage] | None:
    """The input as messages. None if it is invalid, which the model call will report itself."""
    try:
        return model._convert_input(input).to_messages()
    except Exception:
        return None


def arguments_of(tool: BaseTool, input: Any) -> Any:
    """A tool call's arguments without the injected ones, such as the whole state, which the model did not choose."""
    can_filter = isinstance(input, dict) and hasattr(tool, "_filter_injected_args")
    return tool._filter_injected_args(input) if can_filter else input


def defaults_of(tool: BaseTool) -> dict[str, Any]:
    try:
        return {name: schema["default"] for name, schema in tool.args.items() if "default" in schema}
    except Exception:  # not every tool's arguments have a JSON schema
        return {}


def text_prompt_of(model: Any, input: Any) -> str:
    return str(model._convert_input(input).to_string())


def write_function(config: Any = None) -> Any:
    """The function that takes the running task's writes, as a list of (key, value). None outside a task."""
    found = (each.get("configurable", {}).get(_SEND) for each in (config, var_child_runnable_config.get()) if each)
    return next(filter(None, found), None)


def task_writes(config: Any) -> Collection[Any]:
    """The writes that the running task has made so far. The collection grows as it makes more."""
    return getattr(write_function(config), "__self__", ())


def calling_tasks(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, str]]:
    """The (node, task id) pairs that a call runs under, outermost first, read from its config.

    A model is handed only the config's metadata, where LangGraph leaves them as "node:id|node:id".
    """
    config = args[1] if len(args) > 1 else kwargs.get("config")
    metadata = (config if isinstance(config, dict) else kwargs).get("metadata")
    if not (isinstance(metadata, dict) and _NAMESPACE in metadata):
        metadata = (var_child_runnable_config.get() or {}).get("metadata")
    namespace = metadata.get(_NAMESPACE) if isinstance(metadata, dict) else None
    parts = namespace.split("|") if isinstance(namespace, str) else ()
    return [(part.partition(":")[0], part.rpartition(":")[2]) for part in parts]
