"""OTLP exporters, as the standard variables describe them. Their imports are slow, so they wait until needed."""

import importlib
from typing import Any
from urllib.parse import urlsplit

from otel_agents._export.environment import Signal, otlp_option
from otel_agents._export.worker import silence_exporter_logs
from otel_agents._guard import guard


def _transport(signal: Signal) -> str:
    protocol = otlp_option(signal, "PROTOCOL").lower()
    if protocol not in ("", "grpc", "http/protobuf"):
        guard.warn_once("protocol", f"the OTLP protocol {protocol!r} is not supported, so http/protobuf is used")
    return "grpc" if protocol == "grpc" else "http"


def describe(signal: Signal) -> str:
    transport = _transport(signal)
    endpoint = otlp_option(signal, "ENDPOINT") or f"http://localhost:{4317 if transport == 'grpc' else 4318}"
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl().removeprefix("//")
    except ValueError:
        shown = "an endpoint that is not a URL"
    return f"OTLP over {'gRPC' if transport == 'grpc' else 'HTTP'} at {shown}"


def endpoint_problem(signal: Signal) -> str | None:
    """Why the configured endpoint cannot work, as far as that shows without connecting to it."""
    endpoint, is_grpc = otlp_option(signal, "ENDPOINT"), _transport(signal) == "grpc"
    if not endpoint or (is_grpc and endpoint.startswith(("unix:", "dns:"))):
        return None
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        port = parts.port
    except ValueError:
        return "is not a URL"
    if not parts.hostname or parts.scheme not in (("http", "https", "") if is_grpc else ("http", "https")):
        return "must begin with http:// or https:// and a host"
    if port == (4318 if is_grpc else 4317):
        return f"has port {port}, which is usually the other protocol's; see OTEL_EXPORTER_OTLP_PROTOCOL"
    return None


def exporter_class(signal: Signal) -> Any:
    module, name = ("trace", "OTLPSpanExporter") if signal == "TRACES" else ("metric", "OTLPMetricExporter")
    found = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{_transport(signal)}.{module}_exporter")
    silence_exporter_logs()
    return getattr(found, name)
