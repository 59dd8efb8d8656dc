"""An HTTP client for the gateway under test."""

import json
import time
from collections.abc import Iterator
from typing import Any

import click
import urllib3

from shannon_cli.output import escape_unprintable
from shannon_gateway.conversation import JsonObject

_TIMEOUT = urllib3.Timeout(connect=10, read=300)


class CheckError(Exception):
    pass


class Client:
    def __init__(self, url: str, key: str, start_timeout_seconds: int) -> None:
        self._url = url
        self._key = key
        self._start_deadline = time.monotonic() + start_timeout_seconds
        # `retries=False` also disables redirects, which could send the key to another host.
        self._http = urllib3.PoolManager(timeout=_TIMEOUT, retries=False)
        self.sent_at = 0.0
        self.request_id = ""

    def request_json(self, path: str, body: JsonObject | None = None) -> Any:
        return self.request_with_retry(path, body).json()

    def request_with_retry(
        self, path: str, body: JsonObject | None = None
    ) -> urllib3.BaseHTTPResponse:
        """Return a 200 response with an unread body. Retry while the model is starting."""
        while (response := self.send_request(path, body, self._key)).status != 200:
            text = response.data.decode(errors="replace")
            retry_seconds = int(response.headers.get("retry-after", 0))
            is_starting = response.status == 503 and "starting" in text
            if not is_starting or time.monotonic() + retry_seconds >= self._start_deadline:
                raise CheckError(f"HTTP {response.status}: {text[:300]}")
            click.echo(
                escape_unprintable(f"The model is starting. Trying again in {retry_seconds} s."),
                err=True,
            )
            time.sleep(max(retry_seconds, 1))
        return response

    def send_request(
        self, path: str, body: JsonObject | None, key: str
    ) -> urllib3.BaseHTTPResponse:
        self.sent_at = time.monotonic()
        response = self._http.request(
            "POST" if body else "GET",
            self._url + path,
            json=body,
            headers={"Authorization": f"Bearer {key}"},
            preload_content=False,
        )
        self.request_id = response.headers.get("x-request-id", "")
        return response


def read_timed_frames(response: urllib3.BaseHTTPResponse) -> Iterator[tuple[float, Any]]:
    """Yield (arrival time, parsed JSON) for each `data:` frame of `response`."""
    remainder = b""
    while data := response.read1():
        arrival_time = time.monotonic()
        *lines, remainder = (remainder + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                yield arrival_time, json.loads(line.removeprefix(b"data: "))
