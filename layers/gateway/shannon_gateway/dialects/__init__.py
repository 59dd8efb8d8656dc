"""The three API dialects. Each parses into one `Request` and renders from one set of events.

A dialect is a package that exports `DIALECT`. It does no I/O and has no model-specific logic.
`responses` is also public, for stored responses. Access the other two through `load_dialect`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol

from pydantic import BaseModel

from shannon_gateway.conversation import JsonObject, Request
from shannon_gateway.dialects.body import has_too_many_values, parse_body, validate_body
from shannon_gateway.dialects.sse import escape_line_breaks
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Event

__all__ = [
    "DIALECT_PATHS",
    "Dialect",
    "Renderer",
    "build_error_body",
    "build_error_body_for_path",
    "escape_line_breaks",
    "has_too_many_values",
    "load_dialect",
    "parse_body",
    "validate_body",
]

# Package name -> (generation path, token count path)
DIALECT_PATHS = {
    "chat": ("/v1/chat/completions", "/v1/chat/completions/count_tokens"),
    "messages": ("/v1/messages", "/v1/messages/count_tokens"),
    "responses": ("/v1/responses", "/v1/responses/input_tokens"),
}


class Renderer(Protocol):
    """Renders the events of one response, as SSE frames or as a JSON body."""

    def render_frames(self, events: list[Event]) -> bytes: ...

    def render_response(self, events: list[Event]) -> JsonObject: ...


def build_error_body(error: ApiError) -> JsonObject:
    fields: JsonObject = {"type": error.type, "message": error.message}
    if error.code:
        fields |= {"code": error.code, "param": None}
    if error.details:
        fields["details"] = error.details
    return {"error": fields}


@dataclass(frozen=True)
class Dialect:
    title: str
    request_model: type[BaseModel]
    parse_request: Callable[[Any], tuple[Request, Renderer]]  # takes a `request_model` instance
    build_error_body: Callable[[ApiError], JsonObject] = build_error_body
    token_count_fields: JsonObject = field(default_factory=dict)  # added to `input_tokens`
    # Return whether a validated body reads or writes the response store. If so, the caller parses
    # it with `responses.parse_items` instead of `parse_request`.
    uses_store: Callable[[Any], bool] = lambda _body: False
    # For a body that reads the store, return a `Request` with only its model and token limit, so
    # that it can be rejected before the read. Otherwise return None.
    build_precheck_request: Callable[[Any], Request | None] = lambda _body: None


def load_dialect(name: str) -> Dialect:
    """Import and return the dialect `name`. A cold start imports only the dialect in use."""
    dialect: Dialect = import_module(f"{__name__}.{name}").DIALECT
    return dialect


def build_error_body_for_path(path: str, error: ApiError) -> JsonObject:
    """Return the body for `error` in the dialect that serves `path`, or in the default format."""
    for name, (root, _) in DIALECT_PATHS.items():
        if f"{path}/".startswith(f"{root}/"):
            return load_dialect(name).build_error_body(error)
    return build_error_body(error)
