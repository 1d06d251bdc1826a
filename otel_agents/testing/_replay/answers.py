"""Compares what a call answered in the good run with what it answers now."""

import json
import re
from collections.abc import Iterator
from typing import Any

from otel_agents._values.document import is_message
from otel_agents._values.render import brief
from otel_agents._values.secrets import MASK
from otel_agents.testing._playback.recording import RecordedAnswer, RecordedCall
from otel_agents.testing._playback.requests import Request
from otel_agents.testing._playback.texts import GENERATED_ID

_OPAQUE = re.compile(r"<\w+>")


def gist(answer: RecordedAnswer) -> Any:
    """An answer less its ids and metadata."""
    if answer.error:
        return f"<{answer.error.classes[0].rpartition('.')[2]}: {answer.error.message}>"
    if not answer.replies:
        found = answer.texts or answer.documents or answer.vectors or answer.result
        return json.loads(GENERATED_ID.sub("<id>", json.dumps(found)))
    content = answer.replies[0].get("content")
    blocks = content if isinstance(content, list) else [content]
    text = "".join(each.get("text", "") if isinstance(each, dict) else str(each or "") for each in blocks)
    shown = [f"{call.get('name')}({brief(call.get('args'), 10**6, python=True)})" for call in _tool_calls(answer)]
    return GENERATED_ID.sub("<id>", " ".join(filter(None, [text, *shown])))


def acts_otherwise(was: RecordedCall, now: RecordedCall) -> bool:
    """Whether the answers differ in tools, one-word arguments or figures, which mere rewording seldom changes."""
    old, new = ((_action(it), _short_arguments(it), figures(gist(it))) for it in (was.answer, now.answer))
    return old != new


def follows_its_request(was: RecordedCall, now: RecordedCall) -> bool:
    """Whether the change in the request accounts for any change in the answer."""
    if gist(was.answer) == gist(now.answer):
        return True
    if was.kind != "model" and figures(was.request) != figures(now.request):
        return True
    new = _words(gist(now.answer)) - _words(gist(was.answer))
    is_repeated = bool(new) and new <= _words(now.request) - _words(was.request)
    return is_repeated and _action(was.answer) == _action(now.answer)


def is_known_whole(request: Request) -> bool:
    """Two requests may look alike, and still differ in a value that is masked or that cannot be stored."""
    return not any(MASK in text or _OPAQUE.fullmatch(text) for text in _texts(request))


def figures(doc: Any) -> set[str]:
    return {word for word in _words(doc) if word.isdigit()}


def _action(answer: RecordedAnswer) -> tuple[bool, list[str]]:
    return answer.error is None, sorted(str(call.get("name")) for call in _tool_calls(answer))


def _short_arguments(answer: RecordedAnswer) -> set[str]:
    return _words([text for text in _texts([call.get("args") for call in _tool_calls(answer)]) if " " not in text])


def _tool_calls(answer: RecordedAnswer) -> list[dict[str, Any]]:
    return [
        call for it in answer.replies[:1] for call in (*it.get("tool_calls", ()), *it.get("invalid_tool_calls", ()))
    ]


def _words(doc: Any) -> set[str]:
    return {word for text in _texts(doc) for word in re.findall(r"[^\W_]+", GENERATED_ID.sub("", text).lower())}


def _texts(doc: Any) -> Iterator[str]:
    if is_message(doc):  # its ids and token counts differ in every run
        yield from _texts([doc.get("content"), [call.get("args") for call in doc.get("tool_calls", ())]])
    elif isinstance(doc, dict | list | tuple):
        for part in doc.items() if isinstance(doc, dict) else doc:
            yield from _texts(part)
    else:
        yield str(doc)
