"""S3 put, get and delete. Put avoids boto3, because a plain Responses request calls it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError

from shannon_gateway.clients import AwsClients, call_with_retries, get_error_code

_ERROR_CODE = re.compile(rb"<Code>(\w+)</Code>")


class BucketError(Exception):
    """An S3 call failed. The message is S3's error code, which is safe to log."""


class NoSuchKeyError(BucketError):
    pass


class Bucket:
    """A thread-safe client for one bucket. Object keys must not need URL escaping."""

    def __init__(self, aws: AwsClients, name: str) -> None:
        self._aws = aws
        self._name = name
        self._s3 = aws.create_service("s3")
        url = urlsplit(self._s3.url)
        is_aws = url.netloc.startswith(("s3.", "s3-"))  # AWS uses virtual-hosted-style URLs
        self._url = f"{url.scheme}://{name}.{url.netloc}" if is_aws else f"{self._s3.url}/{name}"

    def put_object(self, key: str, data: bytes) -> None:
        self._call("PUT", key, {}, data)

    def get_object_range(self, key: str, start: int, end: int) -> bytes:
        """Return the bytes of object `key` from `start` to `end` (exclusive) or to its end."""
        return self._call("GET", key, {"Range": f"bytes={start}-{end - 1}"}, b"")

    def delete_object(self, key: str) -> None:
        with _translate_errors():
            self._aws.get_client("s3").delete_object(Bucket=self._name, Key=key)

    def _call(self, method: str, key: str, headers: dict[str, str], data: bytes) -> bytes:
        with _translate_errors():
            return call_with_retries(
                self._s3.retry_policy, lambda _: self._send(method, key, headers, data)
            )

    def _send(self, method: str, key: str, headers: dict[str, str], data: bytes) -> bytes:
        try:
            response, body = self._s3.fetch(method, f"{self._url}/{key}", headers, data)
        except OSError as error:
            raise HTTPClientError(error=type(error).__name__) from error
        if response.status >= 300:
            match = _ERROR_CODE.search(body)
            details: Any = {
                "Error": {"Code": match[1].decode() if match else str(response.status)},
                "ResponseMetadata": {"HTTPStatusCode": response.status},
            }
            raise ClientError(details, method)
        return body


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        code = get_error_code(error)
        raise (NoSuchKeyError if code == "NoSuchKey" else BucketError)(code) from None
