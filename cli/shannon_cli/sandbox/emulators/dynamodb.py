"""A single-table DynamoDB emulator: moto evaluates each request, and SQLite stores the items.

moto alone is not atomic or persistent, and sorts the whole table for each query. So each request is
one SQLite transaction, in which moto is loaded with only the items that the request can access.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, Self
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from shannon_cli.sandbox.emulators.dynamodb_moto import (
    Json,
    MotoTable,
    RequestError,
    ValidationError,
    parse_key_condition,
    serialize_json,
)
from shannon_cli.sandbox.emulators.dynamodb_storage import STATUS_SQL, Condition, ItemStore, Key
from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_gateway.clients import USAGE_INDEX

TABLE = "sandbox"

_KEY_SCHEMA = [
    {"AttributeName": "pk", "KeyType": "HASH"},
    {"AttributeName": "sk", "KeyType": "RANGE"},
]
_INDEX_KEY_SCHEMA = [
    {"AttributeName": USAGE_INDEX.partition_key, "KeyType": "HASH"},
    _KEY_SCHEMA[1],
]
CREATE_TABLE_REQUEST = {
    "TableName": TABLE,
    "KeySchema": _KEY_SCHEMA,
    "AttributeDefinitions": [
        {"AttributeName": name, "AttributeType": "S"}
        for name in ("pk", "sk", USAGE_INDEX.partition_key)
    ],
    "BillingMode": "PAY_PER_REQUEST",
    "GlobalSecondaryIndexes": [
        {
            "IndexName": USAGE_INDEX.name,
            "KeySchema": _INDEX_KEY_SCHEMA,
            "Projection": {"ProjectionType": "ALL"},
        }
    ],
}
_READ_OPERATIONS = {"GetItem", "BatchGetItem"}
_WRITE_OPERATIONS = {"PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems"}
_SIMPLE_QUERY_PARAMETERS = {
    "TableName",
    "IndexName",
    "KeyConditionExpression",
    "FilterExpression",
    "ProjectionExpression",
    "ExpressionAttributeNames",
    "ExpressionAttributeValues",
    "ConsistentRead",
    "ScanIndexForward",
    "Limit",
}
_SIMPLE_FILTER_PATTERN = re.compile(r"(#?\w+) = (:\w+)|attribute_not_exists\((\w+)\)")
_MAX_PAGE_BYTES = 2**20
_MAX_PAGE_ITEMS = 4096
_MAX_CODE_POINT = "\U0010ffff"


class DynamoDb:
    def __init__(self, database: Path) -> None:
        self._items = ItemStore(database)
        # A second connection, so that each stream's heartbeat read does not wait for moto's lock.
        self._committed_items = ItemStore(database)
        self._moto = MotoTable(CREATE_TABLE_REQUEST)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._committed_items.close()
        self._items.close()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        operation = environ["HTTP_X_AMZ_TARGET"].partition(".")[2]
        request = orjson.loads(environ["wsgi.input"].read())
        try:
            response = self._run_operation(operation, request)
        except RequestError as error:
            return send_json_response(start_response, 400, error.get_body().encode())
        return send_json_response(start_response, 200, response)

    def _run_operation(self, operation: str, request: Json) -> bytes:
        if operation == "GetItem" and _is_whole_item_read(request):
            stored = self._committed_items.get_committed(_parse_key(request["Key"]))
            return serialize_json({"Item": orjson.Fragment(stored[0])} if stored else {})
        run = self._read_page if operation in ("Query", "Scan") else self._run_key_operation
        with self._items.begin_transaction(is_write=operation in _WRITE_OPERATIONS):
            return serialize_json(run(operation, request))

    def _run_key_operation(self, operation: str, request: Json) -> Json:
        if operation not in _READ_OPERATIONS | _WRITE_OPERATIONS:
            raise ValidationError(f"The DynamoDB emulator does not support {operation}")
        keys = list(_iter_request_keys(request))
        stored_items = [item for key in keys for item in self._items.get_item(key)]
        if operation == "UpdateItem" and stored_items and self._moto.is_simple_update(request):
            updated_item = self._moto.update_stored_item(request, stored_items[0])
            self._items.put_item(keys[0], updated_item)
            returns_item = request.get("ReturnValues") == "ALL_NEW"
            return {"Attributes": orjson.Fragment(updated_item)} if returns_item else {}
        self._moto.load_items(stored_items)
        response = self._moto.call(operation, request)
        for key in keys if operation in _WRITE_OPERATIONS else ():
            if item := self._moto.dump_item(key):
                self._items.put_item(key, item)
            else:
                self._items.delete_item(key)
        return response

    def _read_page(self, operation: str, request: Json) -> Json:
        forward = request.get("ScanIndexForward", True)
        start, operator = request.pop("ExclusiveStartKey", None), ">" if forward else "<"
        if operation == "Scan":
            conditions: list[Condition] = (
                [(f"(pk, sk) {operator} (?, ?)", _parse_key(start))] if start else []
            )
        else:
            conditions = list(_iter_key_conditions(request))
            if start:  # SQLite seeks by one bound only, so the start key replaces the range's bound
                conditions = [
                    condition
                    for condition in conditions
                    if not condition[0].startswith(f"sk {operator}")
                ]
                conditions.append((f"sk {operator} ?", _parse_key(start)[1:]))
        limit = min(request.get("Limit", _MAX_PAGE_ITEMS), _MAX_PAGE_ITEMS)
        uses_index = "IndexName" in request
        page = self._items.select_items(
            conditions, limit=limit, forward=forward, order_by_sort_key=uses_index
        )
        item_count = sum(size <= _MAX_PAGE_BYTES for size in accumulate(map(len, page))) or 1
        has_more = len(page) == limit or len(page) > item_count
        del page[item_count:]
        if _is_simple_query(request):
            self._moto.load_items(())
            self._moto.call(operation, request)  # validates the request
            response = _build_simple_page(request, page)
        else:
            self._moto.load_items(page)
            response = self._moto.call(operation, request)
        if page and has_more and "LastEvaluatedKey" not in response:
            last = orjson.loads(page[-1])
            names = ("pk", "sk", USAGE_INDEX.partition_key) if uses_index else ("pk", "sk")
            response["LastEvaluatedKey"] = {name: last[name] for name in names}
        return response


def _is_simple_query(query: Json) -> bool:
    """Return whether `query` projects only top-level attributes and has only simple filters.

    A simple filter tests string equality or `attribute_not_exists`.
    """
    values = query.get("ExpressionAttributeValues", {}).values()
    return (
        query.keys() <= _SIMPLE_QUERY_PARAMETERS
        and not {".", "["} & {*query.get("ProjectionExpression", "")}
        and all(map(_SIMPLE_FILTER_PATTERN.fullmatch, _split_filter_terms(query)))
        and all("S" in value for value in values)
    )


def _split_filter_terms(query: Json) -> list[str]:
    return query["FilterExpression"].split(" AND ") if "FilterExpression" in query else []


def _build_simple_page(query: Json, page: list[bytes]) -> Json:
    """Apply a simple `query`'s filter and projection to `page`, and return the response.

    This bypasses moto, whose item copies would dominate the run time of an audit.
    """
    is_as_stored = not query.keys() & {"FilterExpression", "ProjectionExpression"}
    items: list[Any] = list(map(orjson.Fragment if is_as_stored else orjson.loads, page))
    aliases = query.get("ExpressionAttributeNames", {})
    for compared, placeholder, absent in _SIMPLE_FILTER_PATTERN.findall(
        query.get("FilterExpression", "")
    ):
        name = absent or aliases.get(compared, compared)
        expected = None if absent else query["ExpressionAttributeValues"][placeholder]
        items = [item for item in items if item.get(name) == expected]
    if projection := query.get("ProjectionExpression"):
        names = [aliases.get(name, name) for name in map(str.strip, projection.split(","))]
        items = [{name: item[name] for name in names if name in item} for item in items]
    return {"Items": items, "Count": len(items), "ScannedCount": len(page)}


def _is_whole_item_read(request: Json) -> bool:
    return (
        request.keys() == {"TableName", "Key", "ConsistentRead"} and request["TableName"] == TABLE
    )


def _parse_key(attributes: Json) -> Key:
    try:
        return attributes["pk"]["S"], attributes["sk"]["S"]
    except KeyError:
        raise ValidationError("The provided key does not match the schema") from None


def _iter_request_keys(request: Json) -> Iterator[Key]:
    if "Key" in request or "Item" in request:
        yield _parse_key(request.get("Key") or request["Item"])
    batch = request.get("RequestItems", {}).get(TABLE, request.get("TransactItems", []))
    if "Keys" in batch:
        yield from map(_parse_key, batch["Keys"])
    else:
        yield from (
            key for entry in batch for step in entry.values() for key in _iter_request_keys(step)
        )


def _iter_key_conditions(query: Json) -> Iterator[Condition]:
    key_schema = _INDEX_KEY_SCHEMA if "IndexName" in query else _KEY_SCHEMA
    partition, ranges = parse_key_condition(query, key_schema)
    yield f"{STATUS_SQL if 'IndexName' in query else 'pk'} = ?", [partition["S"]]
    for comparison, operands in ranges:
        values = [operand["S"] for operand in operands]
        if comparison == "BEGINS_WITH":
            values.append(values[0] + _MAX_CODE_POINT)
        if len(values) == 2:
            yield "sk >= ?", values[:1]
            yield "sk <= ?", values[1:]
        elif comparison in ("=", "<", "<=", ">", ">="):
            yield f"sk {comparison} ?", values
