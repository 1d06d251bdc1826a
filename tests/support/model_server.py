"""A loopback server that speaks OpenAI's chat API: it calls one tool if it is offered any, and then answers."""

import json

from tests.support.loopback import LoopbackServer, QuietHandler

USAGE = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14, "prompt_tokens_details": {"cached_tokens": 2}}


class ModelServer:
    def __init__(self, answer, tool=None, arguments=None):
        class Handler(QuietHandler):
            def do_POST(self):
                request = json.loads(self.body())
                message, reason = {"role": "assistant", "content": answer}, "stop"
                if request.get("tools") and request["messages"][-1]["role"] != "tool":
                    call = {
                        "index": 0,
                        "id": "call-1",
                        "type": "function",
                        "function": {"name": tool, "arguments": json.dumps(arguments)},
                    }
                    message, reason = {"role": "assistant", "content": "", "tool_calls": [call]}, "tool_calls"
                base = {"id": "reply-1", "created": 0, "model": "small-1"}
                if request.get("stream"):
                    parts = [
                        {"choices": [{"index": 0, "delta": message}]},
                        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
                        {"choices": [], "usage": USAGE},
                    ]
                    body = "".join(f"data: {json.dumps(base | part)}\n\n" for part in parts) + "data: [DONE]\n\n"
                else:
                    body = json.dumps(
                        base | {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": USAGE}
                    )
                kind = "text/event-stream" if request.get("stream") else "application/json"
                self.reply(200, body.encode(), {"Content-Type": kind})

        self._server = LoopbackServer(Handler)
        self.url = f"{self._server.url}/v1"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.close()
