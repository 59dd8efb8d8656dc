"""The error table of the API reference, built with the API's own error factories."""

from shannon_console.context import get_context
from shannon_gateway import errors
from shannon_gateway.dialects.responses import (
    make_item_not_found_error,
    make_previous_response_not_found_error,
)

_MESSAGE_PLACEHOLDER = "(It names the cause.)"


def list_errors() -> list[tuple[errors.ApiError, str]]:
    """Return an example of each API error with its advice text, sorted by HTTP status."""
    entries = [*_list_request_errors(), *_list_rejection_errors(), *_list_server_errors()]
    return sorted(entries, key=lambda entry: entry[0].status)


def _list_request_errors() -> list[tuple[errors.ApiError, str]]:
    mebibytes = get_context().max_body_bytes // 2**20
    return [
        (
            errors.make_invalid_request_error("unknown model: ID"),
            "The id is not in `GET /v1/models`.",
        ),
        (
            errors.make_no_user_message_error(),
            "The model needs some text from the user, or `tools`.",
        ),
        (
            errors.make_invalid_request_error("ID does not accept file input"),
            "Likewise for `image input` and `response_format`. Each field above says which models "
            "take it.",
        ),
        (
            errors.make_prompt_too_long_error(200_000, 131_072),
            "The prompt does not fit the model's context window. Shorten it.",
        ),
        (
            errors.make_unreadable_image_error(_MESSAGE_PLACEHOLDER),
            "An image is damaged, or its URL cannot be fetched.",
        ),
        (
            errors.make_invalid_request_error(_MESSAGE_PLACEHOLDER),
            "The body is not JSON, or a value cannot be used: an unknown reasoning effort, a "
            "broken schema or an unreadable file, for example.",
        ),
        (
            make_previous_response_not_found_error("resp_...", ""),
            "It was not stored, has expired or was deleted. Send the whole conversation.",
        ),
        (
            make_item_not_found_error("msg_...", ""),
            "An `item_reference` names nothing stored. Send the item.",
        ),
        (
            errors.make_not_found_error(_MESSAGE_PLACEHOLDER),
            "There is no such path, model, response or running request.",
        ),
        (
            errors.make_invalid_request_error(_MESSAGE_PLACEHOLDER, 405),
            "The `allow` header lists the path's methods.",
        ),
        (
            errors.make_too_large_error(_MESSAGE_PLACEHOLDER),
            f"The body is over {mebibytes} MiB, or a file or a list is over its limit.",
        ),
        (
            errors.make_invalid_request_error(_MESSAGE_PLACEHOLDER, 415),
            "Send `Content-Type: application/json`.",
        ),
        (errors.make_schema_error("..."), "A field is missing or has the wrong type. It is named."),
    ]


def _list_rejection_errors() -> list[tuple[errors.ApiError, str]]:
    upgrade_address = get_context().config.billing.upgrade_address or "..."
    return [
        (errors.make_cancelled_error(), "You cancelled it while it waited."),
        (errors.make_missing_key_error(), "Send the key as a bearer token, or in `x-api-key`."),
        (errors.make_invalid_key_error(), "The key is unknown, replaced, revoked or expired."),
        (
            errors.make_forbidden_error(_MESSAGE_PLACEHOLDER),
            "Your key or plan may not use this model or this path.",
        ),
        (
            errors.make_rate_limit_error(12),
            "You sent too many in a minute. Wait for `retry-after` seconds.",
        ),
        (
            errors.make_quota_error(upgrade_address, is_retryable=False),
            "`max_tokens` is more than your balance less other reservations, or the day's coder "
            "calls are spent. A named key at its monthly cap is named in the message. Without "
            "`x-should-retry: false`, only running requests are in the way.",
        ),
    ]


def _list_server_errors() -> list[tuple[errors.ApiError, str]]:
    return [
        (errors.make_backend_error(500), "The model failed or fell silent. Retry."),
        (errors.make_backend_error(502), "The same, on other models."),
        (errors.to_api_error(Exception()), "A fault of ours. Retry."),
        (
            errors.make_service_error("search", _MESSAGE_PLACEHOLDER),
            "Web search or the file reader failed. Retry.",
        ),
        (
            errors.make_model_starting_error(),
            "The model was asleep, and your request has woken it.",
        ),
        (errors.make_overloaded_error("overloaded"), "Retry after `retry-after` seconds."),
        (
            errors.make_unavailable_error("line", _MESSAGE_PLACEHOLDER, 1),
            "Your request waited too long behind your others, or the ledger, the file reader or "
            "the store of responses is unavailable. Retry after `retry-after` seconds.",
        ),
        (errors.make_deadline_error(), "Ask for less reasoning, or stream the reply."),
        (
            errors.make_client_timeout_error(30),
            "Your SDK would have given up before the reply's end.",
        ),
    ]
