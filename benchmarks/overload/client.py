"""Sends one streaming request and classifies its result."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Literal

import orjson

from benchmarks import http1, model
from benchmarks.target import CLIENT_HEADERS
from benchmarks.workloads import Script

_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class RequestResult:
    label: str
    kind: Literal["complete", "truncated", "rejected"]  # rejected: an error and no text
    status: int
    has_retry_after: bool
    seconds: float  # to the first text, or to the end if there is none


def send_streaming_request(port: int, api_key: str, label: str, script: Script) -> RequestResult:
    message = {"role": "user", "content": f"<label {label}> {script}"}
    body = {"model": model.NAME, "messages": [message], "stream": True}
    headers = {"Host": http1.HOST, "Authorization": f"Bearer {api_key}", **CLIENT_HEADERS}
    sent_at = time.monotonic()
    with closing(http1.HttpConnection.connect(port, _TIMEOUT_SECONDS)) as connection:
        connection.send(
            http1.encode_message("POST /v1/chat/completions HTTP/1.1", headers, orjson.dumps(body))
        )
        status_line, response_headers = connection.read_head()
        stream = _StreamParser()
        with suppress(ConnectionError):
            for data in connection.read_body(response_headers):
                stream.feed_bytes(data)
    is_complete = stream.text == "".join(script.list_tokens()) and stream.finish_reason == "stop"
    return RequestResult(
        label,
        "complete"
        if is_complete
        else "truncated"
        if stream.text or stream.finish_reason
        else "rejected",
        int(status_line.split()[1]),
        "retry-after" in response_headers,
        (stream.first_text_at or time.monotonic()) - sent_at,
    )


class _StreamParser:
    def __init__(self) -> None:
        self.text = ""
        self.finish_reason: str | None = None
        self.first_text_at: float | None = None
        self._partial_line = b""

    def feed_bytes(self, data: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for chunk in (orjson.loads(line[5:]) for line in lines if line.startswith(b"data: {")):
            for choice in chunk.get("choices", []):
                self.text += choice["delta"].get("content") or ""
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
        if self.text and not self.first_text_at:
            self.first_text_at = time.monotonic()
