"""Checks a running request for deadlines, client disconnects and cancellation.

The runner calls `poll_request` after every step, which is at least ten times a second.
"""

import time
from collections.abc import Callable
from typing import Literal

from shannon_gateway import errors
from shannon_gateway.generation.deadlines import Deadlines

_DISCONNECT_POLL_SECONDS = 0.25  # interval between checks of the client's socket
# A cancellation must take effect within 3 s, and a shorter response should need no heartbeat.
_FIRST_HEARTBEAT_SECONDS = 2.7
_HEARTBEAT_INTERVAL_SECONDS = 2

Interruption = Literal["abandoned", "cancelled", "timed_out"]


class GenerationInterruptedError(Exception):
    """Generation must stop. Unlike after a failure, the tokens generated so far are billed."""

    def __init__(self, status: Interruption) -> None:
        super().__init__(status)
        self.status = status


class Watchdog:
    def __init__(
        self,
        deadlines: Deadlines,
        is_client_disconnected: Callable[[], bool],
        is_cancelled: Callable[[], bool],
        failure_status: int,
    ) -> None:
        self.deadlines = deadlines
        self._is_client_disconnected = is_client_disconnected
        self._is_cancelled = is_cancelled
        self._failure_status = failure_status
        now = time.time()
        self._next_disconnect_poll_at = now + _DISCONNECT_POLL_SECONDS
        self._next_heartbeat_at = now + _FIRST_HEARTBEAT_SECONDS
        self._next_ping_at = min(
            now + deadlines.ping_interval_seconds, deadlines.first_ping_deadline
        )

    def poll_request(self, now: float, last_token_at: float | None) -> bool:
        """Return whether a ping is due at `now`. Raise if the request must end."""
        if now >= self._next_disconnect_poll_at:
            self._next_disconnect_poll_at = now + _DISCONNECT_POLL_SECONDS
            if self._is_client_disconnected():
                raise GenerationInterruptedError("abandoned")
        if now >= self._next_heartbeat_at:
            self._next_heartbeat_at = now + _HEARTBEAT_INTERVAL_SECONDS
            if self._is_cancelled():
                raise GenerationInterruptedError("cancelled")
        self._check_deadlines(now, last_token_at)
        if now < self._next_ping_at:
            return False
        self._next_ping_at = now + self.deadlines.ping_interval_seconds
        return True

    def _check_deadlines(self, now: float, last_token_at: float | None) -> None:
        deadlines = self.deadlines
        if last_token_at is None:
            if now >= deadlines.first_token_deadline:
                raise errors.make_overloaded_error("first_token")
        elif now - last_token_at >= deadlines.read_timeout_seconds:
            raise errors.make_backend_error(self._failure_status, "silence")
        if now >= deadlines.response_deadline:
            if deadlines.client_timeout_seconds:
                raise errors.make_client_timeout_error(deadlines.client_timeout_seconds)
            raise GenerationInterruptedError("timed_out")
