"""Tests of how tool schemas and response format schemas are converted for vLLM."""

import json
import random

import jsonschema
import pytest

from shannon_gateway.backends.tool_schema import inline_tool_schema_refs
from shannon_gateway.conversation import Tool
from tests.api.dialects import CHAT
from tests.support.steps import ToolCall

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NULL = {"type": "null"}
PLACE_REF = {"$ref": "#/$defs/Place"}
DEFS = {"$defs": {"Place": PLACE, "Either": {"anyOf": [PLACE_REF, NULL]}}}


def build_object(**properties):
    return {"type": "object", "properties": properties}


def build_tool(schema, name="f", **extra_fields):
    return {"type": "function", "function": {"name": name, "parameters": schema, **extra_fields}}


def inline_refs(schema):
    return inline_tool_schema_refs([Tool("f", parameters=schema)])[0].parameters


def build_response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        (build_object(a=PLACE_REF | {"title": "A"}) | DEFS, build_object(a=PLACE | {"title": "A"})),
        (
            build_object(a={"$ref": "#/$defs/Either"}) | DEFS,
            build_object(a={"anyOf": [PLACE, NULL]}),
        ),
        (build_object(a={"allOf": [PLACE_REF]}) | DEFS, build_object(a=PLACE)),
        (build_object(a=PLACE, b={"$ref": "#/properties/a"}), build_object(a=PLACE, b=PLACE)),
        (PLACE_REF | DEFS, PLACE),
        (build_object(a={"$ref": "#"}), build_object(a={"type": "object", "$ref": "#"})),
        (build_object(a={"$ref": "#/nowhere"}),) * 2,
        (build_object(default={"default": PLACE_REF}),) * 2,
    ],
    ids=["plain", "union", "allOf", "property", "root", "recursive", "broken", "data"],
)
def test_schema_references_are_inlined(api_client, vllm, original, expected):
    CHAT.send_request(api_client, tools=[build_tool(original)])
    assert vllm.last_request.body["tools"][0]["function"]["parameters"] == expected


@pytest.mark.parametrize("union", ["anyOf", "oneOf", "allOf"])
def test_root_union_exposes_property_types_at_top_level(api_client, vllm, union):
    count = build_object(n={"type": "integer"}, either={"type": "string"}, anything={})
    tree = build_object(to=PLACE_REF, either={"type": "array"}, kid={"$ref": "#/$defs/Tree"})
    branches = [count, {"anyOf": [{"$ref": "#/$defs/Tree"}, {"$ref": "#"}]}]
    CHAT.send_request(
        api_client, tools=[build_tool({union: branches, "$defs": {"Place": PLACE, "Tree": tree}})]
    )
    sent = vllm.last_request.body["tools"][0]["function"]["parameters"]
    types = {name: schema["type"] for name, schema in sent["properties"].items()}
    assert types == {"n": "integer", "either": ["array", "string"], "to": "object", "kid": "object"}
    assert sent[union][0] == count


def test_exponential_reference_expansion_is_bounded():
    levels = {
        f"L{n}": build_object(**{key: {"$ref": f"#/$defs/L{n + 1}"} for key in "ab"})
        for n in range(99)
    }
    schema = {"$ref": "#/$defs/L0", "$defs": levels | {"L99": NULL}}
    assert len(json.dumps(inline_refs(schema))) < 8 * len(json.dumps(schema))


@pytest.mark.parametrize("seed", range(5))
def test_inlined_schema_accepts_same_values(seed):
    rng = random.Random(seed)

    def generate_schema(depth, allows_refs=True):
        kinds = [lambda: {"type": rng.choice(["string", "integer", "null"])}]
        kinds += [lambda: {"$ref": rng.choice(["#", "#/$defs/A", "#/$defs/B"])}] * 2 * allows_refs
        kinds += [
            lambda: build_object(a=generate_schema(depth - 1), b=generate_schema(depth - 1)),
            lambda: {"type": "array", "items": generate_schema(depth - 1)},
            lambda: {
                "anyOf": [
                    generate_schema(depth - 1, allows_refs),
                    generate_schema(depth - 1, allows_refs),
                ]
            },
        ] * (depth > 0)
        return rng.choice(kinds)()

    def generate_value(depth):
        nested = (
            [lambda: {"a": generate_value(depth - 1)}, lambda: [generate_value(depth - 1)]]
            * 2
            * (depth > 0)
        )
        return rng.choice([lambda: "x", lambda: 1, lambda: None, *nested])()

    validation_results = set()
    for _ in range(40):
        original = build_object(a=generate_schema(2)) | {
            "$defs": {"A": generate_schema(2, False), "B": generate_schema(2, False)}
        }
        before, after = map(jsonschema.Draft202012Validator, (original, inline_refs(original)))
        for instance in ({"a": generate_value(3)} for _ in range(15)):
            assert before.is_valid(instance) == after.is_valid(instance), (original, instance)
            validation_results.add(after.is_valid(instance))
    assert validation_results == {True, False}


def test_unsupported_pattern_moves_to_description(api_client, vllm):
    schema = build_object(a={"type": "string", "pattern": "(?<!x)y"}, b={"pattern": "^y$"})
    vllm.queue_script("{}")
    CHAT.send_request(
        api_client, tools=[build_tool(schema)], response_format={"type": "json_object"}
    )
    assert vllm.last_request.body["tools"][0]["function"]["parameters"] == build_object(
        a={"type": "string", "description": "Must match (?<!x)y"}, b={"pattern": "^y$"}
    )


def test_unsupported_keyword_is_in_prompt_but_not_in_grammar(api_client, vllm):
    tags, even = {"type": "array"}, {"type": "integer", "multipleOf": 2}
    response_format = build_response_format(
        build_object(uniqueItems=tags | {"uniqueItems": True}, even=even)
    )
    vllm.respond = lambda body: ['{"uniqueItems": [1], "even": 2}']
    for tools, enforced in ([], even), (["f"], {"type": "integer"}):
        CHAT.send_request(api_client, tools=tools, response_format=response_format)
        assert vllm.last_request.body["response_format"] == build_response_format(
            build_object(uniqueItems=tags, even=enforced)
        )
        assert '"uniqueItems":true' in vllm.last_request.body["messages"][0]["content"]


def test_tool_names_are_sanitized_for_mistral_and_restored(make_gateway, vllm):
    names = [f"{letter}{'_server' * 9}__read" for letter in "ab"] + ["files.read", "plain"]
    mistral = {"tool_parser": "mistral", "reasoning_parser": None}
    api_client = make_gateway({"backends": {"small": mistral}}).create_client()
    vllm.respond = lambda body: [ToolCall(tool["function"]["name"]) for tool in body["tools"]]
    forced = {"type": "function", "function": {"name": names[0]}}

    response = CHAT.send_request(api_client, tools=names, tool_choice=forced)

    sent_names = [tool["function"]["name"] for tool in vllm.last_request.body["tools"]]
    assert [name for name, _ in response.calls] == names
    assert all(len(name) <= 64 and "." not in name for name in sent_names)
    assert vllm.last_request.body["tool_choice"]["function"]["name"] == sent_names[0]
