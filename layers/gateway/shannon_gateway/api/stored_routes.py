"""The routes for stored responses. The store is imported when a request first needs it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from shannon_gateway import errors
from shannon_gateway.api.authentication import Authenticator
from shannon_gateway.api.http_context import HttpContext
from shannon_gateway.api.router import Route
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.environment import ResourceSettings
from shannon_gateway.conversation import Request
from shannon_gateway.dialects import Dialect, Renderer
from shannon_gateway.generation import RequestContext
from shannon_gateway.ledger import AuthContext, Ledger
from shannon_gateway.observability import LogRecord

if TYPE_CHECKING:
    from shannon_gateway.api.stored_responses import StoredResponses


class StoredRoutes:
    """Provides the stored response endpoints, and parses request bodies that use the store."""

    def __init__(
        self,
        config: GatewayConfig,
        settings: ResourceSettings,
        aws: AwsClients,
        ledger: Ledger,
        auth: Authenticator,
    ) -> None:
        self._bucket = settings.response_bucket if config.stored_responses.enabled else None
        self._retention_days = config.stored_responses.days
        self._aws = aws
        self._ledger = ledger
        self._auth = auth

    def get_routes(self) -> list[Route]:
        path, auth = "/v1/responses/{id}", self._auth
        return [
            Route("GET", path, auth.wrap_with_read_access(self._retrieve_response)),
            Route("DELETE", path, auth.wrap_with_read_access(self._delete_response)),
            Route("GET", f"{path}/input_items", auth.wrap_with_read_access(self._list_input_items)),
        ]

    def parse_partial_request(self, dialect: Dialect, body: Any) -> Request | None:
        """Return the request to precheck if parsing `body` would read the store, else None."""
        return dialect.build_precheck_request(body) if self._bucket else None

    def parse_request(
        self, dialect: Dialect, body: Any, context: RequestContext, log: LogRecord
    ) -> tuple[Request, Renderer]:
        """Parse `body` in `dialect`, through the response store if `body` uses it."""
        if self._bucket and dialect.uses_store(body):
            return self._responses.parse_request(body, context.account_id, log)
        return dialect.parse_request(body)

    def _retrieve_response(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        self._require_store(http_context).retrieve_response(http_context, auth_context.account_id)

    def _delete_response(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        self._require_store(http_context).delete_response(http_context, auth_context.account_id)

    def _list_input_items(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        self._require_store(http_context).list_input_items(http_context, auth_context.account_id)

    def _require_store(self, http_context: HttpContext) -> "StoredResponses":
        if self._bucket is None:
            response_id = errors.truncate_text(http_context.path_parameters["id"])
            raise errors.make_not_found_error(
                f"Response with id '{response_id}' not found. Storing is turned off."
            )
        return self._responses

    @cached_property
    def _responses(self) -> "StoredResponses":
        from shannon_gateway.api.stored_responses import StoredResponses
        from shannon_gateway.response_store import Bucket, ResponseStore

        assert self._bucket
        return StoredResponses(
            ResponseStore(Bucket(self._aws, self._bucket), self._retention_days), self._ledger
        )
