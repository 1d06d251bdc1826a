"""Stops a gated call that reaches a tool or a model by a way on which its gates were not judged."""

import functools
import inspect
from typing import Any

from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.tools import BaseTool

from otel_agents._adapters.langchain.call_block import in_call_of
from otel_agents._adapters.langchain.internals import calling_tasks
from otel_agents._adapters.patches import Patch
from otel_agents._recording.context import calling_attempt
from otel_agents._recording.unjudged_calls import refuse_unjudged
from otel_agents.invariants._evaluate import is_evaluating

WAYS_IN = ("run", "arun", "invoke", "ainvoke")


def _checked(original: Any, why: str) -> Any:
    def check(target: Any) -> None:
        if not isinstance(target, BaseTool | BaseChatModel):  # a mixin's method may serve other classes too
            return
        tool, judged = target.name if isinstance(target, BaseTool) else None, in_call_of.get()
        # A test's fault runs in a copy of the tool that was judged.
        if not (judged is target or is_evaluating() or (isinstance(judged, BaseTool) and judged.name == tool)):
            refuse_unjudged(tool, calling_tasks((), {}), why if calling_attempt() else "")

    def call(*args: Any, **kwargs: Any) -> Any:
        check(args[0] if args else kwargs.get("self"))
        return original(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        check(args[0] if args else kwargs.get("self"))
        return await original(*args, **kwargs)

    return acall if inspect.iscoroutinefunction(original) else call


def _inner_hook(original: Any) -> Any:
    return _checked(original, "it did not come through the method of LangChain's at which otel-agents checks it")


def hands_call_on(method: Any) -> bool:
    """Whether a tool class's own `run` or `invoke` leads to LangChain's, where the call is seen."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code is None or not {"super", *WAYS_IN}.isdisjoint(code.co_names)


def _own_way_in(name: str, original: Any) -> Any:
    if hands_call_on(original):
        return None
    return _checked(original, f"its class replaces {name}, where it would be checked. Define _run")


def backstop_patches() -> list[Patch]:
    return [
        Patch(BaseTool, "_to_args_and_kwargs", _inner_hook, None, alone=True),
        Patch(BaseChatModel, "_generate_with_cache", _inner_hook, None, alone=True),
        Patch(BaseChatModel, "_agenerate_with_cache", _inner_hook, None, alone=True),
        *(Patch(BaseTool, name, functools.partial(_own_way_in, name), None, overrides=True) for name in WAYS_IN),
    ]


def can_stop_calls() -> bool:
    hooks = {BaseTool: ("run", "arun"), BaseChatModel: ("generate", "agenerate", "stream", "astream")}
    return all(name in vars(owner) for owner, names in hooks.items() for name in names)
