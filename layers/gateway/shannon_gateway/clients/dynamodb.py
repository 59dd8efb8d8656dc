"""A DynamoDB client with the method names, responses and errors of boto3's.

The three operations of a plain request use our own transport: their parameters are already in wire
format, and boto3 takes six times the CPU. The others use boto3. Binary values are unsupported.
"""

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any
from zlib import crc32

import orjson
from botocore.exceptions import ClientError, HTTPClientError

from shannon_gateway.clients.aws_service import AwsService
from shannon_gateway.clients.retries import call_with_retries


class DynamoDbClient:
    """Sends each call up to three times, and reports retries in the response's `RetryAttempts`."""

    def __init__(self, service: AwsService, get_boto3_client: Callable[[], Any]) -> None:
        self._service = service
        self._get_boto3_client = get_boto3_client

    def _call_operation(self, operation: str, **parameters: object) -> dict[str, Any]:
        send = partial(self._send_request, operation, orjson.dumps(parameters))
        return call_with_retries(self._service.retry_policy, send)

    def _call_boto3(self, method: str, **parameters: object) -> dict[str, Any]:
        return dict(getattr(self._get_boto3_client(), method)(**parameters))

    def _send_request(self, operation: str, body: bytes, retry_count: int) -> dict[str, Any]:
        service = self._service
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": f"DynamoDB_20120810.{operation}",
        }
        try:
            response, data = service.fetch("POST", service.url, headers, body)
            if (checksum := response.headers.get("x-amz-crc32")) and int(checksum) != crc32(data):
                raise ValueError(f"x-amz-crc32: expected {checksum}; got {crc32(data)}")
            parsed: Any = orjson.loads(data)
        except (OSError, ValueError) as error:
            raise HTTPClientError(error=f"{type(error).__name__} at {service.url}") from error
        parsed["ResponseMetadata"] = {
            "HTTPStatusCode": response.status,
            "RetryAttempts": retry_count,
        }
        if response.status != 200:
            code = parsed.get("__type", str(response.status)).rpartition("#")[2]
            parsed["Error"] = {
                "Code": code,
                "Message": parsed.get("message", parsed.get("Message")),
            }
            raise ClientError(parsed, operation)
        return dict(parsed)

    get_item = partialmethod(_call_operation, "GetItem")
    put_item = partialmethod(_call_operation, "PutItem")
    update_item = partialmethod(_call_operation, "UpdateItem")

    batch_get_item = partialmethod(_call_boto3, "batch_get_item")
    delete_item = partialmethod(_call_boto3, "delete_item")
    query = partialmethod(_call_boto3, "query")


def parse_items_as_json(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Handle botocore's `before-parse` event for an operation that returns many items.

    Without binary values, botocore's walk over each attribute returns the JSON unchanged, and
    would dominate the CPU time of a report.
    """
    if response_dict["status_code"] == 200:
        customized_response_dict.update(orjson.loads(response_dict["body"]))
        response_dict["body"] = b"{}"
