"""Calculates the deadline of each stage of a request. It does no I/O and reads no clock."""

from dataclasses import dataclass

from shannon_gateway.config import Limits

_RESPONSE_MARGIN_SECONDS = 2  # time to settle and respond before the client times out


@dataclass(frozen=True, slots=True, kw_only=True)
class Deadlines:
    """The deadlines of one request, in epoch seconds, and its intervals, in seconds."""

    queue_deadline: float
    first_token_deadline: float  # leaves half of the time limit for generation
    response_deadline: float
    client_timeout_seconds: float | None  # set only if it determines `response_deadline`
    first_ping_deadline: float
    ping_interval_seconds: float
    read_timeout_seconds: float

    def get_reasoning_deadline(self, first_token_at: float) -> float:
        """Return the midpoint between `first_token_at` and `response_deadline`.

        The answer then has as much time as the reasoning, at any generation speed.
        """
        return (first_token_at + self.response_deadline) / 2


def calculate_deadlines(
    received_at: float, client_timeout_seconds: float, limits: Limits, *, is_streaming: bool
) -> Deadlines:
    """Return the deadlines from `limits`, shortened to fit `client_timeout_seconds`.

    API Gateway does not report disconnects, so only request headers reveal the client's timeout.
    """
    gateway_seconds = limits.streamed_seconds if is_streaming else limits.unstreamed_seconds
    client_seconds = client_timeout_seconds - min(
        _RESPONSE_MARGIN_SECONDS, client_timeout_seconds / 10
    )
    # Pings reset a streaming client's read timeout, so it limits only non-streaming responses.
    is_client_limited = not is_streaming and client_seconds < gateway_seconds
    return Deadlines(
        queue_deadline=received_at + min(gateway_seconds / 2, client_seconds),
        first_token_deadline=received_at + gateway_seconds / 2,
        response_deadline=received_at + (client_seconds if is_client_limited else gateway_seconds),
        client_timeout_seconds=client_timeout_seconds if is_client_limited else None,
        first_ping_deadline=received_at + client_timeout_seconds / 2,
        ping_interval_seconds=min(limits.ping_seconds, client_timeout_seconds / 2),
        read_timeout_seconds=limits.silence_seconds,
    )
