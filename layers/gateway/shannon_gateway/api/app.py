"""The API's WSGI app: the route table, and the conversion of exceptions to error responses."""

import re
from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from shannon_gateway import dialects, errors
from shannon_gateway.api.account_routes import AccountRoutes
from shannon_gateway.api.authentication import Authenticator
from shannon_gateway.api.http_context import HttpContext
from shannon_gateway.api.model_routes import ModelRoutes
from shannon_gateway.api.router import Route, Router
from shannon_gateway.api.stored_routes import StoredRoutes
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.environment import ResourceSettings
from shannon_gateway.generation import GenerationService
from shannon_gateway.ledger import Ledger
from shannon_gateway.observability import RequestLogger

_HEADER_NAMES = re.compile(r"[\w\-, ]*", re.ASCII)


def create_app(
    config: GatewayConfig, settings: ResourceSettings, aws: AwsClients
) -> WSGIApplication:
    return _Api(config, settings, aws)


class _Api:
    def __init__(self, config: GatewayConfig, settings: ResourceSettings, aws: AwsClients) -> None:
        ledger = Ledger(aws, settings.table, config, settings.settlement_queue)
        generation_service = GenerationService(config, settings, aws, ledger)
        auth = Authenticator(config, ledger)
        stored_routes = StoredRoutes(config, settings, aws, ledger, auth)
        self._telemetry = RequestLogger(settings.service)
        self._router = Router(
            [
                Route(
                    "GET", "/health", lambda http_context: http_context.send_json({"status": "ok"})
                ),
                Route("GET", "/openapi.json", _serve_openapi),
                *AccountRoutes(config, generation_service, ledger, auth).get_routes(),
                *ModelRoutes(generation_service, auth, stored_routes).get_routes(),
                *stored_routes.get_routes(),
            ]
        )

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        http_context = HttpContext(environ, start_response)
        # Registered first, so that it runs last.
        http_context.after_response.callback(self._telemetry.log_request, http_context.log_record)
        try:
            (
                _handle_preflight
                if http_context.method == "OPTIONS"
                else self._router.dispatch_request
            )(http_context)
        except Exception as error:
            http_context.log_record.record_failure(error)
            if http_context.status is None:
                api_error = errors.to_api_error(error)
                body = dialects.build_error_body_for_path(http_context.path, api_error)
                http_context.send_json(body, api_error.status, api_error.headers)
        return _ResponseBody(http_context.body, http_context.after_response.close)


class _ResponseBody(list[bytes]):
    """A response body whose `close` callback the WSGI server calls even if sending fails."""

    def __init__(self, chunks: list[bytes], close: Callable[[], None]) -> None:
        super().__init__(chunks)
        self.close = close


def _serve_openapi(http_context: HttpContext) -> None:
    from shannon_gateway.openapi import build_openapi_document  # loads every dialect

    http_context.send_json(build_openapi_document(http_context.environ.get("SCRIPT_NAME") or "/"))


def _handle_preflight(http_context: HttpContext) -> None:
    # The wildcard does not cover Authorization, so echo the requested headers.
    requested = http_context.environ.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS", "")
    headers = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": requested
        if requested and _HEADER_NAMES.fullmatch(requested)
        else "*",
        "access-control-max-age": "7200",
    }
    http_context.send_json({}, headers=headers)  # API Gateway's streams need a body
