"""A loopback server that plays the model in four providers' APIs, and receives the spans.

The model asks for `get_parcel`, and answers once it has the result. Each call bills the same tokens.
"""

import base64
import gzip
import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

ANSWER, ARGUMENTS = "Parcel PX-204 is at the Leeds depot.", {"code": "PX-204"}
FRESH, CACHED, WRITTEN, VISIBLE, THOUGHT = 1500, 1000, 400, 20, 300


def chat(answers):
    call = {"name": "get_parcel", "arguments": json.dumps(ARGUMENTS)}
    calls = {"content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": call}]}
    message = {"role": "assistant"} | ({"content": ANSWER} if answers else calls)
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1_798_872_300,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if answers else "tool_calls"}],
        "usage": {
            "prompt_tokens": FRESH + CACHED,
            "completion_tokens": VISIBLE + THOUGHT,
            "total_tokens": FRESH + CACHED + VISIBLE + THOUGHT,
            "prompt_tokens_details": {"cached_tokens": CACHED},
            "completion_tokens_details": {"reasoning_tokens": THOUGHT},
        },
    }


def responses(answers):
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    call = {"type": "function_call", "call_id": "call_1", "name": "get_parcel", "arguments": json.dumps(ARGUMENTS)}
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1_798_872_300,
        "model": "gpt-4o-mini",
        "status": "completed",
        "output": [{"id": "item_1", "status": "completed"} | (text if answers else call)],
        "usage": {
            "input_tokens": FRESH + CACHED,
            "output_tokens": VISIBLE + THOUGHT,
            "total_tokens": FRESH + CACHED + VISIBLE + THOUGHT,
            "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens_details": {"reasoning_tokens": THOUGHT},
        },
    }


def messages(answers):
    call = {"type": "tool_use", "id": "toolu_1", "name": "get_parcel", "input": ARGUMENTS}
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [{"type": "text", "text": ANSWER} if answers else call],
        "stop_reason": "end_turn" if answers else "tool_use",
        "usage": {
            "input_tokens": FRESH - WRITTEN,
            "output_tokens": VISIBLE + THOUGHT,
            "cache_read_input_tokens": CACHED,
            "cache_creation_input_tokens": WRITTEN,
            "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": WRITTEN},
        },
    }


def generate_content(answers):
    part = {"text": ANSWER} if answers else {"functionCall": {"name": "get_parcel", "args": ARGUMENTS}}
    return {
        "responseId": uuid.uuid4().hex,
        "modelVersion": "gemini-2.5-flash",
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": FRESH + CACHED,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": VISIBLE,
            "thoughtsTokenCount": THOUGHT,
            "totalTokenCount": FRESH + CACHED + VISIBLE + THOUGHT,
        },
    }


APIS = {"/completions": chat, "/responses": responses, "/messages": messages, ":generateContent": generate_content}


@contextmanager
def stage():
    """Yields the base URL, and the list to which each OTLP request is added, as OTLP/JSON."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, path = self.rfile.read(int(self.headers["Content-Length"])), self.path.partition("?")[0]
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            if path == "/spans":
                received.append(_as_json(body))
            api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
            reply = json.dumps(api(b"Leeds" in body)).encode() if api else b""
            self.send_response(200)
            self.send_header("Content-Type", "application/json" if api else "application/x-protobuf")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def _as_json(body):
    request = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for group in request["resourceSpans"]:
        group["resource"] = {}
        for scope in group["scopeSpans"]:
            for span in scope["spans"]:
                span |= {key: base64.b64decode(value).hex() for key, value in span.items() if key.endswith("Id")}
    return request
