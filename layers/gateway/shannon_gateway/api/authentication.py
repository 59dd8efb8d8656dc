"""Extracts a request's API key and creates its `RequestContext`.

The ledger verifies the key. For a generation request, the write that reserves tokens does so, which
saves a round trip; so a small body is parsed before its key is known to be valid.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from wsgiref.util import application_uri

from shannon_gateway import errors
from shannon_gateway.api.http_context import HttpContext
from shannon_gateway.api.router import Handler
from shannon_gateway.config import GatewayConfig
from shannon_gateway.generation import RequestContext
from shannon_gateway.ledger import AuthContext, Ledger

_MAX_UNVERIFIED_BODY_BYTES = 2**19  # a full context window of text


class Authenticator:
    """Wraps the handlers of all routes that require an API key."""

    def __init__(self, config: GatewayConfig, ledger: Ledger) -> None:
        self._config = config
        self._ledger = ledger

    def wrap_with_context(self, handler: Callable[[HttpContext, RequestContext], None]) -> Handler:
        """Wrap a handler whose own ledger call verifies the key."""
        return lambda http_context: handler(http_context, self._create_context(http_context))

    def wrap_with_read_access(self, handler: Callable[[HttpContext, AuthContext], None]) -> Handler:
        """Wrap an unbilled `handler`: verify the key and apply the read rate limit first."""
        return self.wrap_with_context(
            lambda http_context, context: handler(
                http_context, self._ledger.admit_read(context.api_key)
            )
        )

    @contextmanager
    def guard_parsing(self, context: RequestContext, body_bytes: int | None) -> Iterator[None]:
        """Verify the key before a large or unsized body is parsed, or after a small one fails.

        So a 401 takes precedence over every error about the body.
        """
        if is_large := body_bytes is None or body_bytes > _MAX_UNVERIFIED_BODY_BYTES:
            self._ledger.authenticate(context.api_key)
        try:
            yield
        except errors.ApiError:
            if not is_large:
                self._ledger.authenticate(context.api_key)
            raise

    def _create_context(self, http_context: HttpContext) -> RequestContext:
        context = RequestContext(
            api_key=self._ledger.parse_api_key(_extract_api_key(http_context)),
            request_id=http_context.request_id,
            endpoint=http_context.path,
            received_at=http_context.received_at,
            client_timeout_seconds=http_context.get_client_timeout_seconds(),
            upgrade_url=self._get_upgrade_url(http_context),
        )
        http_context.log_record.account_id = context.account_id
        return context

    def _get_upgrade_url(self, http_context: HttpContext) -> str:
        has_payments = self._config.payments is not None
        if (url := self._config.billing.upgrade_address) and not has_payments:
            return url
        page = "billing" if has_payments else "models"
        return f"{application_uri(http_context.environ).rstrip('/')}/console/{page}"


def _extract_api_key(http_context: HttpContext) -> str:
    """Return the bearer token, or else `x-api-key`. Raise a 401 if there is neither."""
    scheme, _, token = http_context.environ.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
    bearer_token: str = token.strip() if scheme.lower() == "bearer" else ""
    if api_key := bearer_token or http_context.environ.get("HTTP_X_API_KEY", "").strip():
        return api_key
    raise errors.make_missing_key_error()
