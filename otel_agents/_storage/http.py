"""Asks a back end over HTTP. No message shows a header's value or a password."""

import io
import json
import weakref
from collections.abc import Mapping
from typing import Any

import httpx

from otel_agents._storage import errors
from otel_agents._storage.documents import documents
from otel_agents._storage.errors import StorageError

_TIMEOUT = httpx.Timeout(120, connect=10)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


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
                headers={"accept": "application/json", **{name.lower(): value for name, value in headers.items()}},
                timeout=_TIMEOUT,
                mounts={f"all://{url.netloc.decode()}": None} if url.host in _LOOPBACK else None,  # past any proxy
            )
        except (httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            cause = "it is not a valid URL" if "@" in address else error
            raise StorageError(f"cannot use the address given to --from: {cause}") from None
        weakref.finalize(self, self._client.close)

    def get(self, path: str, parameters: Mapping[str, Any] | None = None) -> bytes | None:
        """The answer's body, or None for "not found"."""
        try:
            with self._client.stream("GET", path, params=parameters) as response:
                body = bytearray()
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > errors.MAX_DOCUMENT_BYTES:
                        raise errors.too_large(f"the answer of {self.name}{path}", errors.MAX_DOCUMENT_BYTES)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise StorageError(f"cannot read from {self.name}: {str(error) or type(error).__name__}") from error
        if response.is_success:
            return bytes(body)
        if response.status_code == httpx.codes.NOT_FOUND:
            return None
        problem = f"{self.name}{path} answered {response.status_code} {response.reason_phrase}"
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise StorageError(f"{problem}; give credentials with --header or OTEL_AGENTS_FROM_HEADERS")
        if response.is_redirect:
            target = response.headers.get("location", "").partition("?")[0]
            raise StorageError(
                f"{problem}, to {target}. Redirects are not followed, since they could carry credentials"
            )
        raise StorageError(f"{problem}: {body[:300].decode(errors='replace').strip()}")

    def documents(self, path: str, parameters: Mapping[str, Any] | None = None) -> list[Any] | None:
        body = self.get(path, parameters)
        if body is None:
            return None
        stream = io.BufferedReader(io.BytesIO(body))
        return [document for document, _ in documents(stream, f"the answer of {self.name}{path}")]

    def listing(self, path: str, field: str, parameters: Mapping[str, Any] | None = None) -> list[Any] | None:
        """The list under one field of the answer. None if this server has no such JSON there."""
        try:
            answer = json.loads(self.get(path, parameters) or b"")
        except (ValueError, RecursionError):
            return None
        items = (answer.get(field) or []) if type(answer) is dict else None
        return items if type(items) is list else None
