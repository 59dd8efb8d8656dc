"""`ApiError`, and a factory for each error that a client can receive.

A message may quote the request, so only the client receives it. Logs and metrics use `cause`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Cause = Literal[
    "authentication",
    "forbidden",
    "invalid_request",
    "not_found",
    "context_length",
    "flood",
    "quota",
    "line",
    "model_starting",
    "overloaded",
    "first_token",
    "silence",
    "deadline",
    "client_timeout",
    "schema",
    "backend",
    "ledger",
    "media",
    "search",
    "store",
    "abandoned",
    "cancelled",
    "internal",
]
SCALE_UP_RETRY_SECONDS = 60
_OVERLOAD_RETRY_SECONDS = 5
_NOT_CHARGED_NOTICE = " Nothing was charged."


@dataclass(eq=False)
class ApiError(Exception):
    status: int
    type: str
    message: str = field(repr=False)
    cause: Cause
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, str] | None = None

    @property
    def outcome(self) -> Literal["refused", "failed"]:
        return "refused" if self.status < 500 else "failed"

    def __str__(self) -> str:
        return f"{self.status} {self.cause}"


def truncate_text(text: str) -> str:
    """Truncate client-supplied `text` to 200 characters, for quoting in an error message."""
    return text if len(text) <= 200 else f"{text[:200]}..."


def make_missing_key_error() -> ApiError:
    return ApiError(401, "authentication_error", "Missing authentication", "authentication")


def make_invalid_key_error() -> ApiError:
    return ApiError(401, "authentication_error", "Invalid API key", "authentication")


def make_forbidden_error(message: str) -> ApiError:
    return ApiError(403, "permission_error", message, "forbidden")


def make_invalid_request_error(
    message: str, status: int = 400, code: str | None = None
) -> ApiError:
    return ApiError(status, "invalid_request_error", message, "invalid_request", code)


def make_too_large_error(message: str) -> ApiError:
    return make_invalid_request_error(message, 413)


def make_schema_error(detail: str) -> ApiError:
    message = f"Failed to deserialize the JSON body into the target type: {detail}"
    return make_invalid_request_error(message, 422)


def make_no_user_message_error() -> ApiError:
    return make_invalid_request_error("No user message provided")


def make_missing_field_error(path: str) -> ApiError:
    return make_schema_error(f"{path}: missing field")


def make_unreadable_image_error(message: str) -> ApiError:
    return make_invalid_request_error(message, code="unreadable_image")


def make_prompt_too_long_error(token_count: int, max_token_count: int) -> ApiError:
    message = f"prompt is too long: {token_count} tokens > {max_token_count} maximum"
    code = "context_length_exceeded"
    return ApiError(400, "invalid_request_error", message, "context_length", code)


def make_not_found_error(message: str) -> ApiError:
    return ApiError(404, "not_found_error", message, "not_found")


def make_rate_limit_error(retry_seconds: int) -> ApiError:
    message = f"Too many requests. Retry in {retry_seconds}s."
    headers = {"retry-after": str(retry_seconds)}
    return ApiError(429, "rate_limit_error", message, "flood", headers=headers)


def make_search_limit_error(retry_seconds: int) -> ApiError:
    message = (
        "Too many of your requests failed after their web search. Nothing was charged. "
        f"Retry in {retry_seconds}s, or without web_search."
    )
    return replace(make_rate_limit_error(retry_seconds), message=message)


def make_media_limit_error(retry_seconds: int) -> ApiError:
    message = (
        "Your account has exceeded its limit on unpaid time for reading images and files, which "
        "token counts and failed or cancelled requests use. Nothing was charged. "
        f"Retry in {retry_seconds}s, or without attachments."
    )
    return replace(make_rate_limit_error(retry_seconds), message=message)


def make_quota_error(upgrade_url: str, *, is_retryable: bool) -> ApiError:
    """Return the quota 429. `is_retryable` means that only other reservations block the request."""
    message = f"Quota exceeded. Upgrade your plan at {upgrade_url}"
    headers = {} if is_retryable else {"x-should-retry": "false"}
    return ApiError(429, "rate_limit_error", message, "quota", "insufficient_quota", headers)


def make_backend_error(status: int, cause: Literal["backend", "silence"] = "backend") -> ApiError:
    error_type = "server_error" if status == 500 else "api_error"
    return ApiError(status, error_type, "The model backend failed to answer. Please retry.", cause)


def make_model_starting_error() -> ApiError:
    message = "The model is starting, which usually takes 10 to 20 minutes. Please retry."
    return replace(
        make_unavailable_error("model_starting", message, SCALE_UP_RETRY_SECONDS),
        code="model_starting",
    )


def make_overloaded_error(cause: Literal["overloaded", "first_token"]) -> ApiError:
    message = "The model is overloaded. Nothing was charged. Please retry."
    return replace(
        make_unavailable_error(cause, message, _OVERLOAD_RETRY_SECONDS), code="overloaded"
    )


def make_deadline_error() -> ApiError:
    message = "The model reached the time limit before it had an answer. Nothing was charged."
    return ApiError(504, "api_error", message, "deadline", "timeout")


def make_client_timeout_error(timeout_seconds: float) -> ApiError:
    """Return the 504 for a client timeout. It disables SDK retries, which would time out too."""
    message = (
        f"The response would exceed your client's timeout of {timeout_seconds:g} s, so it was "
        "stopped. Nothing was charged. Stream the response, or increase the timeout."
    )
    headers = {"x-should-retry": "false"}
    return ApiError(504, "api_error", message, "client_timeout", "timeout", headers)


def make_cancelled_error() -> ApiError:
    message = "The request was cancelled before the model began. Nothing was charged."
    return ApiError(400, "invalid_request_error", message, "cancelled", "cancelled")


def make_schema_violation_error(violation: str) -> ApiError:
    message = f"The model's output does not match the schema: {violation}. Nothing was charged."
    headers = {"x-should-retry": "false"}
    return ApiError(502, "api_error", message, "schema", "schema_violation", headers)


def add_charge_notice(error: ApiError, cost: int | None) -> ApiError:
    """Return `error` for a request that was charged `cost` balance tokens, or a call if None.

    It disables SDK retries, which would be charged too.
    """
    message = error.message.replace(_NOT_CHARGED_NOTICE, "").removesuffix(".")
    amount = "one coder call" if cost is None else f"{cost:,} balance tokens"
    notice = (
        f"This request was charged {amount}, because it exceeds your account's daily limit of "
        "free requests without an answer."
    )
    headers = {**error.headers, "x-should-retry": "false"}
    return replace(error, message=f"{message}. {notice}", headers=headers)


def make_service_error(cause: Literal["media", "search"], message: str) -> ApiError:
    return ApiError(502, "api_error", message, cause)


def make_unavailable_error(cause: Cause, message: str, retry_seconds: int) -> ApiError:
    return ApiError(503, "api_error", message, cause, headers={"retry-after": str(retry_seconds)})


def to_api_error(error: Exception) -> ApiError:
    """Convert `error` to an `ApiError` that is safe to send to the client."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ConnectionError | TimeoutError):  # only the client's socket raises these
        return ApiError(400, "invalid_request_error", "The client disconnected", "abandoned")
    return ApiError(500, "server_error", "The gateway failed. Please retry.", "internal")
