"""Asks a back end over HTTP. No message shows a header's value or a password."""

import base64
import contextlib
import gzip
import html
import io
import json
import re
import weakref
import zlib
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from otel_agents._storage import StorageError, check_size
from otel_agents._storage.otlp_json import GZIP_START, documents, unpacking_errors
from otel_agents._storage.padding import PIECE, JsonPadding, MarkupBudget
from otel_agents._values.secrets import MASK, scrub

_TIMEOUT = httpx.Timeout(120, connect=10)
_ACCEPTED = {"accept": "application/json", "accept-encoding": "gzip"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# How much of an error's body is looked at.
_MAX_READ = 64 * 1024
_MAX_SHOWN = 300
# A credential shorter than this is masked only as a whole word. Otherwise a tenant named "a" would mask every "a".
_HIDDEN_ANYWHERE = 6
_HTML = re.compile(r"\s*<(?:!doctype|html|head|body|title|h1|div|p)\b", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^<>]*>", re.IGNORECASE | re.DOTALL)


class Server:
    def __init__(self, address: str, headers: Mapping[str, str]) -> None:
        try:
            url = httpx.URL(address).copy_with(query=None, fragment=None)
            if not url.host:
                raise ValueError("it has no host")
            self.name = str(url.copy_with(username=None, password=None)).rstrip("/")
            self._client = httpx.Client(
                base_url=self.name,
                auth=(url.username, url.password) if url.userinfo else None,
                headers={**_ACCEPTED, **{name.lower(): value for name, value in headers.items()}},
                timeout=_TIMEOUT,
                mounts={f"all://{url.netloc.decode()}": None} if url.host in _LOOPBACK else None,  # bypasses proxies
            )
        except (httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            cause = "it is not a valid URL" if "@" in address else error
            raise StorageError(f"cannot use the address given to --from: {cause}") from None
        weakref.finalize(self, self._client.close)
        login = [f"Basic {base64.b64encode(f'{url.username}:{url.password}'.encode()).decode()}"]
        credentials = [*headers.values(), *(login if url.userinfo else ())]
        # An error page may repeat what the server was sent. The longest forms are masked first.
        self._secrets = sorted({form for each in credentials for form in _forms(each) if form}, key=len, reverse=True)

    def get(self, path: str, parameters: Mapping[str, Any] | None = None, *, required: bool = False) -> bytes | None:
        """The answer's body. "Not found" gives None, or an error if the path is `required`."""
        name = f"the answer of {self.name}{path}"
        try:
            with self._client.stream("GET", path, params=parameters) as response:
                body = bytearray()
                # Raw, since the client would unpack with no limit.
                for piece in response.iter_raw():
                    body += piece
                    if not response.is_success and len(body) > _MAX_READ:
                        break
                    check_size(len(body), name)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            cause = self.safe(str(error)) or type(error).__name__
            raise StorageError(f"cannot read from {self.name}: {cause}", OSError) from error
        if response.is_success:
            if (coding := response.headers.get("content-encoding", "").lower()) not in ("", "identity", "gzip"):
                raise StorageError(f"{name} is encoded as {self.safe(coding)}, and only gzip is read")
            return _unpacked(bytes(body), name)
        if response.status_code == httpx.codes.NOT_FOUND and not required:
            return None
        raise StorageError(self._refusal(path, response, self.safe(_beginning(bytes(body)))), OSError)

    def _refusal(self, path: str, response: httpx.Response, said: str) -> str:
        problem = f"{self.name}{path} answered {response.status_code} {self.safe(response.reason_phrase)}".rstrip()
        if response.is_redirect:
            target = self.safe(re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.headers.get("location", "")))
            return f"{problem}, to {target}. Redirects are not followed, since they could carry credentials"
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            problem += "; give credentials with --header or OTEL_AGENTS_FROM_HEADERS"
            return f"{problem}. It said: {said}" if said else problem
        return f"{problem}: {said}" if said else problem

    def documents(self, path: str, parameters: Mapping[str, Any] | None = None) -> list[Any] | None:
        body = self.get(path, parameters)
        if body is None:
            return None
        stream = io.BufferedReader(io.BytesIO(body))
        # `get` has checked it for padding.
        return [document for document, _ in documents(stream, f"the answer of {self.name}{path}", padding=None)]

    def listing(self, path: str, field: str, parameters: Mapping[str, Any] | None = None) -> list[Any] | None:
        """The list under one field of the answer. None if this server has no such JSON there."""
        return _list_in(self.get(path, parameters), field)

    def required_listing(self, path: str, field: str, parameters: Mapping[str, Any]) -> list[Any]:
        body = self.get(path, parameters, required=True)
        if (items := _list_in(body, field)) is None:
            raise StorageError(f"{self.name} gave no valid answer at {path}: {self.safe(body or b'') or 'nothing'}")
        return items

    def safe(self, words: str | bytes) -> str:
        """Makes what the server wrote safe to show: one short line of plain text, with no credentials in it."""
        text = words[:_MAX_READ].decode(errors="replace") if isinstance(words, bytes) else words[:_MAX_READ]
        if len(words) > _MAX_READ and self._secrets:  # The cut may have left the first half of a credential.
            text = text[: len(text) - len(self._secrets[0])]
        if _HTML.match(text):
            text = html.unescape(_MARKUP.sub(" ", text))
        if self._secrets:
            text = re.sub("|".join(map(_pattern, self._secrets)), MASK, text)
        text = " ".join("".join(char if char.isprintable() else " " for char in scrub(text)).split())
        return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}…"


def _unpacked(body: bytes, name: str) -> bytes:
    packed, is_packed = io.BytesIO(body), body.startswith(GZIP_START)
    stream = gzip.GzipFile(fileobj=packed) if is_packed else packed
    padding, whole = JsonPadding(name, MarkupBudget()), io.BytesIO()
    with unpacking_errors(name):
        while piece := stream.read(PIECE):
            # Only ASCII characters matter to the check, and a piece may end inside another.
            padding.check(piece.decode("latin-1"), packed.tell() if is_packed else None)
            check_size(whole.tell() + len(piece), name)
            whole.write(piece)
    if (body := whole.getvalue()).startswith(GZIP_START):
        raise StorageError(f"{name} is compressed twice")
    return body


def _beginning(body: bytes) -> bytes:
    """As much of an error's body as is looked at. It may be gzipped, and cut off."""
    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, _MAX_READ + 1)
    except zlib.error:
        return body


def _list_in(body: bytes | None, field: str) -> list[Any] | None:
    try:
        answer = json.loads(body or b"")
    except (ValueError, RecursionError):
        return None
    # An error sent with the status 200 is not an empty list.
    if type(answer) is not dict or answer.get("error") or (answer.get("errors") and not answer.get(field)):
        return None
    items = answer.get(field) or []
    return items if type(items) is list else None


def _pattern(secret: str) -> str:
    return re.escape(secret) if len(secret) >= _HIDDEN_ANYWHERE else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"


def _forms(credential: str) -> Iterator[str]:
    """The ways in which a server may echo a credential: whole or only its secret part, plain or escaped."""
    scheme, _, token = credential.partition(" ")
    parts = [credential, token.strip()]
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            parts += base64.b64decode(token).decode().split(":", 1)
    for part in parts:
        yield from (part, quote(part, safe=""), html.escape(part), json.dumps(part)[1:-1])
