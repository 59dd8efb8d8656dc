"""Sends response events to the client: immediately if streaming, otherwise all at the end."""

from collections.abc import Iterable
from itertools import groupby

from shannon_gateway.conversation import ToolCall
from shannon_gateway.events import Citations, Event, Reasoning, Start, Text
from shannon_gateway.generation.client_connection import ClientConnection
from shannon_gateway.generation.planner import GenerationPlan


class EventBuffer:
    """Buffers one response's events. Until the first flush, an error can still set the status."""

    def __init__(self, plan: GenerationPlan, connection: ClientConnection) -> None:
        self._plan = plan
        self._connection = connection
        self._pending_events: list[Event] = []
        self._has_started = False
        self.has_sent_output = False  # any reasoning or text

    def add_events(self, events: Iterable[Event]) -> None:
        self._pending_events += events

    def discard_output(self) -> None:
        """Discard the buffered reasoning and text, before a retry."""
        self._pending_events = [
            event for event in self._pending_events if not isinstance(event, Reasoning | Text)
        ]

    def send_events(self, events: Iterable[Event], prompt_tokens: int) -> bool:
        """Buffer `events`, and flush if streaming. Return False if the client has disconnected."""
        self._pending_events += events
        if not self._plan.stream or (self._has_started and not self._pending_events):
            return True
        self.has_sent_output = self.has_sent_output or any(
            isinstance(event, Reasoning | Text) for event in self._pending_events
        )
        return self.send_bytes(self._render_pending_events(prompt_tokens))

    def render_final_events(self, events: Iterable[Event], prompt_tokens: int) -> bytes:
        """Return the rest of the response, ending with `events`, for `send_bytes`."""
        self._pending_events += events
        if not self._plan.stream:
            self._pending_events = _merge_events(
                self._pending_events, self._plan.profile.text_beside_calls
            )
        return self._render_pending_events(prompt_tokens)

    def send_bytes(self, data: bytes) -> bool:
        """Send `data`. Return False if the client has disconnected."""
        try:
            self._connection.send_bytes(data)
        except OSError:
            return False
        return True

    def _render_pending_events(self, prompt_tokens: int) -> bytes:
        events, self._pending_events = self._pending_events, []
        if not self._has_started:
            self._has_started = True
            events.insert(
                0, Start(self._plan.model_id, prompt_tokens, self._plan.effective_request)
            )
        return self._connection.render_events(events)


def _merge_events(events: list[Event], allows_text_with_calls: bool) -> list[Event]:
    """Concatenate adjacent text or reasoning `events`, for a non-streaming response."""
    if not allows_text_with_calls and any(isinstance(event, ToolCall) for event in events):
        events = [event for event in events if not isinstance(event, Text | Citations)]
    merged: list[Event] = []
    for event_type, group in groupby(events, type):
        if event_type is Text or event_type is Reasoning:
            texts = [event.text for event in group if isinstance(event, Text | Reasoning)]
            merged.append(event_type("".join(texts)))
        else:
            merged += group
    return merged
