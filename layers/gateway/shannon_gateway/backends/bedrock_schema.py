"""Converts a JSON Schema to the subset that Bedrock's structured outputs accept.

Bedrock returns 400 for any other schema. The model still sees the full schema in its prompt.
"""

from graphlib import CycleError, TopologicalSorter

from shannon_gateway.backends.tool_schema import map_subschemas
from shannon_gateway.conversation import JsonObject

_DEFINITION_KEYWORDS = ("$defs", "definitions")
_TYPING_KEYWORDS = frozenset({"type", "enum", "const", "anyOf", "allOf", "$ref"})
_SUPPORTED_KEYWORDS = _TYPING_KEYWORDS | {
    *("properties", "required", "items", "title", "description"),
    *_DEFINITION_KEYWORDS,
}
_SUPPORTED_VALUES = {
    "minItems": (0, 1),
    "format": (
        *("date-time", "time", "date", "duration", "email", "hostname", "uri"),
        *("ipv4", "ipv6", "uuid"),
    ),
}


class _UnsupportedSchemaError(Exception):
    """The subset cannot express the structure of the schema."""


def convert_schema(schema: JsonObject) -> JsonObject | None:
    """Return `schema` with closed objects and without unsupported constraints, such as `minimum`.

    Return None if it is recursive, or has a map, a tuple or a value of any type.
    """
    try:
        converted = _convert_subschema(schema)
        _validate_references(converted)
    except (_UnsupportedSchemaError, CycleError):
        return None
    return converted


def _convert_subschema(schema: JsonObject) -> JsonObject:
    converted = {
        keyword: value
        for keyword, value in schema.items()
        if keyword in _SUPPORTED_KEYWORDS or value in _SUPPORTED_VALUES.get(keyword, ())
    }
    if "oneOf" in schema:
        converted.setdefault("anyOf", schema["oneOf"])
    if _TYPING_KEYWORDS.isdisjoint(converted) or not _has_supported_structure(schema):
        raise _UnsupportedSchemaError
    if _is_object(schema):
        converted["additionalProperties"] = False
    return map_subschemas(converted, _convert_subschema)


def _is_object(schema: JsonObject) -> bool:
    types = schema.get("type")
    return "properties" in schema or "object" in (types if isinstance(types, list) else [types])


def _has_supported_structure(schema: JsonObject) -> bool:
    match schema:
        case {"prefixItems": _} | {"items": list()} | {"patternProperties": _}:
            return False
        case {"allOf": [_, _, *_]}:  # each closed part would forbid the properties of the others
            return False
        case {"enum": list(values)} if any(isinstance(value, dict | list) for value in values):
            return False
    if not _is_object(schema) or schema.get("additionalProperties") is False:
        return True
    # Closing the object must not forbid a property that the client expects.
    properties, required = schema.get("properties"), schema.get("required", [])
    return (
        isinstance(properties, dict)
        and bool(properties)
        and isinstance(required, list)
        and all(isinstance(name, str) and name in properties for name in required)
        and schema.keys().isdisjoint({"additionalProperties", "anyOf", "oneOf", "allOf", "$ref"})
    )


def _validate_references(root: JsonObject) -> None:
    """Raise unless each `$ref` names a definition of `root`, and no definition is recursive."""
    graph = {
        f"#/{keyword}/{name}": _collect_references(definition)
        for keyword in _DEFINITION_KEYWORDS
        if isinstance(definitions := root.get(keyword), dict)
        for name, definition in definitions.items()
        if isinstance(definition, dict)
    }
    if not _collect_references(root) <= graph.keys():
        raise _UnsupportedSchemaError
    TopologicalSorter(graph).prepare()


def _collect_references(root: JsonObject) -> set[str]:
    references = set()

    def visit_schema(schema: JsonObject) -> JsonObject:
        if "$ref" in schema:
            references.add(str(schema["$ref"]))
        return map_subschemas(schema, visit_schema)

    visit_schema(root)
    return references
