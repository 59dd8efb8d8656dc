"""Emulates Lambda's Invoke for the media function.

As on Lambda, an instance is a process that handles one event at a time, starts on demand, is
reused, and is replaced after a crash or a timeout.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Self, cast
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from shannon_cli.sandbox.emulators.media_instance import (
    EXIT_FAILED,
    EXIT_OUT_OF_MEMORY,
    receive_message,
    send_message,
)
from shannon_gateway.attachments import limits
from shannon_gateway.config.environment import LAMBDA_PAYLOAD_BYTES

MAX_INSTANCES = 4

_HANDLER = "shannon_media.handler:handle"
_INHERITED_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SYSTEMROOT")


class MediaLambda:
    """A WSGI app that serves Invoke from a pool of instances."""

    def __init__(
        self,
        payload_bytes: int = LAMBDA_PAYLOAD_BYTES,
        *,
        allows_large_attachment: bool = False,
        timeout_seconds: float = limits.TIMEOUT_SECONDS,
        handler: str = _HANDLER,
    ) -> None:
        """`allows_large_attachment` exempts an event with one attachment from `payload_bytes`.

        Only a sandbox needs that: on AWS, the request that carries it has the same limit.
        """
        self._payload_bytes = payload_bytes
        self._allows_large_attachment = allows_large_attachment
        self._timeout_seconds = timeout_seconds
        self._handler = handler
        self._environment = {
            name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
        }
        self._environment |= {
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "OPENBLAS_NUM_THREADS": "1",  # openpyxl imports numpy, whose threads reserve memory
        }
        self._concurrency_semaphore = threading.Semaphore(MAX_INSTANCES)
        self._lock = threading.Lock()
        self._instances: set[_Instance] = set()
        self._idle_instances: list[_Instance] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            for instance in self._instances:
                instance.stop()
            self._instances.clear()
            self._idle_instances.clear()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        event = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        headers = [("Content-Type", "application/json")]
        if len(event) > self._payload_bytes and not (
            self._allows_large_attachment and len(orjson.loads(event)["attachments"]) == 1
        ):
            status = "413 Request Entity Too Large"
            headers.append(("X-Amzn-ErrorType", "RequestEntityTooLargeException"))
            body = orjson.dumps({"message": f"Request must be smaller than {self._payload_bytes}"})
        else:
            status = "200 OK"
            try:
                body = self._invoke_function(event)
            except _FunctionError as error:
                headers.append(("X-Amz-Function-Error", "Unhandled"))
                body = orjson.dumps({"errorType": str(error), "errorMessage": "The call failed"})
        start_response(status, [*headers, ("Content-Length", str(len(body)))])
        return [body]

    def _invoke_function(self, event: bytes) -> bytes:
        with self._concurrency_semaphore:
            instance = self._acquire_instance()
            try:
                response = instance.handle_event(event, self._timeout_seconds)
            except _FunctionError:
                self._discard_instance(instance)
                raise
            self._idle_instances.append(instance)
        if len(response) > self._payload_bytes:
            raise _FunctionError("Function.ResponseSizeTooLarge")
        return response

    def _acquire_instance(self) -> "_Instance":
        with self._lock:
            while self._idle_instances:
                if (instance := self._idle_instances.pop()).is_alive():
                    return instance
                self._discard_instance(instance)
            instance = _Instance(self._handler, self._environment)
            self._instances.add(instance)
            return instance

    def _discard_instance(self, instance: "_Instance") -> None:
        instance.stop()
        self._instances.discard(instance)


class _FunctionError(Exception):
    """A failed invocation. The message is Lambda's `errorType`."""


class _Instance:
    def __init__(self, handler: str, environment: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "shannon_cli.sandbox.emulators.media_instance", handler],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # only the parent receives Ctrl-C
        )
        self._event_pipe = cast(IO[bytes], self._process.stdin)
        self._response_pipe = cast(IO[bytes], self._process.stdout)
        self._timed_out = False

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def handle_event(self, event: bytes, timeout_seconds: float) -> bytes:
        timer = threading.Timer(timeout_seconds, self._kill_on_timeout)
        timer.daemon = True
        timer.start()
        try:
            send_message(self._event_pipe, event)
            return receive_message(self._response_pipe)
        except (OSError, EOFError, ValueError):  # ValueError: `stop` closed the pipes
            causes = {EXIT_OUT_OF_MEMORY: "Runtime.OutOfMemory", EXIT_FAILED: "Exception"}
            cause = causes.get(self._process.wait(), "Runtime.ExitError")
            raise _FunctionError("Sandbox.Timedout" if self._timed_out else cause) from None
        finally:
            timer.cancel()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._response_pipe.close()
        with suppress(OSError):
            self._event_pipe.close()

    def _kill_on_timeout(self) -> None:
        self._timed_out = True
        self._process.kill()
