"""The request metadata that does not come from the body."""

from dataclasses import dataclass

from shannon_gateway.config import Limits
from shannon_gateway.generation.deadlines import Deadlines, calculate_deadlines
from shannon_gateway.ledger import ParsedApiKey


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestContext:
    """The account, key, request id and deadlines of one request.

    `api_key` is well-formed, but not verified until the ledger has authenticated it.
    """

    api_key: ParsedApiKey
    request_id: str
    endpoint: str
    received_at: float  # epoch seconds
    client_timeout_seconds: float  # the client's read timeout; infinite if it sent none
    upgrade_url: str

    @property
    def account_id(self) -> str:
        return self.api_key.account_id

    def get_deadlines(self, limits: Limits, *, is_streaming: bool) -> Deadlines:
        return calculate_deadlines(
            self.received_at, self.client_timeout_seconds, limits, is_streaming=is_streaming
        )
