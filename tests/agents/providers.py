"""The real clients of OpenAI and Anthropic, answered by a server on loopback."""

import contextlib
import json

from tests.support.loopback import LoopbackServer, QuietHandler

CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 200,
    "prompt_tokens_details": {"cached_tokens": 800},
    "completion_tokens_details": {"reasoning_tokens": 50},
    "total_tokens": 1200,
}


@contextlib.contextmanager
def serving(answer):
    """`answer(request)` gives a JSON document, or a list of them to stream."""

    class Handler(QuietHandler):
        def do_POST(self):
            reply = answer(json.loads(self.body()))
            if isinstance(reply, dict):
                return self.reply(200, json.dumps(reply).encode(), {"Content-Type": "application/json"})
            names = (f"event: {event['type']}\n" if "type" in event else "" for event in reply)
            text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, reply, strict=True))
            return self.reply(200, text.encode(), {"Content-Type": "text/event-stream"})

    with contextlib.closing(LoopbackServer(Handler)) as server:
        yield server.url


@contextlib.contextmanager
def openai(model="gpt-4o-2024-08-06", *, text="hi", reason="stop", says=(), **options):
    """`says` holds further members of each answer."""
    from langchain_openai import ChatOpenAI

    head = {"id": "r1", "created": 1, "model": model, **dict(says)}
    message = {"role": "assistant", "content": text}

    def answer(request):
        if "input" in request:
            usage = {
                name.replace("prompt", "input").replace("completion", "output"): n for name, n in CHAT_USAGE.items()
            }
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output = [{"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": content}]
            cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            return {**head, "output": output, "usage": usage, **(cut if reason == "length" else {})}
        if not request.get("stream"):
            return {**head, "choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": CHAT_USAGE}
        chunk = {**head, "object": "chat.completion.chunk"}
        return [
            {**chunk, "choices": [{"index": 0, "delta": message}]},
            {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
            {**chunk, "choices": [], "usage": CHAT_USAGE},
        ]

    with serving(answer) as url:
        yield ChatOpenAI(model=model, base_url=url, api_key="none", max_retries=0, stream_usage=True, **options)


@contextlib.contextmanager
def anthropic(usage, model="claude-haiku-4-5"):
    from langchain_anthropic import ChatAnthropic

    message = {"id": "m1", "type": "message", "role": "assistant", "model": model, "usage": usage}

    def answer(request):
        if not request.get("stream"):
            return {**message, "content": [{"type": "text", "text": "hi"}], "stop_reason": "end_turn"}
        totals = {name: count for name, count in usage.items() if name.endswith("tokens")}
        return [
            {"type": "message_start", "message": {**message, "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hi"}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": totals},
            {"type": "message_stop"},
        ]

    with serving(answer) as url:
        yield ChatAnthropic(model=model, base_url=url, api_key="none", max_retries=0)
