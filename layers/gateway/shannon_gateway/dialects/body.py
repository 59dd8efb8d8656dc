"""Parses request bytes into a validated model, or raises an error that names the field."""

import codecs
import re
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shannon_gateway import errors
from shannon_gateway.conversation import MAX_JSON_VALUES
from shannon_gateway.exact_json import reparse_json, summarize_json

MAX_DEPTH = 128
MAX_LONE_SURROGATES = 100_000
_MAX_DEPTH_MESSAGE = f"The body's JSON may be nested at most {MAX_DEPTH} deep"
_STRING = re.compile(rb'"[^"]*+"?')
_LONE_SURROGATE = re.compile(
    rb"\\u(?i:d[89ab][\da-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f][\da-f]{2})"
)
_Body = TypeVar("_Body", bound=BaseModel)


def parse_body(data: bytes, model: type[_Body]) -> _Body:
    return validate_body(_decode_json(data.removeprefix(codecs.BOM_UTF8)), model)


def validate_body(value: object, model: type[_Body]) -> _Body:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        error_details = error.errors(include_url=False, include_input=False)
    # A union reports one error per member. The longest path identifies the intended member.
    path, detail = max(
        ((_get_error_path(detail, value), detail) for detail in error_details),
        key=lambda candidate: (len(candidate[0]), candidate[1]["type"] == "too_long"),
    )
    location = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    if detail["type"] == "too_long":
        raise errors.make_too_large_error(
            f"{location[1:]}: at most {detail['ctx']['max_length']:,} items"
        )
    raise errors.make_schema_error(f"{location[1:] or 'body'}: {_format_validation_error(detail)}")


def has_too_many_values(data: bytes) -> bool:
    return len(data) > MAX_JSON_VALUES and _count_values(data) > MAX_JSON_VALUES


def _decode_json(data: bytes) -> Any:
    if has_too_many_values(data):
        raise errors.make_too_large_error(
            f"The body may contain at most {MAX_JSON_VALUES:,} JSON values"
        )
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = _decode_or_reject(data := _repair_surrogates(data))
    summary = summarize_json(value)
    if summary.depth > MAX_DEPTH:
        raise errors.make_invalid_request_error(_MAX_DEPTH_MESSAGE)
    if summary.may_be_rounded:
        del value  # two parsed copies do not fit in memory
        return reparse_json(data)
    return value


def _repair_surrogates(data: bytes) -> bytes:
    """Return `data` with lone surrogate escapes replaced by U+FFFD.

    JavaScript clients truncate strings inside a surrogate pair, then resend them on every turn.
    """
    try:
        data.decode()
    except UnicodeDecodeError:
        raise errors.make_invalid_request_error(
            "The body is not UTF-8. Send it in that encoding"
        ) from None
    masked = data.replace(b"\\\\", b"\xff")  # mask escaped backslashes; 0xff is invalid in UTF-8
    masked = _LONE_SURROGATE.sub(rb"\\ufffd", masked, MAX_LONE_SURROGATES)
    return masked.replace(b"\xff", b"\\\\")


def _decode_or_reject(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        parsed = _STRING.sub(b"", _strip_escapes(error.doc[: error.pos].encode()))
        depth = parsed.count(b"[") + parsed.count(b"{") - parsed.count(b"]") - parsed.count(b"}")
        message = (
            _MAX_DEPTH_MESSAGE if depth > MAX_DEPTH else f"The body is not valid JSON: {error.msg}"
        )
        position = f"at line {error.lineno} column {error.colno}"
        raise errors.make_invalid_request_error(f"{message} {position}") from None


def _count_values(data: bytes) -> int:
    """Estimate the number of JSON values in `data`, or return 0 if clearly under the limit."""

    def count_delimiters(text: bytes) -> int:
        return text.count(b",") + text.count(b"[") + text.count(b"{")

    if count_delimiters(data) <= MAX_JSON_VALUES:
        return 0
    # Delimiters inside strings do not count. A value has at most two strings: its key and itself.
    unescaped = _strip_escapes(data)
    if (string_count := unescaped.count(b'"') // 2) > 2 * MAX_JSON_VALUES:
        return string_count
    return count_delimiters(_STRING.sub(b"", unescaped))


def _strip_escapes(data: bytes) -> bytes:
    """Remove escaped backslashes and quotes, so that each remaining quote delimits a string."""
    return data.replace(b"\\\\", b"").replace(b'\\"', b"")


def _get_error_path(detail: ErrorDetails, value: Any) -> list[str | int]:
    """Return the path of `detail` within `value`, without pydantic's union member tags."""
    path: list[str | int] = []
    for step in detail["loc"]:
        is_index = isinstance(value, list) and isinstance(step, int)
        if is_index or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    return [*path, detail["loc"][-1]] if detail["type"] == "missing" else path


def _format_validation_error(detail: ErrorDetails) -> str:
    match detail["type"]:
        case "missing":
            return "missing field"
        case "model_type" | "dict_type":
            return "expected an object"
        case "list_type":
            return "expected an array"
    return (
        detail["msg"].replace("Input should be", "expected").replace("a valid ", "a value of type ")
    )
