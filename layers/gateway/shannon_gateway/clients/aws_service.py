"""One AWS service, called over the gateway's own transport."""

import math
from collections.abc import Generator
from dataclasses import dataclass

from shannon_gateway.clients.http import HttpResponse, Transport
from shannon_gateway.clients.retries import RetryPolicy
from shannon_gateway.clients.signing import Signer

USER_AGENT = "shannon-gateway"


@dataclass(frozen=True)
class AwsService:
    """Signs and sends a plain request's calls, including model streams, which boto3 cannot poll."""

    url: str
    signer: Signer
    transport: Transport
    retry_policy: RetryPolicy

    def fetch(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> tuple[HttpResponse, bytes]:
        """Sign and send one request, and return the response and its complete body."""
        signed = self.signer.sign_headers(method, url, headers, body) | {"User-Agent": USER_AGENT}
        return self.transport.fetch(
            method, url, signed, body, self.retry_policy.read_timeout_seconds
        )

    def stream(
        self,
        path: str,
        headers: dict[str, str],
        body: bytes,
        header_timeout_seconds: float = math.inf,
    ) -> Generator[bytes, None, None]:
        """Sign and POST the JSON `body` to `path`, and yield chunks as `Transport.stream` does."""
        url, headers = self.url + path, {"Content-Type": "application/json"} | headers
        signed = self.signer.sign_headers("POST", url, headers, body) | {"User-Agent": USER_AGENT}
        return self.transport.stream(url, signed, body, header_timeout_seconds)
