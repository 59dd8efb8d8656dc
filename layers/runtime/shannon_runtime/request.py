"""Converts an API Gateway proxy event to a WSGI environ."""

import binascii
import io
import sys
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode
from wsgiref.types import WSGIEnvironment

Event = dict[str, Any]


def to_environ(event: Event) -> WSGIEnvironment:
    context = event.get("requestContext") or {}
    prefix, path = _split_path(event, context)
    body = _decode_body(event)
    query = _get_multi_value_map(event, "multiValueQueryStringParameters", "queryStringParameters")
    environ = {
        **_convert_headers(event),
        "REQUEST_METHOD": event["httpMethod"],
        "SCRIPT_NAME": _unquote_path(prefix),
        "PATH_INFO": _unquote_path(path),
        "QUERY_STRING": urlencode(query, doseq=True) if query else "",
        "CONTENT_LENGTH": str(len(body)),
        "REMOTE_ADDR": (context.get("identity") or {}).get("sourceIp", ""),
        "SERVER_NAME": context.get("domainName", "localhost"),
        "SERVER_PORT": "443",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "https",
        "wsgi.input": io.BytesIO(body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": False,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    if content_type := environ.pop("HTTP_CONTENT_TYPE", None):
        environ["CONTENT_TYPE"] = content_type
    return environ


def _decode_body(event: Event) -> bytes:
    text: str = event.get("body") or ""
    return binascii.a2b_base64(text) if event.get("isBase64Encoded") else text.encode()


def _convert_headers(event: Event) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    for name, header_values in _get_multi_value_map(event, "multiValueHeaders", "headers").items():
        if "_" not in name:  # it would collide with the hyphenated header name
            values.setdefault("HTTP_" + name.upper().replace("-", "_"), []).extend(header_values)
    # These headers describe the body before API Gateway decoded it.
    values.pop("HTTP_CONTENT_LENGTH", None)
    values.pop("HTTP_TRANSFER_ENCODING", None)
    return {
        key: ("; " if key == "HTTP_COOKIE" else ", ").join(header_values).encode().decode("latin-1")
        for key, header_values in values.items()
    }


def _get_multi_value_map(
    event: Event, multi_value_key: str, single_value_key: str
) -> dict[str, list[str]]:
    """Return `event[multi_value_key]`, or else `event[single_value_key]` with list values.

    The single-value map has only the last value of a repeated name.
    """
    return event.get(multi_value_key) or {
        name: [value] for name, value in (event.get(single_value_key) or {}).items()
    }


def _split_path(event: Event, context: Event) -> tuple[str, str]:
    """Split the request path into its prefix (stage or custom domain base path) and the route."""
    path: str = event["path"]
    route = event.get("resource") or path
    if proxy := (event.get("pathParameters") or {}).get("proxy"):
        route = route.replace("{proxy+}", proxy)
    stage = _get_prefix(path, context.get("path", ""))
    base_path = _get_prefix(route, path)
    return (stage + base_path).rstrip("/"), path[len(base_path) :] or "/"


def _get_prefix(suffix: str, path: str) -> str:
    path, suffix = path.rstrip("/"), suffix.rstrip("/")
    return path.removesuffix(suffix) if path.endswith(suffix) else ""


def _unquote_path(path: str) -> str:
    return unquote_to_bytes(path).decode("latin-1")
