"""A DynamoDB stub with one busy account. Every write succeeds, and every call is counted."""

import time
import zlib
from collections.abc import Iterator

import orjson

from benchmarks import http1, model
from benchmarks.stores import StoreCalls
from shannon_gateway.clients import Item
from tests.ledger.sample_items import build_busy_account_item


class StubTable:
    def __init__(self, calls: StoreCalls, named_key_count: int = 0) -> None:
        self._calls = calls
        self._named_key_count = named_key_count

    def handle_request(
        self, request_line: str, headers: http1.Headers, body: bytes
    ) -> Iterator[bytes]:
        operation = headers["x-amz-target"].rpartition(".")[2]
        with self._calls.record_operation(operation):
            response = _encode_response(operation, orjson.loads(body), self._named_key_count)
        yield response


def _encode_response(operation: str, request: Item, named_key_count: int) -> bytes:
    response: Item = {}
    account = build_busy_account_item(int(time.time()), named_key_count, model.NAME)
    if operation == "GetItem" and request["Key"]["sk"]["S"] == account["sk"]["S"]:
        response["Item"] = account
    elif request.get("ReturnValues") == "ALL_NEW":
        response["Attributes"] = account | _build_reservation_attribute(request)
    body = orjson.dumps(response)
    headers = {
        "Server": "Server",
        "Content-Type": "application/x-amz-json-1.0",
        "Connection": "keep-alive",
        "x-amzn-RequestId": "Q" * 52,
        "x-amz-crc32": str(zlib.crc32(body)),
    }
    return http1.encode_message(http1.OK, headers, body)


def _build_reservation_attribute(request: Item) -> Item:
    """Return the `holds` attribute with the reservation that `request` adds, or {} if none."""
    if not (reservation := request["ExpressionAttributeValues"].get(":hold")):
        return {}
    return {"holds": {"M": {request["ExpressionAttributeNames"]["#id"]: reservation}}}
