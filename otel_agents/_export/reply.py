"""What became of one attempt to export."""

import enum
from dataclasses import dataclass

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

OtlpResponse = ExportTraceServiceResponse | ExportMetricsServiceResponse


class Status(enum.Enum):
    #: It arrived, except for what `Reply.rejected` counts.
    ACCEPTED = enum.auto()
    #: It failed, and may be sent again.
    RETRY = enum.auto()
    #: It failed, and must not be sent again.
    REFUSED = enum.auto()
    #: Refused, because the receiver has no service for this signal.
    UNSUPPORTED = enum.auto()


@dataclass(frozen=True)
class Reply:
    status: Status
    #: Why it failed, or a warning from the receiver.
    message: str = ""
    #: Spans or data points that the receiver discarded from an accepted request.
    rejected: int = 0
    #: Seconds that the receiver asked us to wait, or 0.
    retry_after: float = 0.0


def accepted(response: OtlpResponse) -> Reply:
    if isinstance(response, ExportTraceServiceResponse):
        rejected = response.partial_success.rejected_spans
    else:
        rejected = response.partial_success.rejected_data_points
    return Reply(Status.ACCEPTED, response.partial_success.error_message, max(0, rejected))
