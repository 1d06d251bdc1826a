"""Makes a server's own words safe to show: one short line of plain text, with no credentials in it."""

import base64
import contextlib
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from otel_agents._values.secrets import MASK, scrub

#: How much of an error's body is looked at.
MAX_READ = 64 * 1024
_MAX_SHOWN = 300
# A shorter credential is hidden only as a whole word, or the tenant "a" would take a letter out of every word.
_HIDDEN_ANYWHERE = 6
_HTML = re.compile(r"\s*<(?:!doctype|html|head|body|title|h1|div|p)\b", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^<>]*>", re.IGNORECASE | re.DOTALL)


class ServerText:
    def __init__(self, credentials: Iterable[str]) -> None:
        """`credentials` is what the server is sent. An error page may repeat it."""
        forms = sorted({form for each in credentials for form in _forms(each) if form}, key=len, reverse=True)
        patterns = (
            re.escape(form) if len(form) >= _HIDDEN_ANYWHERE else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
            for form in forms
        )
        self._credential = re.compile("|".join(patterns)) if forms else None
        self._longest = len(forms[0]) if forms else 0

    def safe(self, words: str | bytes) -> str:
        text = words[:MAX_READ].decode(errors="replace") if isinstance(words, bytes) else words[:MAX_READ]
        if len(words) > MAX_READ:  # The cut may have left the first half of a credential.
            text = text[: len(text) - self._longest]
        if _HTML.match(text):
            text = html.unescape(_MARKUP.sub(" ", text))
        if self._credential:
            text = self._credential.sub(MASK, text)
        text = " ".join("".join(char if char.isprintable() else " " for char in scrub(text)).split())
        return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}…"


def _forms(credential: str) -> Iterator[str]:
    """The ways in which a server may write it, or the secret part of it."""
    scheme, _, token = credential.partition(" ")
    parts = [credential, token.strip()]
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            parts += base64.b64decode(token).decode().split(":", 1)
    for part in parts:
        yield from (part, quote(part, safe=""), html.escape(part), json.dumps(part)[1:-1])
