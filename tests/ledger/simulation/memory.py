"""An in-memory DynamoDB client that evaluates only the expression forms that the ledger sends.

It makes long runs fast. The same simulation also runs on moto and dynalite.
"""

import operator
import re
from collections import defaultdict
from functools import cache

import orjson
from botocore.exceptions import ClientError

_COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# The ledger sends few distinct expressions, so each is parsed once.
_split_assignments = cache(re.compile(r", (?![^(]*\))").split)
_match_pattern = cache(re.fullmatch)


def make_client_error(code, **response_fields):
    return ClientError({"Error": {"Code": code}, **response_fields}, "operation")


def _copy_json(value):
    return orjson.loads(orjson.dumps(value))


class _ExpressionEvaluator:
    def __init__(self, item, request):
        self._item = item
        self._names = request.get("ExpressionAttributeNames", {})
        self._values = request.get("ExpressionAttributeValues", {})

    def resolve_path(self, item, path):
        """Return the map in `item` that contains `path`, and the path's last attribute name."""
        *parents, last = (self._names.get(segment, segment) for segment in path.split("."))
        for segment in parents:
            item = item.get(segment, {"M": {}})["M"]
        return item, last

    def evaluate_operand(self, text):
        if match := _match_pattern(r"(.+) ([+-]) (\S+)", text):
            left, right = (
                int(self.evaluate_operand(operand)["N"]) for operand in (match[1], match[3])
            )
            return {"N": str(left + right if match[2] == "+" else left - right)}
        if match := _match_pattern(r"if_not_exists\((\S+), (\S+)\)", text):
            return self.evaluate_operand(match[1]) or self.evaluate_operand(match[2])
        if match := _match_pattern(r"size\((\S+)\)", text):
            return (attribute := self.evaluate_operand(match[1])) and {
                "N": str(len(attribute["M"]))
            }
        if text.startswith(":"):
            return self._values[text]
        parent, name = self.resolve_path(self._item, text)
        return parent.get(name)

    def evaluate_condition(self, condition):
        if " AND " in condition:
            return all(map(self.evaluate_condition, condition.split(" AND ")))
        if " OR " in condition:
            alternatives = condition[1:-1] if condition.startswith("(") else condition
            return any(map(self.evaluate_condition, alternatives.split(" OR ")))
        if match := _match_pattern(r"attribute_(not_)?exists\((\S+)\)", condition):
            return (self.evaluate_operand(match[2]) is None) == bool(match[1])
        if match := _match_pattern(r"contains\((\S+), (\S+)\)", condition):
            return (
                self.evaluate_operand(match[2])["S"]
                in (self.evaluate_operand(match[1]) or {"S": ""})["S"]
            )
        left, comparator, right = condition.split()
        operands = [self.evaluate_operand(left), self.evaluate_operand(right)]
        return all(operands) and _COMPARISONS[comparator](*map(_decode_scalar, operands))


def _decode_scalar(value):
    [(kind, scalar)] = value.items()
    return int(scalar) if kind == "N" else scalar


class MemoryClient:
    """With `returns_old_items`, a failed condition returns the item: DynamoDB can, dynalite not."""

    def __init__(self, returns_old_items=True):
        self._partitions = defaultdict(dict)
        self._returns_old_items = returns_old_items

    def get_item(self, **request):
        item = self.find_item(request["Key"])
        return {"Item": _copy_json(item)} if item else {}

    def batch_get_item(self, **request):
        [(table, batch)] = request["RequestItems"].items()
        return {
            "Responses": {table: _copy_json(list(filter(None, map(self.find_item, batch["Keys"]))))}
        }

    def put_item(self, **request):
        self._check_condition(request["Item"], request)
        self._store_item(_copy_json(request["Item"]))
        return {}

    def delete_item(self, **request):
        self._check_condition(key := request["Key"], request)
        self._partitions[key["pk"]["S"]].pop(key["sk"]["S"], None)
        return {}

    def update_item(self, **request):
        evaluator = self._check_condition(request["Key"], request)
        item = _copy_json(self.find_item(request["Key"]))
        sets, _, removals = request["UpdateExpression"].removeprefix("SET ").partition("REMOVE ")
        for assignment in filter(None, _split_assignments(sets.strip())):
            path, text = assignment.split(" = ")
            parent, name = evaluator.resolve_path(item, path)
            parent[name] = _copy_json(evaluator.evaluate_operand(text))
        for path in filter(None, removals.split(", ")):
            parent, name = evaluator.resolve_path(item, path)
            parent.pop(name, None)
        self._store_item(item)
        return {"Attributes": _copy_json(item)}

    def query(self, **request):
        values = request["ExpressionAttributeValues"]
        partition = self._partitions[values[":pk"]["S"]]
        keys = [sk for sk in partition if values[":first"]["S"] <= sk <= values[":last"]["S"]]
        keys.sort(reverse=not request.get("ScanIndexForward", True))
        return {"Items": _copy_json([partition[sk] for sk in keys])}

    def find_item(self, key):
        return self._partitions[key["pk"]["S"]].get(key["sk"]["S"], {})

    def _store_item(self, item):
        self._partitions[item["pk"]["S"]][item["sk"]["S"]] = item

    def _check_condition(self, key, request):
        evaluator = _ExpressionEvaluator(self.find_item(key), request)
        condition = request.get("ConditionExpression")
        if condition and not evaluator.evaluate_condition(condition):
            should_return_item = (
                self._returns_old_items and "ReturnValuesOnConditionCheckFailure" in request
            )
            old_item = (
                {"Item": _copy_json(self.find_item(key))}
                if should_return_item and self.find_item(key)
                else {}
            )
            raise make_client_error("ConditionalCheckFailedException", **old_item)
        return evaluator
