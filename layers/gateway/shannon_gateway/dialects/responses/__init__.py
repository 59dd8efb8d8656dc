"""OpenAI's Responses format. The submodules `ids` and `listing` are public too."""

from shannon_gateway import errors
from shannon_gateway.conversation import Request
from shannon_gateway.dialects import Dialect, Renderer
from shannon_gateway.dialects.fields import MessageArray, RequestModel
from shannon_gateway.dialects.responses.applied_settings import AppliedSettings
from shannon_gateway.dialects.responses.items import Item, ItemReference
from shannon_gateway.dialects.responses.request import (
    LocatedItems,
    ResponsesRequest,
    build_precheck_request,
    convert_request,
    get_input_items,
)
from shannon_gateway.dialects.responses.response import ResponsesRenderer, StoreResponseCallback

__all__ = [
    "DIALECT",
    "Item",
    "ItemReference",
    "LocatedItems",
    "MessageArray",
    "RequestModel",
    "ResponsesRequest",
    "get_input_items",
    "has_stored_references",
    "make_item_not_found_error",
    "make_previous_response_not_found_error",
    "parse_items",
]

_STORE_DISABLED_MESSAGE = (
    "This gateway stores no responses, so send the whole conversation with store: false."
)


def parse_items(
    body: ResponsesRequest, items: LocatedItems, store_response: StoreResponseCallback | None
) -> tuple[Request, Renderer]:
    """Return the `Request` and renderer for `body`.

    `items` is the full conversation, with every `ItemReference` already resolved.
    """
    request, registry = convert_request(body, items)
    return request, ResponsesRenderer(AppliedSettings(body), registry, store_response)


def make_previous_response_not_found_error(response_id: str, reason: str) -> errors.ApiError:
    """Return the 400 error for an unknown `response_id`.

    Some clients match its text and code, and then resend the full conversation.
    """
    message = f"Previous response with id '{errors.truncate_text(response_id)}' not found. {reason}"
    return errors.make_invalid_request_error(message, code="previous_response_not_found")


def make_item_not_found_error(item_id: str, reason: str) -> errors.ApiError:
    message = f"Item with id '{errors.truncate_text(item_id)}' not found. {reason}"
    return errors.make_invalid_request_error(message, 404, "item_not_found")


def _parse_without_store(body: ResponsesRequest) -> tuple[Request, Renderer]:
    items = get_input_items(body)
    if body.previous_response_id is not None:
        raise make_previous_response_not_found_error(
            body.previous_response_id, _STORE_DISABLED_MESSAGE
        )
    for _, item in items:
        if isinstance(item, ItemReference):
            raise make_item_not_found_error(item.id, _STORE_DISABLED_MESSAGE)
    return parse_items(body, items, None)


def has_stored_references(body: ResponsesRequest) -> bool:
    if body.previous_response_id is not None:
        return True
    return isinstance(body.input, list) and ItemReference in map(type, body.input)


DIALECT = Dialect(
    "Responses",
    ResponsesRequest,
    _parse_without_store,
    token_count_fields={"object": "response.input_tokens"},
    uses_store=lambda body: body.store is not False or has_stored_references(body),
    build_precheck_request=lambda body: (
        build_precheck_request(body) if has_stored_references(body) else None
    ),
)
