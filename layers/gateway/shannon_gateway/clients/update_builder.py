"""Builds the expressions of a DynamoDB UpdateItem call from clauses and their values."""

from typing import Any, Self

from shannon_gateway.clients.dynamodb_table import Item

Value = int | str | Item  # a number, a string, or any value in wire format


class UpdateBuilder:
    """In a clause, `:name` is the keyword argument `name`, and `#name` is set by `bind_names`."""

    def __init__(self) -> None:
        self._sets: list[str] = []
        self._removals: list[str] = []
        self._conditions: list[str] = []
        self._names: dict[str, str] = {}
        self._values: Item = {}

    def bind_names(self, **names: object) -> Self:
        for placeholder, name in names.items():
            self._names[f"#{placeholder}"] = str(name)
        return self

    def set(self, clause: str, /, **values: Value) -> Self:
        self._sets.append(clause)
        return self._bind_values(values)

    def set_all(self, attributes: Item) -> Self:
        for name, value in attributes.items():
            self.bind_names(**{name: name}).set(f"#{name} = :{name}", **{name: value})
        return self

    def add(self, path: str, /, **amount: int) -> Self:
        [placeholder] = amount
        return self.set(f"{path} = {path} + :{placeholder}", **amount)

    def remove(self, *paths: str) -> Self:
        self._removals += paths
        return self

    def remove_entry(self, attribute: str, name: object) -> Self:
        placeholder = f"old{len(self._removals)}"
        return self.bind_names(**{placeholder: name}).remove(f"{attribute}.#{placeholder}")

    def require(self, clause: str, /, **values: Value) -> Self:
        self._conditions.append(clause)
        return self._bind_values(values)

    def build_expressions(self) -> dict[str, Any]:
        actions = {"SET": self._sets, "REMOVE": self._removals}
        parts = {
            "UpdateExpression": " ".join(f"{k} {', '.join(v)}" for k, v in actions.items() if v),
            "ConditionExpression": " AND ".join(self._conditions),
            "ExpressionAttributeNames": self._names,
            "ExpressionAttributeValues": self._values,
        }
        return {name: part for name, part in parts.items() if part}

    def _bind_values(self, values: dict[str, Value]) -> Self:
        for placeholder, value in values.items():
            if isinstance(value, int):
                value = {"N": str(value)}
            elif isinstance(value, str):
                value = {"S": value}
            self._values[f":{placeholder}"] = value
        return self
