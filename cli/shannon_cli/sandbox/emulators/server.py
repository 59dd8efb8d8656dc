"""Serves the AWS emulators on loopback, under a random path that only this process knows."""

import hmac
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.clients import AwsClients


@contextmanager
def serve_emulators(apps: Mapping[str, WSGIApplication]) -> Iterator[AwsClients]:
    """Serve `apps`, which are keyed by botocore service name, and yield AWS clients for them."""
    # Any local user or web page can connect to a loopback port, so each path starts with a secret.
    secret = secrets.token_hex(16)

    def route_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not hmac.compare_digest((shift_path_info(environ) or "").encode(), secret.encode()):
            return send_json_response(start_response, 403, b"{}")
        return apps[shift_path_info(environ) or ""](environ, start_response)

    with serve_wsgi(route_request) as url:
        yield AwsClients({service: f"{url}/{secret}/{service}" for service in apps})


def send_json_response(
    start_response: StartResponse, status: int, body: bytes, error_type: str | None = None
) -> list[bytes]:
    """Start a JSON response in the format that botocore parses, and return its WSGI body."""
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    if error_type:
        headers.append(("x-amzn-ErrorType", error_type))
    start_response(f"{status} {HTTPStatus(status).phrase}", headers)
    return [body]
