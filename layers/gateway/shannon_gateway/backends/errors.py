"""Backend error types, and the classification of error responses as client or server errors."""

import re
from collections.abc import Callable, Generator

import orjson

from shannon_gateway import errors
from shannon_gateway.clients import ConnectFailedError, HttpStatusError
from shannon_gateway.conversation import JsonObject

_CLIENT_ERROR_STATUSES = (400, 413, 422)
_MAX_MESSAGE_CHARACTERS = 600
_MAX_SCANNED_CHARACTERS = 2000  # an error response may quote the whole request
# Context overflow messages of vLLM, and of other servers that an existing endpoint may run.
_OVERFLOW = re.compile(
    r"maximum context length|maximum model length|greater than max_model_len"
    r"|max_tokens must be at least 1|context_length_exceeded|exceed_context_size_error"
    r"|exceeds the available context size|longer than the model's context length"
    r"|exceed model maximum|`max_new_tokens` must be <= \d+\. Given: \d+ `|`inputs` must have less"
    r"|exceeds the maximum number of tokens allowed"
)
_CONTEXT_WINDOW = re.compile(
    r"(?:(?:context|model) (?:length|size)(?: is | of | \()"
    r"|tokens` must be <= |must have less than |tokens allowed \("
    r'|model maximum \(|max_model_len=[a-z_=]*|"n_ctx": ?)(\d{1,9})'
)
_PROMPT_TOKENS = re.compile(
    r"(\d{1,9}) (?:input tokens[,.]|in the messages|`inputs` tokens)"
    r'|(?:"n_prompt_tokens": ?|input \(|prompt tokens \(|token count \(|tokens\. Given: )(\d{1,9})'
)
_INTERNALS = re.compile(r'arn:aws\S*|\s*(?:Traceback \(most recent|File ").*', re.DOTALL)
# Patterns for `screen_rejection`. They are compiled on first use, since vLLM needs none of them.
_RATE_LIMIT = r"(?i)rate.?limit|(tokens|requests) per (minute|day)"
_OPERATOR_TOPICS = (
    r"(?i)api.?key|organi[sz]ation|\borg[_-]\w|billing|credit|quota|subscription|\byour account"
    r"|insufficient (balance|funds)|decommissioned|(invalid|unknown) model"
)
_REQUEST_TOPICS = (
    r"(?i)schema|grammar|json|response.format|tool|function|messages?\b|\brole|prompt|image"
    r"|content|temperature|top_[pk]|min_p|penalty|logit_bias|seed|too (large|long)"
)
_IDENTIFIER = r"""(?<=['"`/.])[\w-]+|\b[a-z]+[_A-Z]\w*"""  # quoted, in a path, or compound
_REJECTION_PREFIX = "The model refused the request: "


class BackendError(Exception):
    """A server-side failure. Its message never quotes the response, so it may be logged."""


class NoReplicaError(BackendError):
    """The endpoint is scaled to zero. This call has triggered a scale-up."""


class OverloadedError(BackendError):
    """The backend is at capacity and rejected the request immediately."""


class FirstTokenTimeoutError(OverloadedError):
    """The backend accepted the request, but sent no token before the first-token timeout."""


class RouteNotFoundError(BackendError):
    """The server does not have the requested route or model."""


class ConnectError(BackendError):
    """No connection to the server could be made."""


class ContextOverflowError(Exception):
    """The prompt, alone or with `max_tokens`, exceeds the context window.

    The counts are parsed from the server's `message`, and may be missing or inexact.
    """

    def __init__(self, message: str) -> None:
        super().__init__()
        window_match, prompt_tokens = (
            _CONTEXT_WINDOW.search(message),
            _PROMPT_TOKENS.search(message),
        )
        self.context_window = int(window_match[1]) if window_match else None
        self.prompt_tokens = int(prompt_tokens[1] or prompt_tokens[2]) if prompt_tokens else None


class UnexplainedRejectionError(ContextOverflowError):
    """A 400 whose body SageMaker dropped. Only a token count shows whether it was an overflow."""


_HINTS_BY_STATUS = {
    401: "; check the key",
    403: "; check the key",
    404: "; check the URL and the model",
}
_ERROR_TYPES_BY_STATUS = {
    404: RouteNotFoundError,
    405: RouteNotFoundError,
    429: OverloadedError,
    503: OverloadedError,
    529: OverloadedError,
}


def translate_transport_errors(
    chunks: Generator[bytes, None, None],
    translate_status_error: Callable[[HttpStatusError], Exception] = lambda e: parse_error_response(
        e.status, e.text
    ),
) -> Generator[bytes, None, None]:
    """Yield from `chunks`, and convert transport exceptions to backend or API errors."""
    try:
        yield from chunks
    except HttpStatusError as status_error:
        raise translate_status_error(status_error) from None
    except ConnectFailedError as error:
        raise ConnectError(f"connection failed ({error})") from None
    except OSError as error:
        raise BackendError(type(error).__name__) from None


def parse_error_response(status: object, body: str) -> Exception:
    """Return the exception for an error response or frame. A frame's `status` may be a string."""
    prefix = body[:_MAX_SCANNED_CHARACTERS]
    if isinstance(status, str) and re.fullmatch("[0-9]{3}", status):
        status = int(status)
    if status == 500 and "image input is not supported" in prefix:  # llama.cpp's
        return errors.make_unreadable_image_error(
            "Could not process image: the model reads only text"
        )
    if (status in _CLIENT_ERROR_STATUSES or not isinstance(status, int)) and _OVERFLOW.search(
        prefix
    ):
        return ContextOverflowError(prefix)
    if not isinstance(status, int):
        return BackendError("status unknown")
    if status not in _CLIENT_ERROR_STATUSES:
        return _ERROR_TYPES_BY_STATUS.get(status, BackendError)(
            f"status {status}{_HINTS_BY_STATUS.get(status, '')}"
        )
    message = _extract_error_message(body)[:_MAX_MESSAGE_CHARACTERS]
    if status == 413 and re.search(_RATE_LIMIT, prefix):  # Groq's limit of tokens per minute
        return OverloadedError("status 413; rate limit")
    cause = _INTERNALS.sub("", message)
    return errors.make_invalid_request_error(
        _REJECTION_PREFIX + cause, 413 if status == 413 else 400
    )


def screen_rejection(
    rejection: errors.ApiError, body: JsonObject, model_name: str | None
) -> Exception:
    """Return the exception to raise for a provider's `rejection` of `body`.

    The client gets its text, without URLs or `model_name`, only if it names a part of the request
    and nothing of the operator's account. Any other rejection is a backend failure.
    """
    if not rejection.message.startswith(_REJECTION_PREFIX):  # the gateway's own text
        return rejection
    cause = re.sub(r"https?://\S+", "", rejection.message.removeprefix(_REJECTION_PREFIX))
    if model_name:
        cause = re.sub(rf"[\w./-]*(?<!\w){re.escape(model_name)}(?!\w)(:\w+)?", "the model", cause)
    status = f"status {rejection.status}"
    provider_text = _remove_client_identifiers(cause, body)
    if re.search(_RATE_LIMIT, provider_text):
        return OverloadedError(f"{status}; rate limit")
    if re.search(_OPERATOR_TOPICS, provider_text):
        return BackendError(f"{status}; check the key, the account and the model")
    if not re.search(_REQUEST_TOPICS, cause):
        return BackendError(f"{status}; the cause is not a part of the request")
    return errors.make_invalid_request_error(_REJECTION_PREFIX + cause.strip(), rejection.status)


def _remove_client_identifiers(message: str, body: JsonObject) -> str:
    """Return `message` without the tool and property names of `body`, such as `get_credit`."""
    schemas = orjson.dumps([body.get("tools"), body.get("response_format")]).decode()
    return re.sub(_IDENTIFIER, lambda name: "" if f'"{name[0]}"' in schemas else name[0], message)


def _extract_error_message(body: str) -> str:
    try:
        response = orjson.loads(body)
    except ValueError:  # SageMaker truncates a long body
        return body
    match response:
        case {"error": {"metadata": {"raw": str(provider_body)}}}:  # OpenRouter
            return _extract_error_message(provider_body)
        case (
            {"error": {"message": message}}
            | [{"error": {"message": message}}]  # Gemini
            | {"error": str(message)}  # LM Studio, TGI
            | {"message": message}
            | {"detail": message}
        ):
            return str(message)
    return body
