"""The endpoints for an account's balance, usage, credits and models, and for cancellation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from shannon_gateway import errors, model_list
from shannon_gateway.api.authentication import Authenticator
from shannon_gateway.api.http_context import HttpContext
from shannon_gateway.api.router import Route
from shannon_gateway.config import GatewayConfig
from shannon_gateway.generation import GenerationService, RequestContext
from shannon_gateway.ledger import AuthContext, Ledger

if TYPE_CHECKING:
    from shannon_gateway.reports import Paginator

_DEFAULT_PAGE_SIZE = 100


class AccountRoutes:
    def __init__(
        self,
        config: GatewayConfig,
        generation_service: GenerationService,
        ledger: Ledger,
        auth: Authenticator,
    ) -> None:
        self._config = config
        self._generation_service = generation_service
        self._ledger = ledger
        self._auth = auth

    def get_routes(self) -> list[Route]:
        auth = self._auth
        return [
            Route("GET", "/v1/balance", auth.wrap_with_read_access(self._get_balance)),
            Route("GET", "/v1/usage", auth.wrap_with_read_access(self._list_usage)),
            Route("GET", "/v1/credits", auth.wrap_with_read_access(self._list_credits)),
            Route("GET", "/v1/models", auth.wrap_with_read_access(self._list_models)),
            Route("GET", "/v1/models/{id}", auth.wrap_with_read_access(self._get_model)),
            Route(
                "POST",
                "/v1/requests/{request_id}/cancel",
                auth.wrap_with_context(self._cancel_request),
            ),
        ]

    def _get_balance(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        http_context.send_json(self._ledger.get_balance(auth_context))

    def _list_usage(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        key, since = (
            (auth_context.key.name, auth_context.key.created) if auth_context.key else (None, 0)
        )
        with self._open_paginator(auth_context) as paginator:
            http_context.send_json(
                paginator.get_usage_page(
                    auth_context.account_id, *_parse_pagination(http_context), key, since
                )
            )

    def _list_credits(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        if auth_context.key:
            raise errors.make_forbidden_error("Only the account's main key may list its credits")
        with self._open_paginator(auth_context) as paginator:
            http_context.send_json(
                paginator.get_credits_page(
                    auth_context.account_id, *_parse_pagination(http_context)
                )
            )

    def _list_models(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        allowed = filter(auth_context.is_model_allowed, self._generation_service.models)
        http_context.send_json(model_list.build_model_list(self._config, allowed))

    def _get_model(self, http_context: HttpContext, auth_context: AuthContext) -> None:
        name = http_context.path_parameters["id"].replace("%2F", "/")
        if (model_id := self._generation_service.find_model_id(name)) is None:
            raise errors.make_not_found_error(f"unknown model: {errors.truncate_text(name)}")
        auth_context.check_model(model_id)
        http_context.send_json(model_list.build_model_entry(self._config, model_id))

    def _cancel_request(self, http_context: HttpContext, context: RequestContext) -> None:
        request_id = http_context.path_parameters["request_id"].replace("%2F", "/")
        if not (count := self._ledger.cancel_requests(context.api_key, request_id)):
            truncated_id = errors.truncate_text(request_id)
            raise errors.make_not_found_error(
                f"No request with the id {truncated_id} is running or waiting"
            )
        http_context.send_json({"request_id": request_id, "cancelled": count})

    @contextmanager
    def _open_paginator(self, auth_context: AuthContext) -> Iterator["Paginator"]:
        from shannon_gateway.reports import Paginator  # lazy: generation does not need it

        with self._ledger.open_metered_table(auth_context) as table:
            yield Paginator(table, self._config.billing)


def _parse_pagination(http_context: HttpContext) -> tuple[int, str | None]:
    query = http_context.parse_query()
    limit = query.get("limit", str(_DEFAULT_PAGE_SIZE))
    # 0 is rejected later, with a 400.
    page_size = int(limit) if limit.isdecimal() and len(limit) < 10 else 0
    return page_size, query.get("after")
