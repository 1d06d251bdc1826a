"""Where the text of a chat is, in the forms of LangChain, OpenAI, Anthropic, Bedrock and Gemini.

Each function gives a cursor that hides the text and leaves the structure, such as roles, ids and the names of tools.
"""

import re

from otel_agents._values.document import ITEMS, TYPE, Recorded, is_object
from otel_agents._values.privacy import HIDE, Cursor
from otel_agents._values.walk import by_plain_name, text_of

_PAIR_ROLES = frozenset({"user", "human", "assistant", "ai", "system", "developer", "tool", "function", "model"})
_ROLES = _PAIR_ROLES | {"agent", "bot", "chatbot", "chat", "ipython"}
# Roles that do not also serve as the name of a setting, as "model" does in [["model", "small"]].
_SPEAKERS = frozenset({"user", "human", "assistant", "ai", "system"})
_IDENTIFIER = re.compile(r"[a-z][a-z0-9_.-]{0,31}")


def _paths(*dotted: str) -> Cursor:
    return tuple(tuple(path.split(".")) for path in dotted)


_CALLS = _paths("*.args", "*.arguments", "*.input", "*.function.arguments", "*.custom.input", "*.error")
_IN_LANGCHAIN_MESSAGE: dict[str, Cursor] = {
    **dict.fromkeys(("content", "additional_kwargs", "artifact"), HIDE),
    **dict.fromkeys(("tool_calls", "invalid_tool_calls", "tool_call_chunks"), _CALLS),
}
_IN_MESSAGE: dict[str, Cursor] = {
    **_IN_LANGCHAIN_MESSAGE,
    **dict.fromkeys(("parts", "blocks", "text", "message", "refusal", "audio", "annotations"), HIDE),
    **dict.fromkeys(("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks"), HIDE),
    "toolCalls": _CALLS,
}
_WHOLE_MESSAGE: Cursor = tuple((name, *path) for name, cursor in _IN_MESSAGE.items() for path in cursor)

# Content blocks and Responses items, which can stand outside a message: the members with text, by "type".
_IN_BLOCK = {
    kind: frozenset(names.split())
    for kinds, names in {
        "text input_text output_text summary_text reasoning_text text_delta": "text",
        "ChatGeneration ChatGenerationChunk Generation": "text",
        "refusal": "refusal",
        "thinking thinking_delta": "thinking",
        "redacted_thinking": "data",
        "reasoning": "summary content encrypted_content reasoning text",
        "tool_call tool_call_chunk server_tool_call server_tool_call_chunk": "args arguments",
        "invalid_tool_call": "args error",
        "tool_use server_tool_use mcp_tool_use custom_tool_call": "input partial_json",
        "input_json_delta": "partial_json",
        "function_call mcp_approval_request": "arguments",
        "mcp_call": "arguments output error",
        "tool_result mcp_tool_result server_tool_result web_search_tool_result web_fetch_tool_result": "content output",
        "code_execution_tool_result bash_code_execution_tool_result": "content",
        "tool_call_response": "response",
        "function_call_output custom_tool_call_output computer_call_output": "output",
        "local_shell_call_output shell_call_output apply_patch_call_output": "output",
        "web_search_call computer_call local_shell_call shell_call apply_patch_call": "action operation",
        "file_search_call": "queries results",
        "code_interpreter_call": "code outputs",
        "image_generation_call": "result revised_prompt",
        "image_url input_image": "image_url",
        "input_audio": "input_audio",
        "input_file": "file_data",
    }.items()
    for kind in kinds.split()
}
# Members whose name alone says what they hold.
_BY_NAME: dict[str, Cursor] = {
    "toolUse": _paths("input"),
    "toolResult": _paths("content"),
    "reasoningContent": HIDE,
    "logprobs": _paths("content"),
    **dict.fromkeys(("functionCall", "function_call"), _paths("args", "arguments")),
    **dict.fromkeys(("functionResponse", "function_response"), _paths("response")),
}
# Members that hold text only if their object also has one of these.
_BESIDE: dict[str, tuple[frozenset[str], Cursor]] = {
    "system": (frozenset({"messages"}), HIDE),
    "systemInstruction": (frozenset({"contents"}), HIDE),
    "system_instruction": (frozenset({"contents"}), HIDE),
    "text": (frozenset({"inline_data", "inlineData", "thought_signature", "thoughtSignature"}), HIDE),
    "delta": (frozenset({"finish_reason", "index"}), _WHOLE_MESSAGE),
    "instructions": (frozenset({"previous_response_id", "parallel_tool_calls"}), HIDE),
    "output_text": (frozenset({"output"}), HIDE),
}

#: The names that hold message text even as a state key, with no message around them.
KEYS = frozenset({*_BY_NAME, "parts"})
#: Every name under which `in_member` can find text.
TEXT_NAMES = frozenset({*_IN_MESSAGE, *_BY_NAME, *_BESIDE, ITEMS, "kwargs", "data", "function", "value"}).union(
    *_IN_BLOCK.values()
)


def in_member(parent: Recorded, name: str, child: Recorded) -> Cursor:
    kind = parent.get(TYPE)
    if kind == "message" and name in _IN_LANGCHAIN_MESSAGE:
        return _IN_LANGCHAIN_MESSAGE[name]
    if name == ITEMS:
        return _paths("1") if kind == "tuple" and _is_role_pair(child) else ()
    fields = by_plain_name(parent) if kind else parent
    label = text_of(fields.get("type")) or ""
    if name in _IN_BLOCK.get(label, ()):
        return HIDE
    if name in _IN_MESSAGE and _is_message(fields, label, name):
        return _IN_MESSAGE[name]
    if name == "parts" and type(child) is list and any(map(_is_text_part, child[:8])):
        return HIDE
    if (name == "data" and _names_a_message(label)) or (name == "kwargs" and _is_serialised_message(fields)):
        return _WHOLE_MESSAGE
    if name == "value":  # ShareGPT's form
        return HIDE if text_of(fields.get("from")) in ("human", "gpt", "system") and type(child) is str else ()
    if name == "function":
        return _paths("arguments") if label == "function" or "id" in fields else ()
    if name in _BESIDE and not _BESIDE[name][0].isdisjoint(fields):
        # A state has "system" and "messages" too. A request also names its model.
        return _BESIDE[name][1] if name != "system" or "model" in fields or "modelId" in fields else ()
    return _BY_NAME.get(name, ())


def in_item(items: list[Recorded], index: int) -> Cursor:
    """For `[role, text]`, which is what JSON makes of a message's tuple."""
    if index == 1 and _is_role_pair(items):
        # By itself, ["user", "admin"] is more likely a list of roles.
        return () if type(items[1]) is str and _IDENTIFIER.fullmatch(items[1]) else HIDE
    item = items[index]
    if type(item) is not list or not _is_role_pair(item) or text_of(item[0]) not in _SPEAKERS:
        return ()
    # Beside ["age", 3], a ["user", "ada"] is an entry of a dict.
    in_chat = all(type(other) is not list or _is_role_pair(other) for other in (items[0], items[-1]))
    return _paths("1") if in_chat and text_of(item[1]) not in _PAIR_ROLES else ()


def _is_role_pair(items: Recorded) -> bool:
    if len(items) != 2 or type(items[1]) in (int, float, bool, type(None)):
        return False
    return type(items[0]) is not bytes and is_role(text_of(items[0]) or "")


def is_role(text: str) -> bool:
    """Whether it can be the first of `[role, text]`."""
    return text[:16].lower() in _PAIR_ROLES


def _names_a_message(label: str) -> bool:
    return label in _ROLES or label.endswith(("Message", "MessageChunk"))


def _is_message(fields: Recorded, label: str, name: str) -> bool:
    if (text_of(fields.get("role")) or "")[:16].lower() in _ROLES:
        return True
    # A "type" of "user" or "system" is common in other data, so it takes a member that LangChain's messages have.
    return "content" in fields and name in _IN_LANGCHAIN_MESSAGE and (_names_a_message(label) or label == "message")


def _is_text_part(part: Recorded) -> bool:
    """A Gemini part: its one filled member is its text."""
    filled = [name for name, item in by_plain_name(part).items() if item is not None] if is_object(part) else []
    return "text" in filled and {"text", "thought", "thoughtSignature", "thought_signature"}.issuperset(filled)


def _is_serialised_message(fields: Recorded) -> bool:
    """As LangChain's `dumpd` writes it."""
    path = fields.get("id")
    return "lc" in fields and type(path) is list and bool(path) and _names_a_message(text_of(path[-1]) or "")
