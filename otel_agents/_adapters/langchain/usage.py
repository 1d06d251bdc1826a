"""Reads the tokens that a LangChain model call used, and what else its price depends on."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from otel_agents import _semconv as semconv
from otel_agents._recording.call_meter import CallMeter, special_terms
from otel_agents._recording.open_call import OpenCall, current_call
from otel_agents._recording.prices import Bill
from otel_agents._values.document import MISSING

_URL_FIELDS = ("anthropic_api_url", "base_url", "api_base", "groq_api_base", "endpoint")
_TERMS = ("service_tier", "speed", "inference_geo")
# ChatOpenAI puts these before the names of its cached and reasoning tokens.
_TIER_PREFIXES = ("", "priority_", "flex_")
_REPEATED = re.compile(r"(.{3,}?)\1+")


@dataclass(slots=True)
class _ModelRequest:
    #: The model's fields, and the call's options.
    fields: Mapping[str, Any]
    options: Mapping[str, Any]
    #: They say how long the provider is to cache them, which a streamed reply does not.
    messages: Sequence[BaseMessage]
    cache_hits: int = 0

    def setting(self, name: str) -> Any:
        value = self.options.get(name) or self.fields.get(name) or _part(self.fields, "model_kwargs").get(name)
        return getattr(value, "value", value)  # Google's are enums


def begin_usage(opened: OpenCall, model: Any, options: dict[str, Any], messages: Sequence[BaseMessage]) -> None:
    """The call has begun, and has the provider that LangChain names."""
    meter, fields = _meter(opened), vars(model)
    meter.request = _ModelRequest(fields, options, messages)
    is_google = opened.attributes.get(semconv.PROVIDER_NAME) == "google_genai"
    if is_google and getattr(fields.get("client"), "vertexai", False):
        opened.attributes[semconv.PROVIDER_NAME] = "google_vertexai"
    # OpenAI's client is asked, since it may have taken its address from the environment.
    client = fields.get("root_client") or fields.get("root_async_client")
    urls = (url for name in _URL_FIELDS if isinstance(url := fields.get(name), str))
    meter.url = str(getattr(client, "base_url", None) or next(filter(None, urls), ""))


def counting_cache_hits(original: Any) -> Any:
    """Wraps the method that LangChain calls once for each prompt that it finds in its cache."""

    def convert(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        opened = current_call.get()
        request = opened and opened.meter and opened.meter.request
        if request and request.fields is vars(model):
            request.cache_hits += 1
        return original(model, *args, **kwargs)

    return convert


def record_usage(opened: OpenCall, prompts: Sequence[Sequence[BaseMessage]]) -> None:
    """`prompts` holds the replies to each prompt. Replies to one prompt repeat its token usage, so it counts once."""
    meter = _meter(opened)
    if (request := meter.request) is None:  # the call was ended already, with its node
        return
    replies = [(getattr(each[0], "usage_metadata", None) or {}, each[0].response_metadata) for each in prompts if each]
    if request.cache_hits:
        # A reply from the cache keeps the counts that it first had, and LangChain marks it with a cost of 0. An
        # in-memory cache also marks the reply that it was filled from, so the marks alone would be too many.
        replies.sort(key=lambda reply: bool(reply[0]) and reply[0].get("total_cost") != 0)
        del replies[: request.cache_hits]
        meter.call.cached = not replies
    _record(opened, replies)


def record_completion_usage(opened: OpenCall, output: Mapping[str, Any]) -> None:
    """`output` is the `llm_output` of a model that does not chat."""
    if _meter(opened).request is not None and (usage := _part(output, "token_usage")):
        _record(opened, [(_as_langchain_usage(usage), output)])


def record_usage_of_failure(opened: OpenCall, error: BaseException) -> None:
    """The call raised, perhaps after the provider had answered."""
    meter, attributes = _meter(opened), opened.attributes
    call, answer = meter.call, _answer_in(error)
    if meter.request is None:
        return
    reason = ""
    if answer:
        names = {semconv.RESPONSE_MODEL: answer.get("model"), semconv.RESPONSE_ID: answer.get("id")}
        attributes.update((name, value) for name, value in names.items() if type(value) is str)
        if call.input_tokens is None:
            _record(opened, [(_as_langchain_usage(_part(answer, "usage")), answer)])
        reason = _finish_reason(answer) or "error"
    elif call.replies is not MISSING or semconv.TIME_TO_FIRST_CHUNK in attributes:
        reason = "error"  # a stream broke off. The reason tells it from a request that was refused, and so was free.
    if reason and not call.finish_reason and isinstance(error, Exception):
        call.finish_reason, attributes[semconv.FINISH_REASONS] = reason, [reason]


def _meter(opened: OpenCall) -> CallMeter:
    assert opened.meter
    return opened.meter


def _record(opened: OpenCall, replies: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> None:
    """`replies` holds the usage and the metadata of each request's reply."""
    meter, sums = _meter(opened), dict[str, int]()
    meter.bills = []
    for usage, metadata in replies:
        taken, given = _part(usage, "input_token_details"), _part(usage, "output_token_details")
        for_an_hour = _sum(taken, "ephemeral_1h_input_tokens")
        # Anthropic's writes by duration stand beside the total in some versions, and in its place in others.
        by_duration = _sum(taken, "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
        found = {
            semconv.INPUT_TOKENS: _sum(usage, "input_tokens"),
            semconv.OUTPUT_TOKENS: _sum(usage, "output_tokens"),
            semconv.CACHE_READ_TOKENS: _in_any_tier(taken, "cache_read"),
            semconv.CACHE_WRITE_TOKENS: by_duration or _in_any_tier(taken, "cache_creation"),
            semconv.REASONING_TOKENS: _in_any_tier(given, "reasoning"),
        }
        sums.update({name: sums.get(name, 0) + count for name, count in found.items() if count is not None})
        all_taken, all_given, read, written, reasoning = (count or 0 for count in found.values())
        bill = Bill(all_taken, all_given, read, written, for_an_hour or 0, reasoning)
        if written and not by_duration:
            durations = set(_cache_durations(meter.request))
            bill.cache_write_1h = 0 if "1h" not in durations else written if len(durations) == 1 else None
        bill.input_audio, bill.output_audio = _sum(taken, "audio") or 0, _sum(given, "audio") or 0
        bill.model = _once(metadata.get("model_name") or metadata.get("model"))
        bill.terms = _terms(meter.request, taken, metadata)
        bill.self_hosted = _once(metadata.get("system_fingerprint")) == "fp_ollama"
        meter.bills.append(bill)
    meter.call.input_tokens = sums.pop(semconv.INPUT_TOKENS, None)
    meter.call.output_tokens = sums.pop(semconv.OUTPUT_TOKENS, None)
    opened.attributes.update(sums)
    if meter.bills and meter.bills[0].model:
        opened.attributes[semconv.RESPONSE_MODEL] = meter.bills[0].model


def _terms(request: _ModelRequest, taken: Mapping[str, Any], metadata: Mapping[str, Any]) -> dict[str, str]:
    """What the provider says that it gave, or else what was asked for."""
    usage = _part(metadata, "usage")
    given = {name: _once(metadata.get(name) or usage.get(name)) for name in _TERMS}
    given["service_tier"] = given["service_tier"] or next((tier for tier in ("priority", "flex") if tier in taken), "")
    asked = {name: request.setting(name) for name in _TERMS}
    if asked["service_tier"] == "priority":  # a busy provider serves it at the standard tier and price
        asked["service_tier"] = "priority, unconfirmed"
    return special_terms({name: given[name] or asked[name] for name in _TERMS})


def _cache_durations(request: _ModelRequest) -> Iterator[str]:
    """For each part of the request that is marked for Anthropic's cache."""
    blocks = (block for each in request.messages if isinstance(each.content, list) for block in each.content)
    whole = {"cache_control": request.setting("cache_control")}
    for part in (whole, *(request.options.get("tools") or ()), *blocks):
        if isinstance(part, dict) and (mark := _part(part, "cache_control")):
            yield str(mark.get("ttl", "5m"))


def _answer_in(error: BaseException) -> Mapping[str, Any]:
    """The answer that OpenAI's client could not parse as the structured output that was asked for."""
    with contextlib.suppress(Exception):  # any library's error may have members of these names
        if (completion := getattr(error, "completion", None)) is not None:
            return dict(completion.model_dump(warnings=False))
        response = error.response  # type: ignore[attr-defined]
        if response.status_code == 200 and response.is_closed and "usage" in (answer := dict(response.json())):
            return answer
    return {}


def _as_langchain_usage(usage: Mapping[str, Any]) -> dict[str, Any]:
    """From the usage of OpenAI's Chat Completions or Responses API."""
    took, gave = (
        ("prompt_tokens", "completion_tokens") if "prompt_tokens" in usage else ("input_tokens", "output_tokens")
    )
    taken, given = _part(usage, f"{took}_details"), _part(usage, f"{gave}_details")
    cached = {"cache_read": taken.get("cached_tokens"), "cache_creation": taken.get("cache_write_tokens")}
    return {
        "input_tokens": usage.get(took),
        "output_tokens": usage.get(gave),
        "input_token_details": {**cached, "audio": taken.get("audio_tokens")},
        "output_token_details": {"reasoning": given.get("reasoning_tokens"), "audio": given.get("audio_tokens")},
    }


def _finish_reason(answer: Mapping[str, Any]) -> str:
    choices = answer.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return str(choices[0].get("finish_reason") or "")
    reason = str(_part(answer, "incomplete_details").get("reason") or "")
    return "length" if reason == "max_output_tokens" else reason


def _part(holder: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return part if isinstance(part := holder.get(name), dict) else {}


def _sum(counts: Mapping[str, Any], *names: str) -> int | None:
    """None if none of them is given."""
    total = None
    for name in names:
        if type(count := counts.get(name)) is int:
            total = count + (total or 0)
    return total


def _in_any_tier(counts: Mapping[str, Any], name: str) -> int | None:
    return _sum(counts, *(prefix + name for prefix in _TIER_PREFIXES)) if counts else None


def _once(text: object) -> str:
    """Joining a stream's chunks repeats a name that several of them gave, as in "flexflex"."""
    if not isinstance(text, str):
        return ""
    return repeated[1] if (repeated := _REPEATED.fullmatch(text)) else text
