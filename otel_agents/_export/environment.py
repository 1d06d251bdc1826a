"""Reads OpenTelemetry's standard variables."""

import math
import os
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from opentelemetry.util.re import parse_env_headers

from otel_agents._guard import guard

Signal = Literal["TRACES", "METRICS"]
MESSAGE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
#: The SDK's names for its OTLP exporters, with the protocol that each implies.
OTLP_NAMES = {"otlp": "", "otlp_proto_http": "http/protobuf", "otlp_proto_grpc": "grpc"}
USER_AGENT = "otel-agents (Python)"
# Seconds, as in Python's SDK, although the specification has milliseconds.
_TIMEOUT = 10.0
# Sockets refuse an infinite timeout.
_MAX_TIMEOUT = 86_400.0


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _float_or_nan(value: str | float) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan


def number(name: str, default: float) -> float:
    if 1 <= (value := _float_or_nan(text(name) or default)) < math.inf:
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


class OtlpSettings:
    """The OTEL_EXPORTER_OTLP_* variables of one signal."""

    def __init__(self, signal: Signal, protocol: str = "") -> None:
        self.signal = signal
        #: A message for each value that is not valid, and is ignored.
        self.ignored: list[str] = []
        self.is_grpc = (protocol or self._read_choice("PROTOCOL", "http/protobuf", "grpc")) == "grpc"
        self.endpoint = otlp_option(signal, "ENDPOINT") or f"http://localhost:{4317 if self.is_grpc else 4318}"
        #: Whether the endpoint was given for this signal alone. Over HTTP, it then includes the path.
        self.has_own_endpoint = bool(text(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"))
        self.headers = dict(parse_env_headers(otlp_option(signal, "HEADERS"), liberal=True))
        self.timeout = self._read_timeout()
        self.compression = self._read_choice("COMPRESSION", "none", "gzip", "deflate")
        self.insecure = otlp_option(signal, "INSECURE").lower()
        self.certificate = otlp_option(signal, "CERTIFICATE")
        self.client_certificate = otlp_option(signal, "CLIENT_CERTIFICATE")
        self.client_key = otlp_option(signal, "CLIENT_KEY")
        self.delta_metrics = self.exponential_histograms = False
        if signal == "METRICS":
            temporality = self._read_choice("TEMPORALITY_PREFERENCE", "cumulative", "delta", "lowmemory")
            self.delta_metrics = temporality != "cumulative"
            explicit, exponential = "explicit_bucket_histogram", "base2_exponential_bucket_histogram"
            aggregation = self._read_choice("DEFAULT_HISTOGRAM_AGGREGATION", explicit, exponential)
            self.exponential_histograms = aggregation == exponential

    def describe(self) -> str:
        """Leaves out the parts of the endpoint that can hold a secret."""
        try:
            parts = self._endpoint_parts()
            shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl().removeprefix("//")
        except ValueError:
            shown = "an endpoint that is not a URL"
        return f"OTLP over {'gRPC' if self.is_grpc else 'HTTP'} at {shown}"

    def problems(self) -> Iterator[str]:
        """Why export cannot work, as far as that shows without connecting."""
        if problem := self._endpoint_problem():
            yield f"the OTLP endpoint {problem}"
        for path in (self.certificate, self.client_certificate, self.client_key):
            if path and not os.access(path, os.R_OK):
                yield f"the file {path}, given for OTLP's TLS, cannot be read"

    def provided_credentials(self) -> Any:
        """What the SDK's credential provider plug-in gives, if one is named: a session, or channel credentials."""
        prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{'GRPC' if self.is_grpc else 'HTTP'}"
        name = text(f"{prefix}_{self.signal}_CREDENTIAL_PROVIDER") or text(f"{prefix}_CREDENTIAL_PROVIDER")
        if not name:
            return None
        for provider in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
            return provider.load()()
        raise LookupError(f"the credential provider {name!r} is not installed")

    def _endpoint_parts(self) -> SplitResult:
        return urlsplit(self.endpoint if "://" in self.endpoint else f"//{self.endpoint}")

    def _endpoint_problem(self) -> str | None:
        if self.is_grpc and self.endpoint.startswith(("unix:", "dns:")):
            return None
        try:
            parts = self._endpoint_parts()
            port = parts.port
        except ValueError:
            return "is not a URL"
        if not parts.hostname or parts.scheme not in (("http", "https", "") if self.is_grpc else ("http", "https")):
            return "must begin with http:// or https:// and a host"
        if port == (4318 if self.is_grpc else 4317):
            return f"has port {port}, which is usually the other protocol's; see OTEL_EXPORTER_OTLP_PROTOCOL"
        return None

    def _read_choice(self, option: str, default: str, *others: str) -> str:
        value = otlp_option(self.signal, option).lower() or default
        if value in (default, *others):
            return value
        name = option.lower().replace("_", " ")
        self.ignored.append(f"the OTLP {name} {value!r} is not supported, so {default} is used")
        return default

    def _read_timeout(self) -> float:
        given = otlp_option(self.signal, "TIMEOUT")
        if (seconds := _float_or_nan(given or _TIMEOUT)) > 0:
            return min(seconds, _MAX_TIMEOUT)
        self.ignored.append(f"the OTLP timeout {given!r} is not a positive number, so {_TIMEOUT:g} s is used")
        return _TIMEOUT
