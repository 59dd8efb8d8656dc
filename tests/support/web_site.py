"""A loopback HTTP server that fakes a file host or a search provider."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        page = self.server.pages.get(self.path.partition("?")[0], (404, b"secret page"))
        with suppress(OSError):
            page(self) if callable(page) else self.write_response(*page)

    def do_POST(self):
        self.do_GET()

    def write_response(self, status, body=b"", headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def serve_web_site(tls=None):
    """Yield a server whose `pages` maps a path to (status, body, headers) or to a handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.pages, server.requests = {}, []
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
