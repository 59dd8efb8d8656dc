"""The `[limits]` table: per-account rate, concurrency and waiver limits, and request timeouts."""

from typing import Annotated

from pydantic import Field

from shannon_gateway.config.base import ConfigSection, NonNegativeInt, PositiveInt

Seconds = Annotated[float, Field(strict=True, gt=0)]


class Limits(ConfigSection):
    requests_per_minute: PositiveInt = 120
    max_parallel: Annotated[PositiveInt, Field(le=1000)] = 32
    waived_tokens_per_day: NonNegativeInt = 1_000_000  # for errors that a client can provoke
    wait_seconds: Annotated[Seconds, Field(le=120)] = 60
    ping_seconds: Annotated[Seconds, Field(le=60)] = 15
    first_token_seconds: Seconds = 60  # per backend, from when the request is sent
    silence_seconds: Seconds = 120  # read timeout between two tokens
    # Measured from request arrival. SageMaker ends a stream after 8 minutes, and API Gateway closes
    # an idle connection after 5.
    streamed_seconds: Annotated[Seconds, Field(le=465)] = 465
    unstreamed_seconds: Annotated[Seconds, Field(le=285)] = 285

    @property
    def function_timeout_seconds(self) -> int:
        """Return the Lambda timeout: the longest request timeout, plus time for settlement."""
        return int(max(self.streamed_seconds, self.unstreamed_seconds, self.wait_seconds)) + 45
