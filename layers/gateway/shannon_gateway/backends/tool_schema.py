"""Rewrites tool schemas into a form that chat templates and vLLM's tool parsers support.

Qwen, GLM and DeepSeek generate arguments as text, which vLLM converts to JSON by each parameter's
`type`. vLLM does not resolve `$ref`, so a nested pydantic model would be returned as a string, and
Gemma's template does not render a `$ref` target. References are therefore inlined. vLLM also reads
only the root's `properties`, so the properties of a root union's branches are hoisted.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import is_not
from typing import Any
from urllib.parse import unquote

import orjson

from shannon_gateway.conversation import JsonObject, Tool

_DEFINITIONS = ("$defs", "definitions")
_UNIONS = ("anyOf", "oneOf", "allOf")
_SCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", *_DEFINITIONS}
_SUBSCHEMA_KEYWORDS = {
    *_UNIONS,
    *("items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames"),
    *("contains", "not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"),
}
_TYPES = ("object", "array", "integer", "number", "boolean", "string", "null")
_MAX_GROWTH_FACTOR = 4  # nested references could expand exponentially
_MAX_ADDED_BYTES = 512 * 2**10  # for all the tools of a request
_MAX_DEPTH = 24


def map_subschemas(schema: JsonObject, transform: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """Apply `transform` to each direct subschema of `schema`, but not to data such as `enum`.

    Unchanged objects are not copied, since a schema may use much of the function's memory.
    """

    def transform_value(value: Any) -> Any:
        if isinstance(value, list):
            new = [transform(item) if isinstance(item, dict) else item for item in value]
            return new if any(map(is_not, new, value)) else value
        return transform(value) if isinstance(value, dict) else value

    changes = {}
    for keyword, value in schema.items():
        if keyword in _SUBSCHEMA_KEYWORDS:
            if (new := transform_value(value)) is not value:
                changes[keyword] = new
        elif keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            schemas_by_name = {name: transform_value(item) for name, item in value.items()}
            if any(map(is_not, schemas_by_name.values(), value.values())):
                changes[keyword] = schemas_by_name
    return schema | changes if changes else schema


def inline_tool_schema_refs(tools: list[Tool]) -> list[Tool]:
    inlined_tools, available_bytes = [], _MAX_ADDED_BYTES
    for tool in tools:
        if tool.parameters and b'"$ref"' in (text := orjson.dumps(tool.parameters)):
            inliner = _RefInliner(
                tool.parameters, min(_MAX_GROWTH_FACTOR * len(text), available_bytes)
            )
            tool = replace(tool, parameters=inliner.inline_root())
            available_bytes -= inliner.added_bytes
        if tool.parameters and not tool.parameters.keys().isdisjoint(_UNIONS):
            tool = replace(
                tool, parameters=_RefInliner(tool.parameters, 0).hoist_union_properties()
            )
        inlined_tools.append(tool)
    return inlined_tools


def _build_type_schema(types: list[str]) -> JsonObject:
    return {"type": types[0] if len(types) == 1 else types}


class _RefInliner:
    """Inlines each `$ref`. One that is recursive or exceeds the size limit only gets a `type`."""

    def __init__(self, root: JsonObject, max_added_bytes: int) -> None:
        self.added_bytes = 0
        self._has_remaining_ref = False
        self._root = root
        self._max_added_bytes = max_added_bytes
        # Keyed by `id` of a subschema of `root`, since a `$ref` has unlimited spellings.
        self._types: dict[int, list[str]] = {}

    def inline_root(self) -> JsonObject:
        root = self._root
        body = {keyword: value for keyword, value in root.items() if keyword not in _DEFINITIONS}
        inlined = self._inline_schema(body, (id(root),), 0)
        definitions = {keyword: root[keyword] for keyword in _DEFINITIONS if keyword in root}
        return inlined | definitions if self._has_remaining_ref else inlined

    def hoist_union_properties(self) -> JsonObject:
        """Return the root with a typed property for each property of its union branches."""
        root, schemas_by_name = self._root, dict[str, list[Any]]()
        for branch in self._iter_union_branches():
            if isinstance(properties := branch.get("properties"), dict):
                for name, schema in properties.items():
                    schemas_by_name.setdefault(name, []).append(schema)
        typed = {
            name: _build_type_schema(types)
            for name, schemas in schemas_by_name.items()
            if (types := self._infer_union_types(schemas, 0))
        }
        root_properties = root.get("properties", {})
        if not typed or not isinstance(root_properties, dict):
            return root
        return {"type": "object", **root, "properties": typed | root_properties}

    def _iter_union_branches(self) -> Iterator[JsonObject]:
        """Yield the branches of the root's unions, following nested unions and references."""
        pending, visited = deque[Any]([self._root]), set[int]()
        while pending:
            if not isinstance(schema := pending.popleft(), dict) or id(schema) in visited:
                continue
            visited.add(id(schema))
            if schema is not self._root:
                yield schema
            if isinstance(ref := schema.get("$ref"), str):
                pending.append(self._resolve_ref(ref))
            for keyword in _UNIONS:
                if isinstance(choices := schema.get(keyword), list):
                    pending += choices

    def _inline_schema(
        self, schema: JsonObject, open_target_ids: tuple[int, ...], depth: int
    ) -> JsonObject:
        match schema:
            case {"allOf": [{"$ref": str()} as only], **others} if len(only) == 1:  # pydantic 1
                schema = others | only
        if isinstance(ref := schema.get("$ref"), str):
            siblings = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
            target = self._resolve_ref(ref)
            can_inline = id(target) not in open_target_ids and depth < _MAX_DEPTH
            if target is not None and can_inline and self._try_reserve_bytes(target, siblings):
                target_ids = (*open_target_ids, id(target))
                return self._inline_schema(target | siblings, target_ids, depth + 1)
            self._has_remaining_ref = True
            if types := self._infer_types(target, 1):
                schema = _build_type_schema(types) | schema
        return map_subschemas(
            schema, lambda inner: self._inline_schema(inner, open_target_ids, depth + 1)
        )

    def _try_reserve_bytes(self, target: JsonObject, siblings: JsonObject) -> bool:
        has_conflict = any(key in target and key in siblings for key in ("properties", "required"))
        if has_conflict or self.added_bytes >= self._max_added_bytes:
            return False
        self.added_bytes += len(orjson.dumps(target))
        return True

    def _resolve_ref(self, ref: str) -> JsonObject | None:
        start, *segments = unquote(ref).split("/")
        found: Any = self._root if start == "#" else None
        try:
            for segment in segments:
                name = segment.replace("~1", "/").replace("~0", "~")
                found = found[int(name) if isinstance(found, list) else name]
        except (LookupError, TypeError, ValueError):
            return None  # vLLM reports an invalid reference if it needs it
        return found if isinstance(found, dict) else None

    def _infer_types(self, schema: Any, depth: int) -> list[str]:
        """Return the JSON types that `schema` allows, or an empty list if they are unknown."""
        if id(schema) not in self._types:
            self._types[id(schema)] = []  # terminates a self-referential union
            self._types[id(schema)] = self._infer_uncached_types(schema, depth)
        return self._types[id(schema)]

    def _infer_uncached_types(self, schema: Any, depth: int) -> list[str]:
        match schema:
            case {"type": str(name)} if name in _TYPES:
                return [name]
            case {"type": list(names)}:
                return [name for name in _TYPES if name in names]
            case {"$ref": str(ref)}:
                target = self._resolve_ref(ref) if depth < _MAX_DEPTH else None
                return self._infer_types(target, depth + 1)
            case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
                return self._infer_union_types(choices, depth)
        return []

    def _infer_union_types(self, choices: list[Any], depth: int) -> list[str]:
        found = [self._infer_types(choice, depth + 1) for choice in choices]
        return sorted({name for names in found for name in names}) if all(found) else []
