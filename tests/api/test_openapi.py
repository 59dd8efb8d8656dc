"""Tests that `/openapi.json` and the manual describe exactly the fields that the API has."""

import inspect
import json
import math
import re
import time

import jsonschema
import orjson
import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from openapi_spec_validator import validate as validate_openapi
from typing_extensions import get_type_hints

from shannon_gateway import dialects, errors, events
from shannon_gateway.config.models import AcceptedFeature, AppliedParameter
from shannon_gateway.conversation import ToolCall as ToolCallEvent
from shannon_gateway.dialects.fields import RequestModel
from shannon_gateway.ledger import Ledger, ReservationRequest
from shannon_gateway.ledger.reconciler import GRACE_PERIOD_SECONDS
from shannon_gateway.ledger.reservation_codec import LEASE_SECONDS
from shannon_gateway.openapi import build_openapi_document
from shannon_gateway.openapi.models.common import SchemaModel
from shannon_gateway.openapi.schemas import generate_request_schemas
from tests.api.dialects import CHAT, HOSTED, MESSAGES, RESPONSES, every_dialect, parse_sse_events
from tests.support import ROOT
from tests.support.steps import ErrorFrame, Finish, Reasoning, ToolCall

DOCUMENT = build_openapi_document("/")
# Each type of tool that Responses has, with the name and the arguments of a call to it.
RESPONSES_TOOLS = [
    ({"type": "namespace", "name": "a", "tools": [{"type": "function", "name": "b"}]}, "a__b", {}),
    ({"type": "namespace", "name": "c", "tools": [{"type": "custom", "name": "d"}]}, "c__d", {}),
    ({"type": "shell"}, "shell", {"commands": ["ls"], "timeout_ms": 1}),
    (
        {"type": "local_shell"},
        "local_shell",
        {"command": ["ls"], "working_directory": "/", "timeout_ms": 1},
    ),
    ({"type": "apply_patch"}, "apply_patch", {"type": "update_file", "path": "a", "diff": "@@"}),
    ({"type": "tool_search", "execution": "client"}, "tool_search", {"query": "a"}),
]


def iter_schema_fields(node):
    if isinstance(node, dict):
        yield from node.get("properties", {}).items()
    if isinstance(node, dict | list):
        for member in node.values() if isinstance(node, dict) else node:
            yield from iter_schema_fields(member)


def get_response_schema(path, method="get"):
    success = DOCUMENT["paths"][path][method]["responses"]["200"]
    return success["content"]["application/json"]["schema"]


def find_undocumented_fields(value, schema):
    """Return the fields of `value` that `schema` omits. A schema without properties allows any."""
    if isinstance(value, list):
        items = schema.get("items", {})
        alternatives = [
            alternative for alternative in items.get("anyOf", [items]) if alternative
        ] or [{}]
        return [
            name
            for element in value
            for name in min(
                (
                    find_undocumented_fields(element, alternative_schema)
                    for alternative_schema in alternatives
                ),
                key=len,
            )
        ]
    if not (isinstance(value, dict) and (properties := schema.get("properties"))):
        return []
    return [
        name
        for key, member in value.items()
        for name in (
            find_undocumented_fields(member, properties[key]) if key in properties else [key]
        )
    ]


def get_event_schema(path):
    success = DOCUMENT["paths"][path]["post"]["responses"]["200"]
    return success["content"]["text/event-stream"]["x-event"]


def close_schema(schema):
    """Return `schema` without its catch-all union members, and with unlisted fields forbidden."""
    closed = dict(schema)
    if properties := schema.get("properties"):
        closed["properties"] = {name: close_schema(field) for name, field in properties.items()}
        closed["additionalProperties"] = False
    if "items" in schema:
        closed["items"] = close_schema(schema["items"])
    if "anyOf" in schema:
        closed["anyOf"] = [close_schema(member) for member in schema["anyOf"] if member] or [{}]
    return closed


def assert_matches_schema(value, schema):
    jsonschema.Draft202012Validator(close_schema(schema)).validate(value)


def list_value_paths(value, prefix=""):
    if isinstance(value, dict):
        for name, member in value.items():
            yield f"{prefix}.{name}"
            yield from list_value_paths(member, f"{prefix}.{name}")
    elif isinstance(value, list):
        for member in value:
            yield from list_value_paths(member, prefix)


def list_schema_paths(schema, prefix=""):
    for name, field in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from list_schema_paths(field, f"{prefix}.{name}")
    for member in [schema["items"]] if "items" in schema else schema.get("anyOf", ()):
        yield from list_schema_paths(member, prefix)


def make_renderer_and_events(dialect_name, last_event):
    """Return a renderer, and one event of every kind, ending with `last_event`."""
    dialect = dialects.load_dialect(dialect_name)
    tools = [tool for tool, _, _ in RESPONSES_TOOLS] if dialect_name == "responses" else []
    body = dialect.request_model.model_validate({"messages": [], "input": "", "tools": tools})
    request, renderer = dialect.parse_request(body)
    source = events.Source(1, "Title", "https://example.com/", "Snippet")
    return renderer, [
        events.Start("model", 1, request),
        events.SearchResults("query", [source]),
        events.Reasoning("Reasoning"),
        events.Text("[1]"),
        events.Citations([events.Citation(source, 0, 3)]),
        events.KeepAlive(),
        *(ToolCallEvent("call", name, json.dumps(value)) for _, name, value in RESPONSES_TOOLS),
        last_event,
    ]


def test_document_is_valid_openapi():
    validate_openapi(DOCUMENT)


def test_every_field_has_description():
    assert {
        name for name, field in iter_schema_fields(DOCUMENT) if not field.get("description")
    } == set()


def test_branded_document_contains_no_python_module_name(make_gateway):
    response = make_gateway({"brand": {"name": "Acme"}}).http.get("/openapi.json")
    assert "shannon" not in response.text.lower()
    names = response.json()["components"]["schemas"]
    assert "ChatRequest" in names
    assert [name for name in names if not name.isalnum()] == []


def test_document_contains_no_docstring():
    def list_subclasses(model):
        for subclass in model.__subclasses__():
            yield subclass
            yield from list_subclasses(subclass)

    models = [*list_subclasses(RequestModel), *list_subclasses(SchemaModel)]
    docstrings = {json.dumps(inspect.cleandoc(model.__doc__)) for model in models if model.__doc__}
    assert docstrings
    serialized = json.dumps(DOCUMENT)
    assert [docstring for docstring in docstrings if docstring in serialized] == []

    class Documented(RequestModel):
        """A docstring."""

    assert "description" not in generate_request_schemas([Documented])[1]["Documented"]


def test_profile_dependent_fields_have_x_needs():
    markers = {field["x-needs"] for _, field in iter_schema_fields(DOCUMENT) if "x-needs" in field}
    assert markers == {
        *AppliedParameter.__args__,
        *AcceptedFeature.__args__,
        "max_tokens",
        "shows_usage_details",
    }


@pytest.mark.parametrize(
    ("body", "parameters"),
    [
        ("ChatRequest", CompletionCreateParamsBase),
        ("MessagesRequest", MessageCreateParamsBase),
        ("ResponsesRequest", ResponseCreateParamsBase),
    ],
)
def test_docs_list_every_ignored_sdk_field(body, parameters):
    manual = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    section = manual.split("## Fields that have no effect\n")[1].split("\n## ")[0]
    rows = re.findall(rf"^\|(.*)\| (?:{body.removesuffix('Request')}|Everywhere)", section, re.M)
    documented = set(re.findall(r"`(\w+)`", "".join(rows)))
    supported = DOCUMENT["components"]["schemas"][body]["properties"].keys()
    assert get_type_hints(parameters).keys() - supported - documented == set()
    assert documented & supported <= {"metadata"}


@every_dialect
def test_response_matches_schema(api_client, vllm, dialect):
    vllm.queue_script(Reasoning("Hm."), "One moment.", ToolCall("f"))
    response, schema = (
        dialect.send_request(api_client, tools=["f"]).raw,
        get_response_schema(dialect.path, "post"),
    )
    jsonschema.validate(response, schema)
    assert find_undocumented_fields(response, schema) == []
    assert_matches_schema(response, schema)


@every_dialect
@pytest.mark.parametrize(
    "last_step",
    [ToolCall("f"), Finish("length"), ErrorFrame()],
    ids=["completed", "truncated", "failed"],
)
def test_every_stream_event_matches_schema(api_client, vllm, dialect, last_step):
    vllm.queue_script(Reasoning("Hm."), "One moment.", last_step)
    response = dialect.post(api_client, tools=["f"], stream=True)
    stream_events = [data for _, data in parse_sse_events(response) if data != "[DONE]"]
    assert len(stream_events) > 2
    for event in stream_events:
        assert_matches_schema(event, get_event_schema(dialect.path))


@pytest.mark.parametrize("dialect_name", dialects.DIALECT_PATHS)
def test_renderer_writes_exactly_the_documented_response_fields(dialect_name):
    schema = get_response_schema(dialects.DIALECT_PATHS[dialect_name][0], "post")
    finish = events.Finish("tool_calls", None, events.Usage(), True, 0)
    renderer, all_events = make_renderer_and_events(dialect_name, finish)
    response = orjson.loads(orjson.dumps(renderer.render_response(all_events)))
    assert_matches_schema(response, schema)
    assert set(list_schema_paths(schema)) - set(list_value_paths(response)) == set()


@pytest.mark.parametrize("dialect_name", dialects.DIALECT_PATHS)
def test_renderer_writes_exactly_the_documented_events(dialect_name):
    stream_events = []
    for last_event in (
        events.Finish("tool_calls", None, events.Usage(), True, 0),
        events.Finish("length", None, events.Usage(), True, 0),
        events.Failure(errors.make_prompt_too_long_error(2, 1)),
    ):
        renderer, all_events = make_renderer_and_events(dialect_name, last_event)
        lines = renderer.render_frames(all_events).splitlines()
        stream_events += [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    schema = close_schema(get_event_schema(dialects.DIALECT_PATHS[dialect_name][0]))
    matched_indexes = set()
    for member in schema["anyOf"]:
        validator = jsonschema.Draft202012Validator(member)
        indexes = {index for index, event in enumerate(stream_events) if validator.is_valid(event)}
        assert indexes, member["properties"]
        matched_indexes |= indexes
    assert [
        event for index, event in enumerate(stream_events) if index not in matched_indexes
    ] == []
    written_paths = set(list_value_paths(stream_events))
    assert set(list_schema_paths(schema)) - written_paths == set()


@every_dialect
def test_token_count_and_error_match_schemas(api_client, dialect):
    count = dialect.count_tokens(api_client).raise_for_status().json()
    count.pop("object", None)  # only Responses has it, and the shared schema omits it
    assert_matches_schema(count, get_response_schema(dialect.counting_path, "post"))
    error = dialect.post(api_client, model="unknown").json()
    responses = DOCUMENT["paths"][dialect.path]["post"]["responses"]
    schema = responses["default"]["content"]["application/json"]["schema"]
    assert_matches_schema({"error": error["error"]}, schema)  # Messages adds a top-level `type`


def _create_expired_usage_record(gateway, api_client):
    ledger = Ledger(gateway.aws, gateway.table, gateway.config)
    reservation_request = ReservationRequest(request_id="killed", model=HOSTED, endpoint=CHAT.path)
    limits = {"start_deadline": math.inf, "upgrade_url": "", "is_client_disconnected": bool}
    api_key = ledger.parse_api_key(api_client.api_key)
    ledger.reserve(api_key, reservation_request, arrived_at=time.time(), **limits)
    for delay_seconds in (LEASE_SECONDS, LEASE_SECONDS + GRACE_PERIOD_SECONDS):
        now = time.time() + delay_seconds
        later_ledger = Ledger(gateway.aws, gateway.table, gateway.config, clock=lambda now=now: now)
        later_ledger.get_balance(later_ledger.authenticate(api_key))


def test_every_get_and_delete_response_matches_schema(gateway):
    api_client = gateway.create_client(credit=5)
    CHAT.send_request(api_client), MESSAGES.send_request(api_client)
    _create_expired_usage_record(gateway, api_client)
    response_id = RESPONSES.send_request(api_client).raw["id"]
    for path, methods in DOCUMENT["paths"].items():
        if "get" in methods:
            url = path.replace("{id}", HOSTED if "models" in path else response_id)
            response = api_client.http.get(url).raise_for_status().json()
            jsonschema.validate(response, get_response_schema(path))
            assert find_undocumented_fields(response, get_response_schema(path)) == [], path
            assert response.get("data") != [], path
            assert_matches_schema(response, get_response_schema(path))
    deleted = api_client.http.delete(f"/v1/responses/{response_id}").raise_for_status().json()
    assert_matches_schema(deleted, get_response_schema("/v1/responses/{id}", "delete"))
