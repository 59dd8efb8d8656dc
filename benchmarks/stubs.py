"""Serves a stub request handler on loopback, in a separate process."""

import multiprocessing
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from benchmarks import http1

RequestHandler = Callable[[str, http1.Headers, bytes], Iterator[bytes]]


@contextmanager
def serve_stub(handler: RequestHandler) -> Iterator[int]:
    """Start a process that serves `handler`, and yield its port once it is ready."""
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    with http1.create_listener() as listener:
        process = context.Process(
            target=_accept_connections, args=(listener, handler, ready.set), daemon=True
        )
        process.start()
        try:
            if not ready.wait(http1.TIMEOUT_SECONDS):
                raise TimeoutError(f"The stub did not start within {http1.TIMEOUT_SECONDS} s")
            yield http1.get_port(listener)
        finally:
            process.kill()
            process.join()


def _accept_connections(
    listener: socket.socket, handler: RequestHandler, signal_ready: Callable[[], None]
) -> None:
    signal_ready()
    with suppress(KeyboardInterrupt):
        while True:
            connection = http1.HttpConnection(listener.accept()[0], timeout=None)
            threading.Thread(
                target=_serve_connection, args=(connection, handler), daemon=True
            ).start()


def _serve_connection(connection: http1.HttpConnection, handler: RequestHandler) -> None:
    with closing(connection), suppress(ConnectionError):
        while True:
            request_line, headers = connection.read_head()
            for chunk in handler(request_line, headers, b"".join(connection.read_body(headers))):
                connection.send(chunk)
