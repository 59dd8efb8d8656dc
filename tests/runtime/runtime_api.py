"""A fake Lambda Runtime API on loopback, which parses response streams as API Gateway does.

Unlike AWS's emulator, it forwards each chunk on arrival, keeps trailers and validates ids.
"""

import json
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from email.message import Message
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from tests.support import UNREACHABLE_URL

API_HANDLER = "shannon_api.handler.app"
RUNTIME_LAYER = Path(__file__).parents[2] / "layers/runtime"
TIMEOUT_SECONDS = 60
_ROOT = "/2018-06-01/runtime"


def make_proxy_event(
    method: str, target: str, body: str | None = None, headers: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Return API Gateway's proxy event for a request to `target` on the stage `prod`."""
    path, _, query = target.partition("?")
    parameters = parse_qs(query, keep_blank_values=True)
    return {
        "resource": "/{proxy+}",
        "path": path,
        "httpMethod": method,
        "headers": dict(headers or {}) or None,
        "multiValueHeaders": {name: [value] for name, value in (headers or {}).items()} or None,
        "queryStringParameters": {name: values[-1] for name, values in parameters.items()} or None,
        "multiValueQueryStringParameters": parameters or None,
        "pathParameters": {"proxy": path.strip("/")},
        "requestContext": {"stage": "prod", "path": f"/prod{path}", "domainName": "api.test"},
        "body": body,
        "isBase64Encoded": False,
    }


class Invocation:
    """One invocation and its streamed response."""

    def __init__(self, event: bytes, trace_id: str | None) -> None:
        self.event = event
        self.trace_id = trace_id
        self.request_id = str(uuid.uuid4())
        self.invocation_id = uuid.uuid4().hex
        self.received_chunks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.trailers = Message()
        self.error: dict[str, str] | None = None
        self.metadata: dict[str, Any] = {}
        self.should_disconnect = False  # set it to drop the connection at the next chunk
        self.read_enabled = threading.Event()  # clear it to stop reading at the next chunk
        self.read_enabled.set()
        self.is_complete = False  # set once the terminating chunk has arrived

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the body's chunks. `metadata` is set before the first is yielded."""
        head = b""
        while (data := self.received_chunks.get(timeout=TIMEOUT_SECONDS)) is not None:
            if not self.metadata:
                head += data
                if bytes(8) not in head[: 16 * 1024]:
                    continue
                metadata, _, data = head.partition(bytes(8))
                self.metadata = json.loads(metadata)
                assert set(self.metadata) <= {"statusCode", "headers", "multiValueHeaders"}
            if data:
                yield data

    def read_body(self) -> bytes:
        return b"".join(self.iter_chunks())


class FakeRuntimeApi(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.pending_invocations: queue.SimpleQueue[Invocation | None] = queue.SimpleQueue()
        self.current: Invocation | None = None
        self.init_errors: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self.idle = threading.Event()  # set while the runtime waits for an invocation
        self.keep_alive = True
        self.unused_connections: set[socket.socket] = set()  # connections with no request yet

    def invoke(self, event: Mapping[str, Any] | bytes, trace_id: str | None = None) -> Invocation:
        invocation = Invocation(
            event if isinstance(event, bytes) else json.dumps(event).encode(), trace_id
        )
        self.pending_invocations.put(invocation)
        return invocation


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FakeRuntimeApi

    def setup(self) -> None:
        super().setup()
        self.server.unused_connections.add(self.connection)

    def parse_request(self) -> bool:
        self.server.unused_connections.discard(self.connection)
        return super().parse_request()

    def do_GET(self) -> None:
        assert self.path == f"{_ROOT}/invocation/next"
        self.server.idle.set()
        invocation = self.server.current = self.server.pending_invocations.get()
        self.server.idle.clear()
        if invocation:
            self._send_invocation(invocation)
        self.close_connection = not (invocation and self.server.keep_alive)

    def do_POST(self) -> None:
        invocation = self.server.current
        if self.path == f"{_ROOT}/init/error":
            self.server.init_errors.put(self._read_error())
            self._send_status(202)
        elif (
            invocation and self.headers["Lambda-Runtime-Invocation-Id"] == invocation.invocation_id
        ):
            self._receive_result(invocation)
        else:
            self._send_status(400)

    def _receive_result(self, invocation: Invocation) -> None:
        try:
            if self.path == f"{_ROOT}/invocation/{invocation.request_id}/error":
                invocation.error = self._read_error()
            else:
                assert self.path == f"{_ROOT}/invocation/{invocation.request_id}/response"
                self._read_stream(invocation)
        finally:
            invocation.received_chunks.put(None)
        if invocation.is_complete or invocation.error:
            self._send_status(202)
        self.close_connection = True

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def _send_invocation(self, invocation: Invocation) -> None:
        self.send_response(200)
        self.send_header("Lambda-Runtime-Aws-Request-Id", invocation.request_id)
        self.send_header("Lambda-Runtime-Invocation-Id", invocation.invocation_id)
        self.send_header("Lambda-Runtime-Deadline-Ms", str(int(time.time() + 900) * 1000))
        if invocation.trace_id:
            self.send_header("Lambda-Runtime-Trace-Id", invocation.trace_id)
        # Lambda's server is written in Go, which sets Content-Length only for small bodies.
        if len(invocation.event) <= 2048:
            self.send_header("Content-Length", str(len(invocation.event)))
            self.end_headers()
            self.wfile.write(invocation.event)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        chunks = [
            invocation.event[offset : offset + 2**15]
            for offset in range(0, len(invocation.event), 2**15)
        ]
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(p), p) for p in [*chunks, b""]))

    def _read_stream(self, invocation: Invocation) -> None:
        assert self.headers["Lambda-Runtime-Function-Response-Mode"] == "streaming"
        assert self.headers["Transfer-Encoding"] == "chunked"
        assert self.headers["Content-Type"] == "application/vnd.awslambda.http-integration-response"
        while (line := self.rfile.readline()) != b"0\r\n":
            invocation.read_enabled.wait()
            if invocation.should_disconnect or not line:
                return
            invocation.received_chunks.put(self.rfile.read(int(line, 16)))
            assert b"\r\n".startswith(self.rfile.readline())  # shorter if the runtime disconnected
        invocation.trailers = parse_headers(self.rfile)
        invocation.is_complete = True
        assert all(name in self.headers["Trailer"] for name in invocation.trailers)

    def _read_error(self) -> dict[str, str]:
        error: dict[str, str] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        return error

    def _send_status(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


class Function:
    def __init__(self, api: FakeRuntimeApi, process: subprocess.Popen[bytes], log: Path) -> None:
        self.api = api
        self.invoke = api.invoke
        self.process = process
        self._log_path = log

    def read_log(self) -> str:
        """Return the process's output, once it is idle or has exited."""
        if self.process.poll() is None:
            assert self.api.idle.wait(TIMEOUT_SECONDS), self._log_path.read_text()
        return self._log_path.read_text()


def link_source_layers(opt: Path, *extra_packages: Path) -> Path:
    """Symlink the runtime and installed packages into `opt`. Return the wrapper script's path."""
    (opt / "python").mkdir(parents=True)
    site_directories = [path for path in map(Path, sys.path) if path.match("*-packages")]
    packages = [package for path in site_directories for package in path.glob("*")]
    for package in (RUNTIME_LAYER / "shannon_runtime", *extra_packages, *packages):
        if not (link := opt / "python" / package.name).exists():
            link.symlink_to(package)
    wrapper = opt / "shannon-runtime"
    wrapper.symlink_to(RUNTIME_LAYER / wrapper.name)
    return wrapper


def make_lambda_environment(task_root: Path, handler: str) -> dict[str, str]:
    return {
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "LAMBDA_TASK_ROOT": str(task_root),
        "_HANDLER": handler,
        "AWS_LAMBDA_FUNCTION_NAME": "function",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE": UNREACHABLE_URL,
    }


@contextmanager
def run_function(
    wrapper: Path,
    task_root: Path,
    handler: str = "handler.app",
    environment: Mapping[str, str] | None = None,
    python: Sequence[str | Path] = (sys.executable, "/var/runtime/bootstrap.py"),
) -> Iterator[Function]:
    """Start `wrapper` as Lambda does: in `task_root`, with the default command as arguments."""
    with FakeRuntimeApi() as api, tempfile.NamedTemporaryFile() as log:
        threading.Thread(target=api.serve_forever, args=(0.02,), daemon=True).start()
        variables = make_lambda_environment(task_root, handler) | dict(environment or {})
        variables["AWS_LAMBDA_RUNTIME_API"] = api.address
        with subprocess.Popen(
            [wrapper, *python], cwd=task_root, env=variables, stdout=log, stderr=log
        ) as process:
            try:
                yield Function(api, process, Path(log.name))
            finally:
                process.kill()
                api.pending_invocations.put(None)
                api.shutdown()
