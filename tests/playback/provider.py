"""A loopback server that speaks OpenAI's and Anthropic's APIs. Like theirs, its ids and times are new each time."""

import contextlib
import itertools
import json
import random
import re
import socket
import string

from tests.support.loopback import LoopbackServer, QuietHandler

# Not of a form that the scrubber knows, so it stays out of a file only if it is never read.
KEY = "open-sesame-4711"
_random, _clock = random.Random(0), itertools.count(1_700_000_000)


def new_id(prefix):
    return prefix + "".join(_random.choices(string.ascii_letters + string.digits, k=24))


def words(text):
    return re.findall(r"\S+\s*", text)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def turns(*replies):
    """A script that gives the first reply to a new chat, the second to one that has a reply, and so on."""

    def script(request):
        chat = request.get("messages") or request["input"]
        own = [each.get("role") == "assistant" or each.get("type") in ("function_call", "reasoning") for each in chat]
        return replies[sum(is_own for is_own, _ in itertools.groupby(own))]

    return script


def chat_completion(request, text, calls):
    calls = [
        {"index": at, "id": new_id("call_"), "type": "function", "function": {"name": name, "arguments": arguments}}
        for at, (name, arguments) in enumerate(calls)
    ]
    base = {"id": new_id("chatcmpl-"), "created": next(_clock), "model": "small-1", "system_fingerprint": new_id("fp_")}
    usage = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not request.get("stream"):
        message = {"role": "assistant", "content": text or None, "tool_calls": calls or None}
        return base | {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in words(text))]
    for call in calls:
        first, second = halves(call["function"]["arguments"])
        deltas.append({"tool_calls": [call | {"function": call["function"] | {"arguments": first}}]})
        deltas.append({"tool_calls": [{"index": call["index"], "function": {"arguments": second}}]})
    parts = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    parts += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": usage}]
    return [base | {"object": "chat.completion.chunk"} | part for part in parts]


def response(request, text, calls):
    items = [{"type": "reasoning", "id": new_id("rs_"), "summary": []}]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        items.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": content})
    items += [
        {"type": "function_call", "id": new_id("fc_"), "call_id": new_id("call_"), "name": name, "arguments": arguments}
        for name, arguments in calls
    ]
    usage = {"input_tokens": 10, "output_tokens": 4, "total_tokens": 14}
    usage |= {"input_tokens_details": {"cached_tokens": 2}, "output_tokens_details": {"reasoning_tokens": 1}}
    whole = {"id": new_id("resp_"), "object": "response", "created_at": next(_clock), "model": "small-1"}
    whole |= {"status": "completed", "output": items, "usage": usage, "text": request.get("text")}
    if not request.get("stream"):
        return whole
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for at, item in enumerate(items):
        where = {"output_index": at, "item_id": item["id"], "content_index": 0}
        empty = {name: type(item[name])() for name in ("content", "arguments") if name in item}
        events.append(("output_item.added", where | {"item": item | empty}))
        if item["type"] == "message":
            events.append(("content_part.added", where | {"part": item["content"][0] | {"text": ""}}))
            events += [("output_text.delta", where | {"delta": word, "logprobs": []}) for word in words(text)]
            events.append(("output_text.done", where | {"text": text, "logprobs": []}))
        elif item["type"] == "function_call":
            events += [("function_call_arguments.delta", where | {"delta": it}) for it in halves(item["arguments"])]
        events.append(("output_item.done", where | {"item": item}))
    events.append(("completed", {"response": whole}))
    return [{"type": f"response.{name}", "sequence_number": at, **rest} for at, (name, rest) in enumerate(events)]


def message(request, text, calls):
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": new_id("toolu_"), "name": n, "input": json.loads(it)} for n, it in calls]
    end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    whole = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": "small-1"}
    whole["usage"] = {"input_tokens": 10, "output_tokens": 4}
    if not request.get("stream"):
        return whole | end | {"content": blocks}
    events = [{"type": "message_start", "message": whole | {"content": []}}]
    for at, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in words(text)]
        else:
            pieces = halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": it} for it in pieces]
        events.append({"type": "content_block_start", "index": at, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": at, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": at})
    return [*events, {"type": "message_delta", "delta": end, "usage": whole["usage"]}, {"type": "message_stop"}]


def completion(request, text, calls):
    base = {"id": new_id("cmpl-"), "object": "text_completion", "created": next(_clock), "model": "small-1"}
    choice = {"index": 0, "text": text, "finish_reason": "stop", "logprobs": None}
    if request.get("stream"):
        return [base | {"choices": [choice | {"text": word}]} for word in words(text)]
    return base | {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14}}


def embeddings(request, text, calls):
    texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
    data = [{"index": at, "embedding": [each.count(it) / 7 + 0.1 for it in "aeiou"]} for at, each in enumerate(texts)]
    return {"object": "list", "data": data, "model": "small-1", "usage": {"prompt_tokens": 1, "total_tokens": 1}}


ROUTES = {
    "/v1/chat/completions": chat_completion,
    "/v1/responses": response,
    "/v1/messages": message,
    "/v1/completions": completion,
    "/v1/embeddings": embeddings,
}


class Provider:
    """`script` takes a request's body. It gives a text, a list of (tool, arguments), a pair of both, or a status."""

    def __init__(self):
        self.script = lambda request: "Hello to you too."
        self.requests = []
        self.connections = set()
        provider = self

        class Handler(QuietHandler):
            protocol_version = "HTTP/1.1"  # keeps connections alive
            disable_nagle_algorithm = True

            def do_POST(self):
                provider.connections.add(self.connection)
                provider.requests.append(request := json.loads(self.body()))
                self.reply(*provider._answer(self.path.partition("?")[0], request))

        self._server = LoopbackServer(Handler)
        self.url, self.address = self._server.url, self._server.url.removeprefix("http://")

    def _answer(self, path, request):
        said, id = self.script(request), new_id("req_")
        headers = {"Content-Type": "application/json", "x-request-id": id, "request-id": id, "retry-after": "7"}
        if isinstance(said, int):
            body = {"error": {"type": "overloaded", "message": "Try later.", "code": "busy"}}
            body |= {"type": "error", "request_id": id} if path == "/v1/messages" else {}
            return said, json.dumps(body).encode(), headers
        text, calls = (said, []) if isinstance(said, str) else ("", said) if isinstance(said, list) else said
        body = ROUTES[path](request, text, [(name, json.dumps(arguments)) for name, arguments in calls])
        if isinstance(body, dict):
            return 200, json.dumps(body).encode(), headers
        events = (f"event: {it.get('type')}\n" * ("type" in it) + f"data: {json.dumps(it)}\n\n" for it in body)
        return 200, "".join(events).encode(), headers | {"Content-Type": "text/event-stream"}

    def stop(self):
        self._server.close()
        while self.connections:
            with contextlib.suppress(OSError):  # the client has closed it
                self.connections.pop().shutdown(socket.SHUT_RDWR)
