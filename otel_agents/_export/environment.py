"""Reads OpenTelemetry's standard variables."""

import math
import os
from typing import Literal

from otel_agents._guard import guard

Signal = Literal["TRACES", "METRICS"]
MESSAGE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
#: The SDK's names for its OTLP exporters, with the protocol that each implies.
OTLP_NAMES = {"otlp": "", "otlp_proto_http": "http/protobuf", "otlp_proto_grpc": "grpc"}


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def number(name: str, default: float) -> float:
    try:
        value = float(text(name) or default)
    except ValueError:
        value = math.nan
    if 1 <= value < math.inf:
        return value
    guard.warn_once(name, f"{name} must be a positive number, so {text(name)!r} is ignored")
    return default


def otlp_option(signal: Signal, option: str) -> str:
    return text(f"OTEL_EXPORTER_OTLP_{signal}_{option}") or text(f"OTEL_EXPORTER_OTLP_{option}")


def exporter_names(signal: Signal) -> list[str]:
    """The names in OTEL_TRACES_EXPORTER or OTEL_METRICS_EXPORTER, each once."""
    names = (name.strip() for name in text(f"OTEL_{signal}_EXPORTER").lower().split(","))
    return list(dict.fromkeys(filter(None, names)))


def switched_off(signal: Signal) -> bool:
    return text("OTEL_SDK_DISABLED").lower() == "true" or "none" in exporter_names(signal)


def implies_otlp(signal: Signal) -> bool:
    """Whether the OTLP variables ask for this signal, when no exporter is named."""
    if otlp_option(signal, "ENDPOINT"):
        return True
    # A protocol alone means the default address, unless it was set for another signal's endpoint.
    for_another = any(text(f"OTEL_EXPORTER_OTLP_{other}_ENDPOINT") for other in ("TRACES", "METRICS", "LOGS"))
    return bool(otlp_option(signal, "PROTOCOL")) and not for_another


def endpoint_is_shared() -> bool:
    """Whether the variables send spans and metrics to one endpoint."""
    names = exporter_names("TRACES")
    spans_use_otlp = not switched_off("TRACES") and (not names or any(name in OTLP_NAMES for name in names))
    return spans_use_otlp and not any(text(f"OTEL_EXPORTER_OTLP_{each}_ENDPOINT") for each in ("TRACES", "METRICS"))


def message_text(*, local: bool) -> bool:
    """Whether the text of chat messages is recorded."""
    value = text(MESSAGE_CONTENT).upper()
    if value not in ("", "NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT"):
        problem = f"{MESSAGE_CONTENT}={text(MESSAGE_CONTENT)} is not valid, so no message text is recorded"
        guard.warn_once(MESSAGE_CONTENT, f"{problem}; use SPAN_ONLY or NO_CONTENT")
    return value in ("SPAN_ONLY", "SPAN_AND_EVENT") if value else local
