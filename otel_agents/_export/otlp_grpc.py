"""Makes one OTLP request over gRPC, and reads the answer. The SDK's exporter tells only success from failure."""

import contextlib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2_grpc import MetricsServiceStub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from otel_agents._export.environment import USER_AGENT, OtlpSettings, text
from otel_agents._export.sender import Reply, Status, accepted

_RETRYABLE = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_COMPRESSION = {"none": None, "gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
# With the shared pool, a new channel would inherit a failed connection and have to wait out its reconnect delay.
_OPTIONS = (("grpc.primary_user_agent", USER_AGENT), ("grpc.use_local_subchannel_pool", 1))


class GrpcClient:
    def __init__(self, settings: OtlpSettings) -> None:
        self._settings = settings
        chosen = text("OTEL_PYTHON_EXPORTER_OTLP_GRPC_RETRYABLE_ERROR_CODES").upper()
        self._retryable = tuple(chosen.replace(",", " ").split()) or _RETRYABLE
        self._channel: Any = None

    def send(self, request: Message) -> Reply:
        settings = self._settings
        self._channel = self._channel or _open_channel(settings)
        stub: Any = TraceServiceStub if settings.signal == "TRACES" else MetricsServiceStub
        try:
            export = stub(self._channel).Export
            return accepted(export(request, metadata=tuple(settings.headers.items()), timeout=settings.timeout))
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                # gRPC waits up to two minutes to reconnect, and fails every call until then.
                channel, self._channel = self._channel, None
                channel.close()
            return self._read_failure(error)
        except (ValueError, TypeError) as error:
            # Its text can quote the headers, with their secrets.
            return Reply(Status.REFUSED, f"{type(error).__name__}; check the headers")

    def _read_failure(self, error: Any) -> Reply:
        code, delay = error.code().name, _retry_delay(error)
        message = f"{code}: {error.details()}" if error.details() else code
        # Without RetryInfo, RESOURCE_EXHAUSTED means that the request can never fit.
        if code in self._retryable or (code == "RESOURCE_EXHAUSTED" and delay is not None):
            return Reply(Status.RETRY, message, retry_after=max(0.0, delay or 0.0))
        return Reply(Status.UNSUPPORTED if code == "UNIMPLEMENTED" else Status.REFUSED, message)


def _open_channel(settings: OtlpSettings) -> Any:
    parts = urlsplit(settings.endpoint)
    is_url = parts.netloc and parts.scheme not in ("dns", "unix")
    target = parts.netloc.rpartition("@")[2] if is_url else settings.endpoint
    insecure = settings.insecure == "true" if settings.insecure else parts.scheme == "http"
    compression = _COMPRESSION[settings.compression]
    if insecure and parts.scheme != "https":
        return grpc.insecure_channel(target, options=_OPTIONS, compression=compression)
    files = (settings.certificate, settings.client_key, settings.client_certificate)
    credentials = settings.provided_credentials() or grpc.ssl_channel_credentials(
        *(Path(file).read_bytes() if file else None for file in files)
    )
    return grpc.secure_channel(target, credentials, options=_OPTIONS, compression=compression)


def _retry_delay(error: Any) -> float | None:
    """The seconds in the error's RetryInfo, which servers put in the status's details or in a trailer of its own."""
    info, trailers = error_details_pb2.RetryInfo(), dict(error.trailing_metadata() or ())
    with contextlib.suppress(KeyError, DecodeError):
        return float(info.FromString(trailers["google.rpc.retryinfo-bin"]).retry_delay.ToNanoseconds() / 1e9)
    with contextlib.suppress(KeyError, DecodeError):
        if any(each.Unpack(info) for each in status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details):
            return float(info.retry_delay.ToNanoseconds() / 1e9)
    return None
