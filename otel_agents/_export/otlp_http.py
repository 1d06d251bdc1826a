"""Makes one OTLP request over HTTP, and reads the answer. The SDK's exporter tells only success from failure."""

import contextlib
import email.utils
import gzip
import math
import re
import time
import zlib
from datetime import UTC
from urllib.parse import urljoin

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc import status_pb2
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_agents._export.environment import USER_AGENT, OtlpSettings
from otel_agents._export.sender import OtlpResponse, Reply, Status, accepted

_PROTOBUF = "application/x-protobuf"
_RETRYABLE = (429, 502, 503, 504)
_NO_SUCH_SERVICE = (404, 405, 501)
# Other redirects turn the POST into a GET, which carries no data.
_REDIRECTS_WITH_BODY = (307, 308)
_MAX_REDIRECTS = 3
_MAX_ANSWER_SIZE = 4 * 2**20
# These look past the first character, since a protobuf answer can also begin with a newline and "<" or "{".
_WEB_PAGE = re.compile(rb"(?is)(?:\xef\xbb\xbf)?\s*+(?=<[!?a-z]).{0,1024}?<(?:!doctype html|html|body|form|h1)")
_JSON_OBJECT = re.compile(rb'\s*+\{\s*+"')


class HttpClient:
    def __init__(self, settings: OtlpSettings) -> None:
        self._settings = settings
        self._session: requests.Session = settings.provided_credentials() or requests.Session()
        self._url = settings.endpoint
        if not settings.has_own_endpoint:
            self._url = f"{self._url.removesuffix('/')}/v1/{settings.signal.lower()}"
        self._headers = {"content-type": _PROTOBUF, "user-agent": USER_AGENT, **settings.headers}
        if settings.compression != "none":
            self._headers["content-encoding"] = settings.compression

    def send(self, request: Message) -> Reply:
        body = request.SerializeToString()
        if self._settings.compression != "none":
            body = gzip.compress(body, 6) if self._settings.compression == "gzip" else zlib.compress(body)
        try:
            with self._post_with_redirects(body) as response:
                return self._read_success(response) if 200 <= response.status_code < 300 else _read_failure(response)
        except (requests.ConnectionError, requests.Timeout) as error:
            return Reply(Status.RETRY, _first_cause(error))
        except (requests.RequestException, ValueError) as error:
            # Its text can quote the URL or a header, with their secrets.
            return Reply(Status.REFUSED, f"{type(error).__name__}; check the endpoint and the headers")

    def _post_with_redirects(self, body: bytes) -> requests.Response:
        response = self._post(self._url, body)
        for _ in range(_MAX_REDIRECTS):
            if response.status_code not in _REDIRECTS_WITH_BODY or not response.is_redirect:
                break
            url = urljoin(response.url, response.headers["location"])
            if self._session.should_strip_auth(response.url, url):
                break  # another server must get neither the state nor the headers
            response.close()
            response = self._post(url, body)
        return response

    def _post(self, url: str, body: bytes) -> requests.Response:
        certificate, key = self._settings.client_certificate, self._settings.client_key
        return self._session.post(
            url,
            data=body,
            headers=self._headers,
            timeout=self._settings.timeout,
            verify=self._settings.certificate or True,
            cert=(certificate, key) if certificate and key else certificate or None,
            allow_redirects=False,
            stream=True,
        )

    def _read_success(self, response: requests.Response) -> Reply:
        """Vendors answer in many formats, so the status code stands unless the body says otherwise."""
        try:
            body = _body(response)
        except requests.RequestException:
            body = b""  # the request was accepted, so sending it again would duplicate it
        if _WEB_PAGE.match(body):
            message = f"HTTP {response.status_code}, but the answer is a web page; check the endpoint and the headers"
            return Reply(Status.UNSUPPORTED, message)
        is_traces = self._settings.signal == "TRACES"
        answer: OtlpResponse = ExportTraceServiceResponse() if is_traces else ExportMetricsServiceResponse()
        # The content type is often a framework's default, so the body's own start decides.
        with contextlib.suppress(DecodeError, json_format.ParseError, UnicodeDecodeError):
            if _JSON_OBJECT.match(body):
                json_format.Parse(body, answer, ignore_unknown_fields=True)
            else:
                answer.ParseFromString(body)
        return accepted(answer)


def _read_failure(response: requests.Response) -> Reply:
    code = response.status_code
    message = ": ".join(filter(None, [f"HTTP {code} {response.reason or ''}".strip(), _explanation(response)]))
    if code in _RETRYABLE:
        return Reply(Status.RETRY, message, retry_after=_seconds_to_wait(response.headers.get("retry-after", "")))
    return Reply(Status.UNSUPPORTED if code in _NO_SUCH_SERVICE else Status.REFUSED, message)


def _explanation(response: requests.Response) -> str:
    if response.is_redirect:
        return "the redirect is not followed; set the endpoint to the final address"
    # The status code decides, even if the body breaks off.
    with contextlib.suppress(requests.RequestException, DecodeError):
        content_type = response.headers.get("content-type", "").partition(";")[0].lower()
        if "protobuf" in content_type:
            return str(status_pb2.Status.FromString(_body(response)).message)
        if "html" not in content_type:
            return _body(response).decode(errors="replace").strip()
    return ""


def _seconds_to_wait(retry_after: str) -> float:
    """Retry-After holds seconds or a date. Anything else counts as no header."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            date = email.utils.parsedate_to_datetime(retry_after)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0.0
    return seconds if 0 < seconds < math.inf else 0.0


def _body(response: requests.Response) -> bytes:
    body = bytearray()
    for piece in response.iter_content(2**16):
        body += piece
        if len(body) > _MAX_ANSWER_SIZE:
            break
    return bytes(body)


def _first_cause(error: BaseException) -> str:
    """The socket's own error. Those that wrap it quote the URL, whose query can hold a key."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return f"{type(error).__name__}: {error}"
