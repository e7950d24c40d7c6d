"""A Chat Completions server on loopback that plays a script."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROMPT_TOKENS, COMPLETION_TOKENS = 1000, 20
COST_OF_A_CALL = (PROMPT_TOKENS * 0.15 + COMPLETION_TOKENS * 0.60) / 1e6  # gpt-4o-mini


@contextmanager
def scripted_model(*script):
    """Each move is an answer's text, or (tool, arguments). Yields the base URL."""
    moves = iter(script)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            body = json.dumps(_completion(next(moves))).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _completion(move):
    message = {"role": "assistant", "content": move}
    if not isinstance(move, str):
        function = {"name": move[0], "arguments": json.dumps(move[1])}
        message |= {"content": None, "tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1_798_872_300,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}],
        "usage": {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": COMPLETION_TOKENS,
            "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
        },
    }
