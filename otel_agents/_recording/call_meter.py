"""Counts a model call's tokens once, however models wrap each other, and prices them."""

from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry.context import Context

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord
from otel_agents._record.run import RUNNING
from otel_agents._record.usage import usage_of
from otel_agents._recording.prices import Bill, Seller, cost_of
from otel_agents._recording.recorder import OpenNodeRun

# The names in the GenAI conventions, for LangChain's and for those of earlier conventions.
_PROVIDERS = {
    "amazon_bedrock": "aws.bedrock",
    "aws": "aws.bedrock",
    "anthropic-bedrock": "aws.bedrock",
    "az.ai.inference": "azure.ai.inference",
    "az.ai.openai": "azure.ai.openai",
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "gemini": "gcp.gemini",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "mistralai": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_TOKEN_DETAILS = (semconv.CACHE_READ_TOKENS, semconv.CACHE_WRITE_TOKENS, semconv.REASONING_TOKENS)
# What providers call the tier, speed and region that have the standard price.
_STANDARD = frozenset({"default", "standard", "standard_only", "auto", "on_demand", "global", "not_available"})
# Where other instrumentations put the tier, by the present conventions and by older ones.
_TIERS = [f"{prefix}openai.{side}.service_tier" for side in ("response", "request") for prefix in ("", "gen_ai.")]


def provider_name(given: str) -> str:
    return _PROVIDERS.get(given, given)


def special_terms(given: Mapping[str, object]) -> dict[str, str]:
    """Of a request's tier, speed and region, those that change its price."""
    return {name: term for name, term in given.items() if isinstance(term, str) and term and term not in _STANDARD}


class CallMeter:
    def __init__(
        self,
        attempt: OpenNodeRun,
        call: ModelCallRecord,
        attributes: dict[str, Any],
        context: Context,
        outer: "CallMeter | None",
    ) -> None:
        self.call, self.attempt, self.attributes, self._context = call, attempt, attributes, context
        #: One for each request that the call made. If there are none, the call's totals are taken for one request.
        self.bills: list[Bill] = []
        #: Where the model's client sends requests, if it has a client.
        self.url = ""
        #: What the adapter keeps of the request until the reply comes.
        self.request: Any = None
        self.inner: list[CallMeter] = []
        self.counted = False
        self._wrapper = outer.call if outer and outer.call.outcome == RUNNING else None
        if outer and self._wrapper:
            outer.inner.append(self)
            outer.call.wrapper, call.wrapped = True, outer.attempt is attempt

    def end(self) -> None:
        call, recorder = self.call, self.attempt.recorder
        self.request = None
        if provider := self.attributes.get(semconv.PROVIDER_NAME):
            self.attributes[semconv.PROVIDER_NAME] = provider_name(provider)
        if call.refused:
            return
        if call.cached:
            call.input_tokens, call.output_tokens, call.cost = 0, 0, 0.0
            return
        if self.inner and self.has_tokens():
            self._settle_with_inner_calls()
        if self.has_tokens():
            self.charge()
        if not call.wrapper and recorder.session.settings.model_spans:
            recorder.instruments.model_duration(recorder.graph.name, call, self.attributes, self._context)
        # A call with no tokens is of unknown cost only once no wrapper is left to report them.
        if self._wrapper is None or self._wrapper.outcome != RUNNING:
            for each in (self, *self.within()):
                if not each.counted and usage_of([each.call]).cost is None:
                    each.count()

    def has_tokens(self) -> bool:
        return bool(self.call.input_tokens or self.call.output_tokens)

    def within(self) -> Iterator["CallMeter"]:
        for inner in self.inner:
            yield inner
            yield from inner.within()

    def _settle_with_inner_calls(self) -> None:
        """Decides whose tokens these are, since a wrapper usually repeats those of the calls that it made."""
        call, within = self.call, list(self.within())
        written = [each.call.output_tokens for each in within if each.has_tokens()]
        is_repeat = call.output_tokens in (*written, sum(filter(None, written)))
        accounted = written or any(each.call.cached or each.call.outcome == RUNNING for each in within)
        answered = [each for each in within if each.call.outcome == semconv.OK and not each.call.wrapper]
        if (self.url and written and not is_repeat) or not (accounted or answered):
            # It made a request of its own. The others were a callback's, say, or they all failed.
            call.wrapper = False
            for inner in self.inner:
                inner.call.wrapped = False
        elif accounted:
            self._give_up_tokens()
        elif (heir := answered[-1]).attempt is self.attempt:  # the spans of another attempt may have ended
            heir.bills, heir.call.input_tokens, heir.call.output_tokens = self.bills, *self._totals()
            heir.attributes.update(self._give_up_tokens())
            heir.charge(self._seller())

    def _totals(self) -> tuple[int | None, int | None]:
        return self.call.input_tokens, self.call.output_tokens

    def _give_up_tokens(self) -> dict[str, int]:
        self.call.input_tokens = self.call.output_tokens = None
        return {name: self.attributes.pop(name) for name in _TOKEN_DETAILS if name in self.attributes}

    def charge(self, *other_sellers: Seller) -> None:
        call, recorder = self.call, self.attempt.recorder
        bills, prices = self.bills or [self._whole_bill()], recorder.session.settings.prices
        with recorder.guarded:
            # With only one of the two counts, a price would be that of a part.
            for seller in () if None in self._totals() else (self._seller(), *other_sellers):
                costs = [cost_of(bill, seller, prices, call.time) for bill in bills]
                if None not in costs:
                    call.cost = sum(filter(None, costs), 0.0)
                    break
        self.count()

    def count(self) -> None:
        recorder, self.counted = self.attempt.recorder, True
        with_tokens = recorder.session.settings.model_spans
        recorder.instruments.usage(recorder.graph.name, self.call, self.attributes, self._context, tokens=with_tokens)

    def _seller(self) -> Seller:
        host = self.attributes.get(semconv.SERVER_ADDRESS)
        url = self.url or (f"https://{host}/" if host else "")
        return Seller(str(self.attributes.get(semconv.PROVIDER_NAME, "")), url, self.call.model)

    def _whole_bill(self) -> Bill:
        get = self.attributes.get
        read, written, reasoning = (count if type(count := get(name)) is int else 0 for name in _TOKEN_DETAILS)
        bill = Bill(self.call.input_tokens or 0, self.call.output_tokens or 0, read, written, reasoning=reasoning)
        bill.model = str(get(semconv.RESPONSE_MODEL, ""))
        bill.terms = special_terms({"service_tier": next(filter(None, map(get, _TIERS)), None)})
        return bill
