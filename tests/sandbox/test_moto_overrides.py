"""`MotoTable.update_stored_item` gives the same item or error as moto's own handler."""

import copy

import orjson
import pytest

from shannon_cli.sandbox.emulators.dynamodb import CREATE_TABLE_REQUEST, TABLE
from shannon_cli.sandbox.emulators.dynamodb_moto import MotoTable, RequestError

KEY = {"pk": {"S": "a"}, "sk": {"S": "b"}}
STORED_ITEM = orjson.dumps(
    KEY
    | {
        "n": {"N": "1"},
        "word": {"S": "text"},
        "m": {"M": {"x": {"N": "2"}, "y": {"N": "7"}}},
        "l": {"L": [{"N": "1"}, {"S": "two"}, {"B": "AQ=="}]},
        "tags": {"SS": ["red"]},
    }
)
VALID_UPDATES = [
    "SET n = n + :number, m.#name = m.#name - :number",
    "SET n = m.x, m.x = n, copied = m",
    "SET m.#name = if_not_exists(m.#name, n) + :number, other_n = if_not_exists(absent, :number)",
    "SET l = list_append(l, :list) REMOVE m.#name, absent",
    "REMOVE l[0], l[2] SET word = :string",
    "ADD n :number, tags :set",
    "DELETE tags :set",
]
INVALID_UPDATES = [
    "SET n = absent + :number",
    "SET n = word + :number",
    "SET absent.x = :number",
    "SET n = :number, n = :number",
    "SET m = :number REMOVE m.x",
    "SET n = :number SET word = :string",
    "SET sk = :string",
    "SET plan = :number",
    "SET n = :undefined",
    "SET n = = :number",
    "SET word = :oversized",
    "ADD word :number",
]
CONDITIONS = [
    "m.#name < :number",
    "attribute_exists(m.#name) AND (size(m) > :number OR NOT contains(word, :string))",
    "l[0] BETWEEN n AND :number AND m.#name IN (:number, n)",
    "attribute_not_exists(pk)",
    "((n = :number))",
    "plan = :number",
]


def build_request(update, condition, name, number):
    values = {
        ":number": {"N": number},
        ":string": {"S": name},
        ":list": {"L": [{"N": number}]},
        ":set": {"SS": ["red"]},
        ":oversized": {"S": "x" * 410_000},
    }
    text = f"{update} {condition}"
    parameters = {
        "UpdateExpression": update,
        "ConditionExpression": condition,
        "ExpressionAttributeNames": {"#name": name} if "#name" in text else None,
        "ExpressionAttributeValues": {key: value for key, value in values.items() if key in text},
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD" if name == "x" else None,
    }
    return {"TableName": TABLE, "Key": KEY} | {k: v for k, v in parameters.items() if v}


def compare_with_handler(request):
    """Assert that both code paths agree on `request`, and return their item or error body."""
    table = MotoTable(CREATE_TABLE_REQUEST)

    def call_handler(request, stored_item):
        table.load_items([stored_item])
        table.call("UpdateItem", request)
        return table.dump_item(("a", "b"))

    def get_result(update_item):
        try:
            return orjson.loads(update_item(copy.deepcopy(request), STORED_ITEM))
        except RequestError as error:
            return orjson.loads(error.get_body())

    assert table.is_simple_update(request)
    expected = get_result(call_handler)
    assert get_result(table.update_stored_item) == expected
    return expected


@pytest.mark.parametrize("update", VALID_UPDATES + INVALID_UPDATES)
def test_cached_update_matches_handler_for_each_binding(update):
    for name, number in [("x", "2"), ("y", "5")]:
        result = compare_with_handler(build_request(update, "", name, number))
        assert ("__type" in result) == (update in INVALID_UPDATES)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_cached_condition_matches_handler_for_each_binding(condition):
    for name, number in [("x", "2"), ("y", "1"), ("x", "5"), ("z", "9")]:
        compare_with_handler(build_request("SET n = :number", condition, name, number))


@pytest.mark.parametrize(
    "unused",
    [{"ExpressionAttributeNames": {"#a": "a"}}, {"ExpressionAttributeValues": {":a": {"N": "1"}}}],
)
def test_unused_placeholder_is_rejected(unused):
    request = build_request("REMOVE n", "", "x", "1") | unused
    assert "unused" in compare_with_handler(request)["message"]
