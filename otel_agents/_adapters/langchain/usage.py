"""Reads the tokens that a LangChain model call used."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord
from otel_agents._recording.open_call import OpenCall


def begin_usage(opened: OpenCall, model: Any, options: dict[str, Any]) -> None:
    """The call has begun, and has the provider that LangChain names."""


def record_usage(opened: OpenCall, prompts: Sequence[Sequence[BaseMessage]]) -> None:
    """`prompts` holds the replies to each prompt. Replies to one prompt repeat its token usage, so it counts once."""
    call, sums = opened.call, opened.attributes
    assert isinstance(call, ModelCallRecord)
    for replies in filter(None, prompts):
        usage = getattr(replies[0], "usage_metadata", None) or {}
        taken, given = usage.get("input_token_details") or {}, usage.get("output_token_details") or {}
        found = {
            semconv.INPUT_TOKENS: usage.get("input_tokens"),
            semconv.OUTPUT_TOKENS: usage.get("output_tokens"),
            semconv.CACHE_READ_TOKENS: taken.get("cache_read"),
            semconv.CACHE_WRITE_TOKENS: taken.get("cache_creation"),
            semconv.REASONING_TOKENS: given.get("reasoning"),
        }
        sums.update({name: sums.get(name, 0) + n for name, n in found.items() if type(n) is int})
    call.input_tokens = sums.pop(semconv.INPUT_TOKENS, None)
    call.output_tokens = sums.pop(semconv.OUTPUT_TOKENS, None)


def record_usage_of_failure(opened: OpenCall, error: BaseException) -> None:
    """The call raised, perhaps after the provider had answered."""
