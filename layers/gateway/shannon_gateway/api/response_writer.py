"""The HTTP `ClientConnection`: renders events in a dialect and writes them to the response."""

from dataclasses import dataclass

import orjson

from shannon_gateway.api.http_context import HttpContext
from shannon_gateway.dialects import Renderer
from shannon_gateway.events import Event


@dataclass(slots=True)
class ResponseWriter:
    http_context: HttpContext
    renderer: Renderer
    is_streaming: bool

    def set_rate_limit(self, limit: int, remaining: int) -> None:
        self.http_context.extra_headers["x-ratelimit-limit-requests"] = str(limit)
        self.http_context.extra_headers["x-ratelimit-remaining-requests"] = str(remaining)

    def render_events(self, events: list[Event]) -> bytes:
        if self.is_streaming:
            return self.renderer.render_frames(events)
        return orjson.dumps(self.renderer.render_response(events))

    def send_bytes(self, data: bytes) -> None:
        if self.is_streaming:
            self.http_context.send_frames(data)
        else:
            self.http_context.send_json_bytes(data)

    def is_disconnected(self) -> bool:
        return self.http_context.is_client_disconnected()
