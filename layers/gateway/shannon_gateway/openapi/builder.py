"""Assembles `/openapi.json` from the operations and their pydantic models."""

from functools import cache
from types import UnionType

from pydantic import BaseModel

from shannon_gateway import dialects
from shannon_gateway.conversation import JsonObject
from shannon_gateway.openapi.models import (
    chat,
    endpoints,
    messages,
    parameters,
    responses,
    responses_events,
)
from shannon_gateway.openapi.schemas import (
    generate_inline_schema,
    generate_open_schema,
    generate_request_schemas,
)

# Dialect -> (its response, its stream events)
_OUTPUT_MODELS: dict[str, tuple[type[BaseModel], UnionType]] = {
    "chat": (chat.Completion, chat.StreamEvent),
    "messages": (messages.Message, messages.StreamEvent),
    "responses": (responses.Response, responses_events.StreamEvent),
}
# (method, path, summary, parameters, response)
_OTHER_OPERATIONS: list[tuple[str, str, str, type[BaseModel], type[BaseModel]]] = [
    (
        "get",
        "/v1/responses/{id}",
        "Show a stored response",
        parameters.ResponseParameters,
        responses.Response,
    ),
    (
        "delete",
        "/v1/responses/{id}",
        "Delete a stored response",
        parameters.ResponseParameters,
        endpoints.DeletedResponse,
    ),
    (
        "get",
        "/v1/responses/{id}/input_items",
        "List what a response was made from",
        parameters.InputItemParameters,
        endpoints.InputItemPage,
    ),
    (
        "get",
        "/v1/models",
        "List the published models",
        parameters.NoParameters,
        endpoints.ModelPage,
    ),
    ("get", "/v1/models/{id}", "Show a model", parameters.ModelParameters, endpoints.Model),
    ("get", "/v1/balance", "Show what is left now", parameters.NoParameters, endpoints.Balance),
    (
        "get",
        "/v1/usage",
        "List requests, newest first",
        parameters.PageParameters,
        endpoints.UsagePage,
    ),
    (
        "get",
        "/v1/credits",
        "List top-ups and refunds",
        parameters.PageParameters,
        endpoints.CreditPage,
    ),
    (
        "post",
        "/v1/requests/{request_id}/cancel",
        "Stop a running request",
        parameters.CancelParameters,
        endpoints.Cancellation,
    ),
    ("get", "/health", "Check that the gateway is up", parameters.NoParameters, endpoints.Health),
]


def build_openapi_document(base_path: str) -> JsonObject:
    """Return the OpenAPI document of a gateway that is served at `base_path`."""
    return _build_document() | {"servers": [{"url": base_path}]}


@cache
def _build_document() -> JsonObject:
    request_models = [dialects.load_dialect(name).request_model for name in dialects.DIALECT_PATHS]
    references, components = generate_request_schemas(request_models)
    paths: JsonObject = {}
    for name, reference in zip(dialects.DIALECT_PATHS, references, strict=True):
        paths |= _build_dialect_paths(name, reference)
    for method, path, summary, parameter_model, response_model in _OTHER_OPERATIONS:
        operation = _build_operation(summary, response_model)
        operation["parameters"] = _build_parameters(path, parameter_model)
        paths.setdefault(path, {})[method] = operation
    paths["/health"]["get"]["security"] = []
    return {
        "openapi": "3.1.0",
        "info": {"title": "LLM gateway", "version": "1"},
        "security": [{"bearer": []}, {"apiKey": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
    }


def _build_dialect_paths(name: str, request_schema: JsonObject) -> JsonObject:
    (path, count_path), title = dialects.DIALECT_PATHS[name], dialects.load_dialect(name).title
    response_model, event_models = _OUTPUT_MODELS[name]
    generate = _build_operation(f"Generate a reply in the {title} format", response_model)
    stream = {"x-event": generate_open_schema(event_models)}
    generate["responses"]["200"]["content"]["text/event-stream"] = stream
    count = _build_operation(f"Count a {title} prompt", endpoints.TokenCount)
    body = {"requestBody": {"required": True, "content": _build_content(request_schema)}}
    return {path: {"post": generate | body}, count_path: {"post": count | body}}


def _build_operation(summary: str, response_model: type[BaseModel]) -> JsonObject:
    success = _generate_response_schema(response_model)
    error = _generate_response_schema(endpoints.ErrorResponse)
    return {
        "summary": summary,
        "parameters": [],
        "responses": {
            "200": {"description": "Success", "content": _build_content(success)},
            "default": {"description": "An error", "content": _build_content(error)},
        },
    }


@cache
def _generate_response_schema(model: type[BaseModel]) -> JsonObject:
    is_model_output = any(model is response for response, _ in _OUTPUT_MODELS.values())
    return generate_open_schema(model) if is_model_output else generate_inline_schema(model)


def _build_parameters(path: str, model: type[BaseModel]) -> list[JsonObject]:
    return [
        {"name": name, "description": schema["description"], "schema": schema}
        | ({"in": "path", "required": True} if f"{{{name}}}" in path else {"in": "query"})
        for name, schema in generate_inline_schema(model)["properties"].items()
    ]


def _build_content(schema: JsonObject) -> JsonObject:
    return {"application/json": {"schema": schema}}
