"""Table operations on items in DynamoDB's wire format. Reads are consistent by default.

The client retries a call whose response was lost. So a condition may fail because of our own first
attempt, and a call that raises may still have been applied.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import orjson
from botocore.exceptions import BotoCoreError, ClientError

from shannon_gateway import errors
from shannon_gateway.clients.aws import AwsClients

FORMAT = 2  # the newest format; an item stores the oldest format whose readers can decode it
RETRY_AFTER_SECONDS = 2
MAX_BATCH_KEYS = 100
MAX_SORT_KEY = "\U0010ffff"  # sorts after any text

Item = dict[str, Any]
Key = tuple[str, str]
_ItemType = TypeVar("_ItemType")


class Index(NamedTuple):
    """A global secondary index, sorted by `sk`. It lags the table, usually by under a second."""

    name: str
    partition_key: str


class Page(NamedTuple):
    items: list[Item]
    scanned_count: int  # including items that a filter excluded
    last_evaluated_key: str | None  # the last sort key read, if more may follow


class WriteResult(NamedTuple, Generic[_ItemType]):
    """The result of a conditional update."""

    succeeded: bool
    item: _ItemType | None  # the current item; after a failed condition, only if it was returned
    was_retried: bool  # an earlier attempt may have been applied, or may still be


USAGE_INDEX = Index("usage", "status")  # so only usage records may have a `status`


def encode_number(value: int) -> dict[str, str]:
    return {"N": str(value)}


class Table:
    """One DynamoDB table. Failures raise the 503 `ApiError`, with botocore's error as the cause."""

    def __init__(self, aws: AwsClients, name: str) -> None:
        self._name = name
        self._client = aws.dynamodb
        self.scanned_count = 0  # by all queries, including items that a filter excluded

    def get_item(self, key: Key, *, consistent: bool = True) -> Item | None:
        request = {"TableName": self._name, "Key": _encode_key(key), "ConsistentRead": consistent}
        response = self._call_operation("get_item", **request)
        return _check_format(response["Item"]) if response and "Item" in response else None

    def get_items(self, keys: Sequence[Key]) -> Iterator[Item]:
        """Yield the items of `keys` that exist, in no particular order."""
        pending_keys = [_encode_key(key) for key in keys]
        while pending_keys:
            batch = {"Keys": pending_keys[-MAX_BATCH_KEYS:], "ConsistentRead": True}
            del pending_keys[-MAX_BATCH_KEYS:]
            response = (
                self._call_operation("batch_get_item", RequestItems={self._name: batch}) or {}
            )
            yield from map(_check_format, response["Responses"].get(self._name, ()))
            if unprocessed := response.get("UnprocessedKeys"):
                pending_keys += unprocessed[self._name]["Keys"]
                time.sleep(0.1)

    def put_item(self, key: Key, attributes: Item, **condition: object) -> bool:
        """Write `attributes` as the item at `key`. Return False if `condition` failed."""
        item = {**_encode_key(key), "format": encode_number(1), **attributes}
        return (
            self._call_operation("put_item", TableName=self._name, Item=item, **condition)
            is not None
        )

    def put_if_absent(self, key: Key, attributes: Item) -> bool:
        return self.put_item(key, attributes, ConditionExpression="attribute_not_exists(pk)")

    def update_item(self, key: Key, **expressions: object) -> Item | None:
        """Update `key`. Return any requested attributes, or None if the condition failed."""
        response = self._call_operation(
            "update_item", TableName=self._name, Key=_encode_key(key), **expressions
        )
        return None if response is None else response.get("Attributes", {})

    def update_and_get_item(self, key: Key, **expressions: object) -> WriteResult[Item]:
        """Update the item at `key`, and request its current state even if the condition fails."""
        succeeded, response = self._send_request(
            "update_item",
            TableName=self._name,
            Key=_encode_key(key),
            ReturnValues="ALL_NEW",
            ReturnValuesOnConditionCheckFailure="ALL_OLD",
            **expressions,
        )
        item = response.get("Attributes" if succeeded else "Item")
        retry_count = response.get("ResponseMetadata", {}).get("RetryAttempts", 0)
        return WriteResult(succeeded, item and _check_format(item), retry_count > 0)

    def delete_item(self, key: Key, **condition: object) -> None:
        self._call_operation("delete_item", TableName=self._name, Key=_encode_key(key), **condition)

    def query_items(self, pk: str, first: str, last: str, **options: Any) -> Iterator[Item]:
        """Yield the items of `pk` with sort keys from `first` to `last`, fetching pages lazily."""
        for page in self.query_pages(pk, first, last, **options):
            yield from page.items

    def query_pages(
        self, partition: str, first: str, last: str, index: Index | None = None, **options: Any
    ) -> Iterator[Page]:
        names = {"#pk": index.partition_key if index else "pk"}
        values = {":pk": {"S": partition}, ":first": {"S": first}, ":last": {"S": last}}
        options |= {"IndexName": index.name} if index else {"ConsistentRead": True}
        options |= {
            "TableName": self._name,
            "KeyConditionExpression": "#pk = :pk AND sk BETWEEN :first AND :last",
            "ExpressionAttributeNames": names | options.get("ExpressionAttributeNames", {}),
            "ExpressionAttributeValues": values | options.get("ExpressionAttributeValues", {}),
        }
        while page := self._call_operation("query", **options):
            items, last_key = list(map(_check_format, page["Items"])), page.get("LastEvaluatedKey")
            self.scanned_count += page.get("ScannedCount", 0)
            yield Page(items, page.get("ScannedCount", 0), last_key and last_key["sk"]["S"])
            if not last_key:
                return
            options["ExclusiveStartKey"] = last_key

    def _call_operation(self, method: str, **parameters: object) -> Item | None:
        succeeded, response = self._send_request(method, **parameters)
        return response if succeeded else None

    def _send_request(self, method: str, **parameters: object) -> tuple[bool, Item]:
        """Call `method`, and return whether its condition (if any) succeeded, and the response."""
        try:
            return True, getattr(self._client, method)(**parameters)
        except (ClientError, BotoCoreError, orjson.JSONDecodeError) as error:
            response: Any = error.response if isinstance(error, ClientError) else {}
            if response.get("Error", {}).get("Code") == "ConditionalCheckFailedException":
                return False, response
            message = "The ledger is unreachable. Please retry."
            raise errors.make_unavailable_error("ledger", message, RETRY_AFTER_SECONDS) from error


def _encode_key(key: Key) -> Item:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def _check_format(item: Item) -> Item:
    if (item_format := int(item["format"]["N"])) > FORMAT:
        message = (
            f"The ledger has format {item_format}, but this gateway reads only {FORMAT}."
            " Upgrade it."
        )
        raise errors.make_unavailable_error("ledger", message, 60)
    return item
