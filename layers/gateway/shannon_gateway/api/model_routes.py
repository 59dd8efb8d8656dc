"""The endpoints that generate a response or count tokens, in every dialect."""

from contextlib import nullcontext, suppress
from functools import partial

from shannon_gateway import dialects, errors
from shannon_gateway.api.authentication import Authenticator
from shannon_gateway.api.http_context import HttpContext
from shannon_gateway.api.response_writer import ResponseWriter
from shannon_gateway.api.router import Route
from shannon_gateway.api.stored_routes import StoredRoutes
from shannon_gateway.dialects import parse_body
from shannon_gateway.events import Failure
from shannon_gateway.generation import (
    GenerationPlan,
    GenerationResult,
    GenerationService,
    RequestContext,
)


class ModelRoutes:
    def __init__(
        self,
        generation_service: GenerationService,
        auth: Authenticator,
        stored_routes: StoredRoutes,
    ) -> None:
        self._generation_service = generation_service
        self._auth = auth
        self._stored_routes = stored_routes

    def get_routes(self) -> list[Route]:
        return [
            Route("POST", path, self._auth.wrap_with_context(partial(handler, dialect_name)))
            for dialect_name, paths in dialects.DIALECT_PATHS.items()
            for path, handler in zip(
                paths, (self._generate_response, self._count_tokens), strict=True
            )
        ]

    def _generate_response(
        self, dialect_name: str, http_context: HttpContext, context: RequestContext
    ) -> None:
        plan, connection = self._parse_and_plan(
            dialect_name, http_context, context, is_token_count=False
        )
        try:
            generation = self._generation_service.generate_response(
                plan, context, connection, http_context.log_record
            )
            _raise_unless_responded(
                http_context.after_response.enter_context(generation), http_context
            )
        except Exception as error:
            if http_context.status is not None:  # headers already sent: report it in the stream
                frames = connection.render_events([Failure(errors.to_api_error(error))])
                with suppress(OSError):
                    connection.send_bytes(frames)
            raise

    def _count_tokens(
        self, dialect_name: str, http_context: HttpContext, context: RequestContext
    ) -> None:
        plan, connection = self._parse_and_plan(
            dialect_name, http_context, context, is_token_count=True
        )
        token_counting = self._generation_service.count_tokens(
            plan, context, connection, http_context.log_record
        )
        result = http_context.after_response.enter_context(token_counting)
        if result.status == "completed":
            count = {"input_tokens": result.usage.prompt_tokens}
            http_context.send_json(dialects.load_dialect(dialect_name).token_count_fields | count)
        _raise_unless_responded(result, http_context)

    def _parse_and_plan(
        self,
        dialect_name: str,
        http_context: HttpContext,
        context: RequestContext,
        *,
        is_token_count: bool,
    ) -> tuple[GenerationPlan, ResponseWriter]:
        dialect, generation_service = dialects.load_dialect(dialect_name), self._generation_service
        with self._auth.guard_parsing(context, http_context.get_content_length()):
            body = parse_body(http_context.read_json_body(), dialect.request_model)
            partial_request = self._stored_routes.parse_partial_request(dialect, body)
            guard = partial_request and generation_service.check_admission(
                partial_request, context, is_token_count=is_token_count
            )
            with guard or nullcontext():
                request, renderer = self._stored_routes.parse_request(
                    dialect, body, context, http_context.log_record
                )
                del body  # a maximum-size body and its plan do not both fit in memory
                http_context.log_record.model = model_id = generation_service.resolve_model_id(
                    request
                )
                plan = generation_service.plan_request(request, model_id, context.account_id)
        return plan, ResponseWriter(http_context, renderer, plan.stream)


def _raise_unless_responded(result: GenerationResult, http_context: HttpContext) -> None:
    if result.error:
        raise result.error
    if http_context.status is None:
        raise ConnectionAbortedError
