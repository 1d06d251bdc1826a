"""A loopback server that speaks OpenAI's chat API: it calls one tool if it is offered any, and then answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14, "prompt_tokens_details": {"cached_tokens": 2}}


class ModelServer:
    def __init__(self, answer, tool=None, arguments=None):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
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
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
