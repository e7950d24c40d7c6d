"""A webhook on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T0/B0/hushhush"


class Hook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/{SECRET}"
        self.status, self.paths, self.bodies = 200, [], []
        self.before_reply = lambda: None

    @property
    def headlines(self):
        return [body["text"].partition("\n")[0] for body in self.bodies]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hook.paths.append(self.path)
        if hook.status == 200:
            hook.bodies.append(json.loads(body))
        hook.before_reply()
        self.send_response(hook.status, f"about {self.path}")
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass
