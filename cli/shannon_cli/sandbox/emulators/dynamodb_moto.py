"""Every use of moto's non-public parts. pyproject.toml pins the release series that they match.

moto parses, validates and evaluates every expression. Nothing is patched globally. The overrides:

- `MotoTable` calls the handler without its HTTP layer, on a private backend that holds only the
  items of one request, because moto keeps items in memory and sorts all of them for each query.
- `MotoTable.update_stored_item` chains moto's parsers, validators and executor itself, because the
  handler parses each expression twice, deep-copies the item and the syntax tree, and recomputes
  the item's size for each attribute that it sets.
- `_ConditionParser` and `_ConditionBinder` split the condition parser in two, so that a syntax tree
  does not depend on the request's names and values, and can be cached.
- `_transform_tree` replaces the validators' traversal, which would modify the cached tree.

tests/sandbox/test_moto_overrides.py compares the results with those of moto's handler.
"""

import base64
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from botocore import xform_name
from moto.core.exceptions import JsonRESTError
from moto.dynamodb import comparisons, exceptions
from moto.dynamodb.models import DynamoDBBackend
from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.parsing import ast_nodes, expressions, validators
from moto.dynamodb.parsing.executors import UpdateExpressionExecutor
from moto.dynamodb.parsing.key_condition_expression import parse_expression
from moto.dynamodb.responses import DynamoHandler, validate_attributes_used

from shannon_gateway.clients import LOCAL_REGION

Json = dict[str, Any]
RequestError = JsonRESTError  # `get_body()` returns the body of the HTTP 400 response
ValidationError = exceptions.MockValidationException

# These two modules have no type annotations.
_ast: Any = ast_nodes
_expressions: Any = expressions

_CACHED_EXPRESSIONS = 512
_MAX_ITEM_BYTES = 400_000  # an item's JSON is longer than the size that this limit applies to
_SIMPLE_UPDATE_PARAMETERS = {
    "TableName",
    "Key",
    "UpdateExpression",
    "ConditionExpression",
    "ExpressionAttributeNames",
    "ExpressionAttributeValues",
    "ReturnValues",
    "ReturnValuesOnConditionCheckFailure",
}


class MotoTable(DynamoHandler):
    """One table with the string keys `pk` and `sk`. Not thread-safe."""

    def __init__(self, create_table_request: Json) -> None:
        super().__init__()
        self._backend = DynamoDBBackend(LOCAL_REGION, "000000000000")
        self._table_name = create_table_request["TableName"]
        self.call("CreateTable", create_table_request)

    @property
    def dynamodb_backend(self) -> DynamoDBBackend:
        return self._backend

    def call(self, operation: str, request: Json) -> Json:
        self.body = request
        return getattr(self, xform_name(operation))().result or {}

    def load_items(self, stored_items: Iterable[bytes]) -> None:
        """Replace the table's contents with `stored_items`."""
        partitions: Any = self._backend.tables[self._table_name].items
        partitions.clear()
        for item in map(_deserialize_item, stored_items):
            partitions[item.hash_key][item.range_key] = item
        Item.instances_tracked.clear()  # type: ignore[attr-defined]  # else moto keeps every copy

    def dump_item(self, key: tuple[str, str]) -> bytes | None:
        partition_key, sort_key = (DynamoType({"S": part}) for part in key)
        item = self._backend.tables[self._table_name].get_item(partition_key, sort_key)
        return serialize_json(item.attrs) if item else None

    def is_simple_update(self, request: Json) -> bool:
        """Return whether `update_stored_item` supports this UpdateItem request."""
        return (
            request.keys() <= _SIMPLE_UPDATE_PARAMETERS
            and request.get("TableName") == self._table_name
            and request["Key"].keys() == {"pk", "sk"}
            and request.get("ReturnValues", "NONE") in ("NONE", "ALL_NEW")
            and bool(request.get("UpdateExpression", "").strip())
        )

    def update_stored_item(self, request: Json, stored_item: bytes) -> bytes:
        """Return `stored_item` with the UpdateItem `request` applied, or raise `RequestError`."""
        self.body = request
        update = _parse_update(request["UpdateExpression"].strip())
        names, values = request.get("ExpressionAttributeNames", {}), self._get_expr_attr_values()
        condition = _parse_condition(request.get("ConditionExpression"))
        validate_attributes_used(names, update.names + condition.names)
        validate_attributes_used(values, update.values + condition.values, "Values")

        item = _deserialize_item(stored_item)
        Item.instances_tracked.clear()  # type: ignore[attr-defined]
        binder = _ConditionBinder(None, names, values)
        if condition.tree and not binder._make_op_condition(condition.tree).expr(item):
            returns_item = request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
            old_item = orjson.loads(stored_item) if returns_item else None
            raise exceptions.ConditionalCheckFailed(item=old_item)

        item.attrs = dict(item.attrs)  # type: ignore[assignment]  # the size is checked once, below
        table = self._backend.tables[self._table_name]
        # The constructor deep-copies its first argument, so it does not get the tree.
        validator = validators.UpdateExpressionValidator(None, names, values, item, table)
        tree = update.tree
        for processor in validator.processors:
            tree = _run_processor(processor, tree)
        UpdateExpressionExecutor(tree, item, names).execute()
        updated_item = serialize_json(item.attrs)
        if len(updated_item) > _MAX_ITEM_BYTES:
            try:
                Item(item.hash_key, item.range_key, item.attrs)
            except exceptions.ItemSizeTooLarge:
                raise exceptions.ItemSizeToUpdateTooLarge from None
        return updated_item


def parse_key_condition(query: Json, key_schema: list[Json]) -> tuple[Json, list[tuple[str, Any]]]:
    """Return the partition key's value, and each (operator, operands) on the sort key."""
    [(_, partition_value)], sort_conditions, _ = parse_expression(
        query["KeyConditionExpression"],
        query["ExpressionAttributeValues"],
        query.get("ExpressionAttributeNames", {}),
        key_schema,
    )
    return partition_value, [(operator, operands) for _, operator, operands in sort_conditions]


def serialize_json(value: object) -> bytes:
    """Serialize `value`, which may contain moto's attribute values, in DynamoDB's wire format."""
    return orjson.dumps(value, default=_to_wire_format)


def _to_wire_format(value: DynamoType | bytes) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return {value.type: value.value}


def _deserialize_item(stored_item: bytes) -> Item:
    attributes = {name: DynamoType(value) for name, value in orjson.loads(stored_item).items()}
    item = Item(attributes["pk"], attributes["sk"], {})
    item.attrs.update(attributes)  # the constructor would compute the size for each attribute
    return item


class _ParsedExpression(NamedTuple):
    """A syntax tree and the placeholders that it uses. Cached, so never modified."""

    tree: Any
    names: list[str]
    values: list[str]


@lru_cache(_CACHED_EXPRESSIONS)
def _parse_update(expression: str) -> _ParsedExpression:
    tree = _expressions.UpdateExpressionParser.make(expression)
    names = [node.to_str() for node in tree.find_clauses([_ast.ExpressionAttributeName])]
    values = [node.get_value_name() for node in tree.find_clauses([_ast.ExpressionAttributeValue])]
    validators.ActionCountValidator().traverse(tree)  # it counts the nodes that `normalize` removes
    tree.normalize()
    return _ParsedExpression(tree, names, values)


@lru_cache(_CACHED_EXPRESSIONS)
def _parse_condition(expression: str | None) -> _ParsedExpression:
    parser = _ConditionParser(expression, None, None)
    tree = parser.parse() if expression else None
    return _ParsedExpression(tree, parser.expr_attr_names_found, parser.expr_attr_values_found)


class _ConditionParser(comparisons.ConditionExpressionParser):
    """`parse` returns the syntax tree, with its placeholders unresolved."""

    def _lookup_expression_attribute_name(self, name: str) -> str:
        return name

    def _lookup_expression_attribute_value(self, name: str) -> dict[str, str]:
        return {}

    def _make_op_condition(self, node: Any) -> Any:
        return node


class _ConditionBinder(comparisons.ConditionExpressionParser):
    """`_make_op_condition` resolves the placeholders in a tree from `_ConditionParser`."""

    def _make_operand(self, node: Any) -> comparisons.Operand:
        if node.kind == self.Kind.EXPRESSION_ATTRIBUTE_VALUE:
            return comparisons.AttributeValue(self._lookup_expression_attribute_value(node.text))
        if node.kind == self.Kind.PATH:
            lookup_name = self._lookup_expression_attribute_name
            return comparisons.AttributePath(
                [lookup_name(e.text) if e.text[0] == "#" else e.value for e in node.children]
            )
        return super()._make_operand(node)


def _run_processor(processor: Any, tree: Any) -> Any:
    if isinstance(processor, validators.ActionCountValidator):
        return tree  # `_parse_update` has run it
    handlers = processor._processing_map()
    if _ast.UpdateExpression in handlers:
        # It checks all descendants. moto repeats that at each inner node, as they are subclasses.
        return processor.process(tree)
    return _transform_tree(tree, handlers, processor.pre_processing_of_child)


def _transform_tree(
    node: Any,
    handlers: Mapping[type, Callable[[Any], Any]],
    before_child: Callable[[Any, int], None],
) -> Any:
    """Apply `handlers` bottom-up by node type, and copy each node in which a child is replaced."""
    is_action = type(node) in UpdateExpressionExecutor.execution_map
    for index, child in enumerate(node.children or ()):
        if is_action:  # the only parents for which a processor's hook does anything
            before_child(node, index)
        if not hasattr(child, "children"):
            continue
        if (new_child := _transform_tree(child, handlers, before_child)) is not child:
            children = node.children.copy()
            children[index] = new_child
            node = object.__new__(type(node))
            node.children = children
    handler = handlers.get(type(node))
    return handler(node) if handler else node
