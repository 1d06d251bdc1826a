"""Reads OpenTelemetry's standard variables."""

import math
import os
from typing import Literal

from otel_agents._guard import guard

Signal = Literal["TRACES", "METRICS"]
MESSAGE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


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


def switched_off(signal: Signal) -> bool:
    return text("OTEL_SDK_DISABLED").lower() == "true" or text(f"OTEL_{signal}_EXPORTER").lower() == "none"


def wants_otlp(signal: Signal) -> bool:
    asked = "otlp" in text(f"OTEL_{signal}_EXPORTER").lower()
    return asked or bool(otlp_option(signal, "ENDPOINT") or otlp_option(signal, "PROTOCOL"))


def message_text(*, local: bool) -> bool:
    """Whether the text of chat messages is recorded."""
    value = text(MESSAGE_CONTENT).upper()
    if value not in ("", "NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT"):
        problem = f"{MESSAGE_CONTENT}={text(MESSAGE_CONTENT)} is not valid, so no message text is recorded"
        guard.warn_once(MESSAGE_CONTENT, f"{problem}; use SPAN_ONLY or NO_CONTENT")
    return value in ("SPAN_ONLY", "SPAN_AND_EVENT") if value else local
