"""Removes the JSON Schema keywords that vLLM cannot compile to a grammar.

vLLM tries xgrammar, then llguidance, and rejects a schema that both reject. For a tool, or for an
answer that may also be a tool call, it uses only xgrammar. The model still sees the removed
constraints: in the tool field's description, or in the prompt's copy of the answer schema.
"""

import re

from shannon_gateway.backends.tool_schema import map_subschemas
from shannon_gateway.conversation import JsonObject

_UNSUPPORTED_KEYWORDS = ("uniqueItems", "contains", "minContains", "maxContains", "propertyNames")
_KNOWN_FORMATS = (
    *("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"),
    *("uri", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"),
)
_LOOKAROUND_OR_BACKREFERENCE = re.compile(r"\(\?<?[=!]|\\[1-9bBk]")
_UNICODE_CLASS = re.compile(r"\\[pP]")


def sanitize_answer_schema(schema: JsonObject, *, has_tools: bool) -> JsonObject:
    dropped = _find_unsupported_keywords(schema) | (
        _find_xgrammar_unsupported_keywords(schema) if has_tools else set()
    )
    if not dropped.isdisjoint(schema):
        schema = {keyword: value for keyword, value in schema.items() if keyword not in dropped}
    return map_subschemas(schema, lambda inner: sanitize_answer_schema(inner, has_tools=has_tools))


def sanitize_tool_schema(schema: JsonObject) -> JsonObject:
    """Return `schema` with each unsupported `pattern` moved into its description.

    A tool grammar ignores other unsupported keywords.
    """
    if _has_pattern(schema, _LOOKAROUND_OR_BACKREFERENCE) or _has_pattern(schema, _UNICODE_CLASS):
        schema = dict(schema)
        constraint = f"Must match {schema.pop('pattern')}"
        description = schema.get("description")
        schema["description"] = (
            f"{description} {constraint}" if isinstance(description, str) else constraint
        )
    return map_subschemas(schema, sanitize_tool_schema)


def _find_unsupported_keywords(schema: JsonObject) -> set[str]:
    dropped = set(_UNSUPPORTED_KEYWORDS)
    if _has_pattern(schema, _LOOKAROUND_OR_BACKREFERENCE):
        dropped.add("pattern")
    if schema.get("format") not in _KNOWN_FORMATS:
        dropped.add("format")
    return dropped


def _find_xgrammar_unsupported_keywords(schema: JsonObject) -> set[str]:
    dropped = {"multipleOf"}
    if _has_pattern(schema, _UNICODE_CLASS):
        dropped.add("pattern")
    if "pattern" in schema or "format" in schema:
        dropped |= {"minLength", "maxLength"}
    if isinstance(patterns := schema.get("patternProperties"), dict) and (
        len(patterns) > 1 or "properties" in schema
    ):
        dropped |= {"patternProperties", "additionalProperties"}
    if isinstance(parts := schema.get("allOf"), list) and len(parts) > 1:
        dropped.add("allOf")
    return dropped


def _has_pattern(schema: JsonObject, feature: re.Pattern[str]) -> bool:
    return isinstance(pattern := schema.get("pattern"), str) and bool(feature.search(pattern))
