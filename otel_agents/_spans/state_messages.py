"""A message of the state in the form of the GenAI conventions, so that a prompt can refer to it.

This is part of the stored format: a writer refers to a message only if this gives just what the model was sent, and a
reader rebuilds it the same way. So what it gives for a message must never change.
"""

from typing import Any

from otel_agents._values.document import Recorded, is_message, is_object

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


def as_sent(doc: Recorded) -> dict[str, Any] | None:
    """None unless it holds only text and tool calls."""
    try:
        role, content = (_ROLES[doc["type"]], doc["content"]) if is_message(doc) else (doc["role"], doc["content"])
        if role == "tool":
            parts = [{"type": "tool_call_response", "id": doc["tool_call_id"], "response": content}]
        else:
            blocks = content if type(content) is list else [content] if content else []
            texts = [it["text"] if is_object(it) else it for it in blocks if not _is_call(it)]
            parts = [{"type": "text", "content": text} for text in texts]
            for call in doc.get("tool_calls", ()):
                parts.append({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]})
    except (LookupError, TypeError):
        return None
    return {"role": role, "parts": parts, "name": name} if (name := doc.get("name")) else {"role": role, "parts": parts}


def _is_call(block: Recorded) -> bool:
    """A provider's own form of what `tool_calls` repeats."""
    return is_object(block) and block.get("type") in ("tool_use", "tool_call", "function_call")
