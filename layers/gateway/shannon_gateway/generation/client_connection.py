"""The output side of a request, independent of dialect and transport."""

from typing import Protocol

from shannon_gateway.events import Event


class ClientConnection(Protocol):
    """The connection to the client."""

    def set_rate_limit(self, limit: int, remaining: int) -> None:
        """Set the response's rate limit headers. Called before the first `send_bytes`."""

    def render_events(self, events: list[Event]) -> bytes:
        """Render `events` for `send_bytes`. A non-streaming response is rendered in one call."""

    def send_bytes(self, data: bytes) -> None:
        """Send `data`, or raise OSError if the client has disconnected."""

    def is_disconnected(self) -> bool: ...
