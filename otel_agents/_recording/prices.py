"""What a request to a model cost: by the user's own prices, or else by the list that comes with genai-prices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from otel_agents._settings import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# The ids in genai-prices, by `gen_ai.provider.name`. Its own lookup would take any name with "openai" in it for OpenAI.
_PROVIDER_IDS = {
    **{name: name for name in ("openai", "anthropic", "cohere", "deepseek", "groq", "perplexity", "openrouter")},
    **{name: name for name in ("baseten", "cerebras", "fireworks", "together")},
    **dict.fromkeys(("gcp.gemini", "gcp.vertex_ai", "gcp.gen_ai"), "google"),
    **dict.fromkeys(("azure.ai.openai", "azure.ai.inference"), "azure"),
    "aws.bedrock": "aws",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
}
# Models that nobody can host themselves. An unknown server that answers as one of them is a gateway to its provider.
_CLOSED_MODEL = re.compile(r"gpt-\d|o\d|chatgpt-|claude-|gemini-")


@dataclass(slots=True)
class Bill:
    """The tokens of one request. The other counts are parts of `input` and `output`."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    #: The part of `cache_write` that is kept for an hour. None if that is not known.
    cache_write_1h: int | None = 0
    reasoning: int = 0
    input_audio: int = 0
    output_audio: int = 0
    #: The model that answered, if it said.
    model: str = ""
    #: What sets it apart from a request at the standard price, such as {"service_tier": "flex"}.
    terms: Mapping[str, str] = field(default_factory=dict)
    #: The reply shows that it came from a server that runs models itself, whatever it calls them.
    self_hosted: bool = False


@dataclass(slots=True)
class Seller:
    """Whom a request went to. `url` is empty if the client does not say."""

    provider: str
    url: str
    requested_model: str


def cost_of(bill: Bill, seller: Seller, own_prices: Mapping[str, Price], time: int) -> float | None:
    """US dollars, or None if the price is not known."""
    if bill.cache_write_1h is None or not (bill.input or bill.output):
        return None
    if min(bill.input - bill.cache_read - bill.cache_write, bill.output, bill.cache_read, bill.cache_write) < 0:
        return None
    if own_prices and (price := _own_price(bill, seller, own_prices)):
        return _at_own_price(bill, price)
    if bill.self_hosted or not (seller.provider in _PROVIDER_IDS or seller.url.startswith("https://")):
        return None
    try:
        return _at_list_price(bill, seller, datetime.fromtimestamp(time / 1e9, UTC))
    except (LookupError, ValueError):  # it is not listed, or the counts do not say enough for its rates
        return None


def _own_price(bill: Bill, seller: Seller, prices: Mapping[str, Price]) -> Price | None:
    """An exact name wins over a pattern, and an earlier pattern over a later one."""
    terms = "".join(f" ({term})" for term in bill.terms.values())
    models = filter(None, (bill.model, seller.requested_model))
    names = [f"{prefix}{model}{terms}" for model in models for prefix in (f"{seller.provider}/", "")]
    exact = next((prices[name] for name in names if name in prices), None)
    return exact or next((prices[key] for key in prices for name in names if fnmatchcase(name, key)), None)


def _at_own_price(bill: Bill, price: Price) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    write_1h = write if price.cache_write_1h is None else price.cache_write_1h
    for_an_hour = bill.cache_write_1h or 0
    fresh = (bill.input - bill.cache_read - bill.cache_write) * price.input
    cached = bill.cache_read * read + (bill.cache_write - for_an_hour) * write + for_an_hour * write_1h
    return (fresh + cached + bill.output * price.output) / 1e6


def _at_list_price(bill: Bill, seller: Seller, time: datetime) -> float | None:
    from genai_prices import Usage  # slow, so only a process that calls a listed provider imports it

    provider, model = _find(bill.model, seller)
    standard = model.get_prices(time)
    if (bill.input and standard.input_mtok is None) or (bill.output and standard.output_mtok is None):
        return None
    if standard.output_image_mtok is not None:  # LangChain does not say which tokens were pictures
        return None
    # genai-prices gives the standard price for terms that it has no price for, and for a model that is resold.
    for name, term in bill.terms.items():
        if model.get_prices(time, {name: term}) == standard or not any(model is each for each in provider.models):
            return None
    usage = Usage(
        input_tokens=bill.input,
        output_tokens=bill.output,
        cache_read_tokens=bill.cache_read or None,
        cache_write_tokens=bill.cache_write or None,
        cache_write_1h_tokens=bill.cache_write_1h or None,
        output_reasoning_tokens=bill.reasoning or None,
        input_audio_tokens=bill.input_audio or None,
        output_audio_tokens=bill.output_audio or None,
    )
    return float(model.calc_price(usage, provider, genai_request_timestamp=time, price_context=bill.terms).total_price)


def _find(answered_as: str, seller: Seller) -> tuple["Provider", "ModelInfo"]:
    """The address comes first, since OpenAI's client is also used for other providers. Raises LookupError."""
    from genai_prices.data_snapshot import get_snapshot

    listed, is_gateway = get_snapshot(), False
    try:
        provider = listed.find_provider(None, None, seller.url)
    except LookupError:
        provider, is_gateway = listed.find_provider(None, _PROVIDER_IDS[seller.provider], None), bool(seller.url)
    requested = seller.requested_model.removeprefix("models/")
    try:
        _, model = listed.find_provider_model(answered_as.removeprefix("models/") or requested, provider, None, None)
    except LookupError:
        if not re.fullmatch(rf"{re.escape(requested)}-[\d-]{{4,}}", answered_as):
            raise
        # A dated snapshot that is newer than the list.
        _, model = listed.find_provider_model(requested, provider, None, None)
    if is_gateway and not _CLOSED_MODEL.match(model.id):
        raise LookupError(model.id)
    return provider, model
