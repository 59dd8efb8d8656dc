"""Signature version 4, by AWS's Common Runtime, which loads in a fraction of botocore's time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from urllib.parse import urlsplit

from awscrt import auth, http

# The access key, the secret key, and a session's token.
Credentials = tuple[str, str, str | None]


@dataclass(frozen=True)
class Signer:
    """Signs requests to one service in one region. Their paths must need no escaping."""

    get_credentials: Callable[[], Credentials]
    service: str
    region: str

    def sign_headers(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> dict[str, str]:
        """Return `headers` with the request's SigV4 headers added, and without `Host`."""
        _, host, path, *_ = urlsplit(url)
        request = http.HttpRequest(
            method, path or "/", http.HttpHeaders([("Host", host), *headers.items()])
        )
        hash_header = auth.AwsSignedBodyHeaderType
        config = auth.AwsSigningConfig(
            credentials_provider=_get_credentials_provider(self.get_credentials()),
            region=self.region,
            service=self.service,
            signed_body_value=sha256(body).hexdigest(),
            signed_body_header_type=(
                hash_header.X_AMZ_CONTENT_SHA_256 if self.service == "s3" else hash_header.NONE
            ),
        )
        auth.aws_sign_request(request, config).result()
        return {name: value for name, value in request.headers if name != "Host"}


@lru_cache(maxsize=4)
def _get_credentials_provider(credentials: Credentials) -> auth.AwsCredentialsProvider:
    return auth.AwsCredentialsProvider.new_static(*credentials)
