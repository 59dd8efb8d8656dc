"""Generates JSON Schemas from pydantic models. No docstring reaches a schema.

Request models become named components. All other schemas are inlined, so the class names in
`models` are not public.
"""

from collections.abc import Sequence
from types import UnionType
from typing import Any, cast

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from shannon_gateway.conversation import JsonObject


class _RequestSchemaGenerator(GenerateJsonSchema):
    """Describes a model by its `schema_description` in place of its docstring."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        json_schema = super().model_schema(schema)
        json_schema.pop("description", None)
        if description := schema["cls"].schema_description:
            json_schema["description"] = description
            json_schema["properties"]["type"].setdefault("description", description)
        return json_schema


class _ResponseSchemaGenerator(GenerateJsonSchema):
    """Omits titles and docstrings, and requires only what a model's config lists."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        json_schema = super().model_schema(schema)
        json_schema.pop("title", None)
        json_schema.pop("description", None)
        return json_schema

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def field_is_required(self, field: object, total: bool) -> bool:
        return False


def generate_request_schemas(
    models: Sequence[type[BaseModel]],
) -> tuple[list[JsonObject], JsonObject]:
    """Return a reference to each model's schema, and all component schemas by name."""
    references, definitions = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/components/schemas/{model}",
        schema_generator=_RequestSchemaGenerator,
    )
    return [references[model, "validation"] for model in models], definitions["$defs"]


def generate_inline_schema(annotation: type[BaseModel] | UnionType) -> JsonObject:
    """Return the schema of `annotation`, with no `$ref` in it."""
    adapter: TypeAdapter[object] = TypeAdapter(cast(Any, annotation))
    schema = adapter.json_schema(schema_generator=_ResponseSchemaGenerator)
    definitions = schema.pop("$defs", {})
    return _inline_references(schema, definitions)


def generate_open_schema(annotation: type[BaseModel] | UnionType) -> JsonObject:
    """Return an inline schema for model output that stays valid when new types are added.

    Every scalar may be null, and every union or array may have members of other types.
    """
    schema = generate_inline_schema(annotation)
    return _add_catch_all_member(schema) if "anyOf" in schema else _relax_schema(schema)


def _inline_references(schema: JsonObject, definitions: JsonObject) -> JsonObject:
    """Return `schema` with each `$ref` replaced by its entry in `definitions`.

    Also write `X | None` as a list of types, and drop keywords that constrain nothing.
    """
    match schema := dict(schema):
        case {"$ref": str(reference), **siblings}:
            target = definitions[reference.rpartition("/")[2]]
            return _inline_references(target | siblings, definitions)
        case {"anyOf": [member, {"type": "null"}], **siblings}:
            inlined = _inline_references(member | siblings, definitions)
            return inlined | {"type": [inlined["type"], "null"]}
        case {"anyOf": members}:
            schema["anyOf"] = [_inline_references(member, definitions) for member in members]
        case {"properties": properties}:
            schema["properties"] = {
                name: _inline_references(field, definitions) for name, field in properties.items()
            }
        case {"items": items} if items:
            schema["items"] = _inline_references(items, definitions)
        case _:
            schema.pop("items", None)
            schema.pop("additionalProperties", None)
    return schema


def _relax_schema(schema: JsonObject) -> JsonObject:
    match schema:
        case {"properties": properties}:
            relaxed = {name: _relax_schema(field) for name, field in properties.items()}
            return schema | {"properties": relaxed}
        case {"type": "array"}:
            return schema | {"items": _add_catch_all_member(schema.get("items", {}))}
        case {"type": str(scalar_type)}:
            keywords = {key: value for key, value in schema.items() if key not in ("const", "enum")}
            return keywords | {"type": [scalar_type, "null"]}
    return schema


def _add_catch_all_member(schema: JsonObject) -> JsonObject:
    """Return `schema` as an `anyOf` with a catch-all member, keeping each `type` discriminator."""
    members = []
    for member in filter(None, schema.get("anyOf", [schema])):
        relaxed = _relax_schema(member)
        if discriminator := member.get("properties", {}).get("type"):
            relaxed["properties"]["type"] = discriminator
        members.append(relaxed)
    return {"anyOf": [*members, {}]}
