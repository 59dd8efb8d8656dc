"""The OpenAPI document as a tree of operations and fields, for the API reference page."""

import json
import re
from dataclasses import dataclass
from functools import cache

from markupsafe import Markup

from shannon_console import field_support, markup, snippets
from shannon_console.error_list import list_errors
from shannon_gateway import openapi
from shannon_gateway.conversation import JsonObject
from shannon_gateway.errors import ApiError

_MAX_DEPTH = 6


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    required: bool
    description: Markup
    model_support: Markup
    object_schemas: list["ObjectSchema"]


@dataclass(frozen=True)
class ObjectSchema:
    """An object type that a field, or an item of it, may have."""

    label: str
    fields: list[Field]


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    parameters: list[Field]
    body: list[Field]
    same_body_as: "Operation | None"
    response: list[Field]
    events: list[ObjectSchema]  # stream events
    example: snippets.Snippet

    @property
    def anchor(self) -> str:
        words = re.findall(r"\w+", self.path)
        return "-".join([*words, "delete"] if self.method == "delete" else words)


def list_operations(base_url: str, model: str) -> list[Operation]:
    document = openapi.build_openapi_document(base_url)
    schemas = _SchemaReader(document["components"]["schemas"])
    operations: list[Operation] = []
    for path, methods in document["paths"].items():
        for method, entry in methods.items():
            body, success = (
                schemas.read_content_fields(entry.get("requestBody")),
                entry["responses"]["200"],
            )
            stream = success["content"].get("text/event-stream")
            example = snippets.build_curl_snippet(
                base_url + _build_example_path(path, model),
                _build_example_body(body, model),
                {},
                method=method.upper(),
                needs_key=entry.get("security") != [],
            )
            operation = Operation(
                method=method,
                path=path,
                summary=entry["summary"],
                parameters=[
                    schemas.read_parameter(parameter) for parameter in entry.get("parameters", ())
                ],
                body=body,
                same_body_as=next(
                    (other for other in operations if body and other.body == body), None
                ),
                response=schemas.read_content_fields(success),
                events=schemas.read_object_schemas(stream["x-event"]) if stream else [],
                example=example,
            )
            operations.append(operation)
    return operations


def _build_example_path(path: str, model: str) -> str:
    model_path = path.replace("models/{id}", f"models/{model}")
    return re.sub(r"\{(\w+)\}", lambda placeholder: placeholder[1].upper(), model_path)


def _build_example_body(body: list[Field], model: str) -> JsonObject | None:
    samples = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "input": "Hello"}
    names = {field.name for field in body}
    return {name: sample for name, sample in samples.items() if name in names} or None


class _SchemaReader:
    def __init__(self, components: JsonObject) -> None:
        self._components = components

    def read_content_fields(self, body_spec: JsonObject | None) -> list[Field]:
        if body_spec is None:
            return []
        return self._read_fields(
            self._resolve_reference(body_spec["content"]["application/json"]["schema"]), 0
        )

    def read_parameter(self, parameter: JsonObject) -> Field:
        return self._read_field(
            parameter["name"], parameter | parameter["schema"], parameter.get("required", False), 0
        )

    def read_object_schemas(self, schema: JsonObject, depth: int = 0) -> list[ObjectSchema]:
        objects = self._find_objects(schema) if depth < _MAX_DEPTH else []
        return [
            ObjectSchema(
                self._format_discriminator(object_schema),
                self._read_fields(object_schema, depth + 1),
            )
            for object_schema in objects
        ]

    def _read_field(self, name: str, schema: JsonObject, required: bool, depth: int) -> Field:
        description = _render_description(schema.get("description", ""))
        model_support = _render_description(
            "\n".join(field_support.describe_model_support(schema.get("x-needs")))
        )
        object_schemas = self.read_object_schemas(schema, depth)
        return Field(
            name, self._format_type(schema), required, description, model_support, object_schemas
        )

    def _read_fields(self, schema: JsonObject, depth: int) -> list[Field]:
        required = schema.get("required", ())
        fields = (
            self._read_field(name, member, name in required, depth)
            for name, member in schema.get("properties", {}).items()
        )
        return sorted(fields, key=lambda field: not field.required)

    def _resolve_reference(self, schema: JsonObject) -> JsonObject:
        return self._components[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def _flatten_union(self, schema: JsonObject) -> list[JsonObject]:
        """Return the variants of `schema`, flattening nested unions and omitting null (absent)."""
        schema = self._resolve_reference(schema)
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return [variant for member in members for variant in self._flatten_union(member)]
        return [] if schema.get("type") == "null" else [schema]

    def _find_objects(self, schema: JsonObject) -> list[JsonObject]:
        objects: list[JsonObject] = []
        for variant in self._flatten_union(schema):
            if "items" in variant:
                objects += self._find_objects(variant["items"])
            elif variant.get("properties", {}).keys() - {"type"} or self._format_discriminator(
                variant
            ):
                # Skips a union's fallback variant, which has only an unconstrained `type`.
                objects.append(variant)
        return objects

    def _format_discriminator(self, schema: JsonObject) -> str:
        kinds = self._flatten_union(schema.get("properties", {}).get("type", {}))
        return ", ".join(str(value) for kind in kinds for value in _get_literal_values(kind))

    def _format_type(self, schema: JsonObject) -> str:
        names: list[str] = []
        for variant in self._flatten_union(schema):
            if values := _get_literal_values(variant):
                names += map(json.dumps, values)
            else:
                kind = variant.get("type", "any")
                names += [kind] if isinstance(kind, str) else [k for k in kind if k != "null"]
        return " | ".join(dict.fromkeys(names))


@cache
def _render_description(text: str) -> Markup:
    return Markup(markup.render_markdown(text))


def build_error_rows() -> list[tuple[ApiError, Markup]]:
    return [(error, _render_description(advice)) for error, advice in list_errors()]


def _get_literal_values(schema: JsonObject) -> list[object]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))
