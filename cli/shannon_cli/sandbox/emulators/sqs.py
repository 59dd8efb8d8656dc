"""Emulates one SQS queue, and the Lambda event source mapping that consumes it.

Each message is stored as a file until the function has processed it, so it survives a restart.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from shannon_cli.sandbox.emulators.server import send_json_response

# An identifier; never requested.
QUEUE_URL = "https://sqs.us-east-1.amazonaws.com/000000000000/settlements"

Function = Callable[[dict[str, Any]], dict[str, Any]]

_BATCH_SIZE = 10
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 4


class Sqs:
    """Serves `SendMessage`. A failed message is retried forever: there is no dead-letter queue."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._poll_requested = threading.Event()
        self._is_stopping = False

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = orjson.loads(environ["wsgi.input"].read())
        if environ["HTTP_X_AMZ_TARGET"] != "AmazonSQS.SendMessage":
            return send_json_response(start_response, 400, b"{}", "UnsupportedOperation")
        if request["QueueUrl"] != QUEUE_URL:
            return send_json_response(start_response, 400, b"{}", "QueueDoesNotExist")
        body, message_id = request["MessageBody"].encode(), f"{time.time_ns()}-{token_hex(4)}"
        self._directory.mkdir(mode=0o700, exist_ok=True)
        (temporary_path := self._directory / f"{message_id}.draft").write_bytes(body)
        temporary_path.replace(temporary_path.with_suffix(".json"))
        self._poll_requested.set()
        digest = hashlib.md5(body, usedforsecurity=False).hexdigest()
        response = {"MessageId": message_id, "MD5OfMessageBody": digest}
        return send_json_response(start_response, 200, orjson.dumps(response))

    @contextmanager
    def run_poller(self, function: Function) -> Iterator[None]:
        """Deliver messages to `function` in a background thread while the block runs.

        Messages from an earlier process get one delivery attempt before the block starts.
        """
        if not self._deliver_messages(function):
            self._poll_requested.set()
        poller = threading.Thread(target=self._poll_queue, args=[function], daemon=True)
        poller.start()
        try:
            yield
        finally:
            self._is_stopping = True
            self._poll_requested.set()
            poller.join()

    def _poll_queue(self, function: Function) -> None:
        retry_seconds: float | None = None
        while True:
            self._poll_requested.wait(retry_seconds)
            self._poll_requested.clear()
            if self._is_stopping:
                return
            if self._deliver_messages(function):
                retry_seconds = None
            else:
                retry_seconds = (
                    min(2 * retry_seconds, _MAX_RETRY_SECONDS)
                    if retry_seconds
                    else _MIN_RETRY_SECONDS
                )

    def _deliver_messages(self, function: Function) -> bool:
        """Pass all queued messages to `function` in batches.

        Return whether all of them succeeded.
        """
        all_succeeded, messages = True, sorted(self._directory.glob("*.json"))
        for start in range(0, len(messages), _BATCH_SIZE):
            batch = messages[start : start + _BATCH_SIZE]
            if self._is_stopping:
                return False
            records = [{"messageId": path.stem, "body": path.read_text("utf-8")} for path in batch]
            failures = function({"Records": records})["batchItemFailures"]
            failed = {failure["itemIdentifier"] for failure in failures}
            all_succeeded &= not failed
            for message in batch:
                if message.stem not in failed:
                    message.unlink()
        return all_succeeded
