"""Tests that docs/types.md covers every type that the SDKs can send, and matches the parsers."""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from typing import Annotated, Literal, Required, Union, get_args, get_origin

import anthropic.types as anthropic_types
import anthropic.types.beta as anthropic_beta
import openai.types.beta as openai_beta
import openai.types.chat as chat_types
import openai.types.responses as responses_types
import pytest
from typing_extensions import get_type_hints, is_typeddict

from shannon_gateway import dialects
from shannon_gateway.dialects.body import parse_body
from shannon_gateway.errors import ApiError
from tests.api.dialects import CHAT, MESSAGES, RESPONSES
from tests.fuzz.mutation import replace_node, walk_nodes
from tests.support import ROOT

USER = {"role": "user", "content": "Hi"}
URL = "https://example.com/a"
# Optional fields that a sample needs in order to have an effect.
EXTRA_FIELDS = {
    "additional_tools": {"tools": [RESPONSES.build_tool("g")]},
    "compaction": {"content": "A summary"},
    "configuration_update": {"reasoning": {"effort": "low"}},
    "file": {"file": {"file_data": "AAAA"}},
    "input_file": {"file_url": URL},
    "input_image": {"image_url": URL},
    "server_tool_use": {"name": "web_fetch"},
    "tool_addition": {"tool": {"type": "tool_definition", "definition": MESSAGES.build_tool("g")}},
    "tool_removal": {"tool": {"type": "tool_reference", "name": "f"}},
    "tool_result": {"content": "Sunny"},
    "tool_search": {"execution": "client"},
    "tool_search_call": {"call_id": "c"},
    "tool_search_output": {"call_id": "c"},
}


def find_typed_dicts(annotation):
    """Return the TypedDicts in `annotation`, recursing into unions and lists."""
    if is_typeddict(annotation):
        return [annotation]
    return [
        typed_dict for member in get_args(annotation) for typed_dict in find_typed_dicts(member)
    ]


def find_field_typed_dicts(annotation, *names):
    return [
        typed_dict
        for outer in find_typed_dicts(annotation)
        for name in names
        for typed_dict in find_typed_dicts(_get_field_hints(outer).get(name))
    ]


def _get_field_hints(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def _find_literals(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for member in get_args(annotation) for value in _find_literals(member)]


def build_sample(annotation):
    origin, members = get_origin(annotation), get_args(annotation)
    if is_typeddict(annotation):
        hints = _get_field_hints(annotation).items()
        return {name: build_sample(hint) for name, hint in hints if get_origin(hint) is Required}
    if origin is Literal:
        return members[0]
    if origin in (Required, Annotated, Union):
        return build_sample(members[0])
    if origin is dict or not members:
        return {str: "text", int: 1, float: 1.0, bool: True}.get(annotation, {})
    assert issubclass(origin, Iterable) or origin.__name__ == "SequenceNotStr"
    return [build_sample(members[0])]


def _build_samples(typed_dicts, key="type"):
    return {
        name: build_sample(typed_dict) | {key: name} | EXTRA_FIELDS.get(name, {})
        for typed_dict in reversed(typed_dicts)
        for name in _find_literals(_get_field_hints(typed_dict).get(key))
    }


def _wrap_block(block):
    is_user_block = block["type"] in ("container_upload", "tool_result")
    return {
        "history": [USER, {"role": "user" if is_user_block else "assistant", "content": [block]}]
    }


def _wrap_turn(item):
    return {"history": [USER, item]}


def _wrap_part(part):
    return _wrap_turn({"role": "user", "content": [part]})


def _wrap_tool(tool):
    return {"tools": ["f", tool]}


ITEMS = responses_types.ResponseInputItemParam | openai_beta.BetaResponseInputItemParam
BLOCKS = Union[anthropic_types.ContentBlockParam, anthropic_beta.BetaContentBlockParam]  # noqa: UP007
PART_CONTAINER_TYPES = (
    "message",
    "agent_message",
    "function_call_output",
    "custom_tool_call_output",
)


def _find_nested_typed_dicts(union, container_types, *names):
    outer = [
        typed_dict
        for typed_dict in find_typed_dicts(union)
        if set(_find_literals(_get_field_hints(typed_dict).get("type"))) & set(container_types)
    ]
    return [shape for container in outer for shape in find_field_typed_dicts(container, *names)]


CASES_BY_HEADING = {
    "Chat roles": (
        CHAT,
        _wrap_turn,
        _build_samples(find_typed_dicts(chat_types.ChatCompletionMessageParam), "role"),
    ),
    "Chat parts": (
        CHAT,
        _wrap_part,
        _build_samples(find_field_typed_dicts(chat_types.ChatCompletionMessageParam, "content")),
    ),
    "Chat tools": (
        CHAT,
        _wrap_tool,
        _build_samples(find_typed_dicts(chat_types.ChatCompletionToolUnionParam)),
    ),
    "Messages blocks": (
        MESSAGES,
        _wrap_block,
        _build_samples(
            find_typed_dicts(BLOCKS) + _find_nested_typed_dicts(BLOCKS, ["tool_result"], "content")
        ),
    ),
    "Messages tools": (
        MESSAGES,
        _wrap_tool,
        _build_samples(
            find_typed_dicts(anthropic_types.ToolUnionParam | anthropic_beta.BetaToolUnionParam)
        ),
    ),
    "Responses items": (RESPONSES, _wrap_turn, _build_samples(find_typed_dicts(ITEMS))),
    "Responses parts": (
        RESPONSES,
        _wrap_part,
        _build_samples(_find_nested_typed_dicts(ITEMS, PART_CONTAINER_TYPES, "content", "output")),
    ),
    "Responses tools": (
        RESPONSES,
        _wrap_tool,
        _build_samples(find_typed_dicts(responses_types.ToolParam | openai_beta.BetaToolParam)),
    ),
}


def read_documented_outcomes(heading):
    manual = (ROOT / "docs/types.md").read_text(encoding="utf-8")
    table = manual.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \| (Translated|Note|Omitted|Rejected)", table, re.MULTILINE)
    return {name: outcome for names, outcome in rows for name in re.findall("`(.+?)`", names)}


def parse_request_content(dialect, **fields):
    """Parse a request with `fields`, and return its tools, non-empty messages and effort."""
    name = next(name for name, paths in dialects.DIALECT_PATHS.items() if paths[0] == dialect.path)
    body = json.dumps(dialect.build_body("Hi", **({"tools": ["f"]} | fields))).encode()
    request, _ = dialects.load_dialect(name).parse_request(
        parse_body(body, dialects.load_dialect(name).request_model)
    )
    messages = [
        message
        for message in request.messages
        if message.parts or message.reasoning or message.tool_calls
    ]
    return request.tools, messages, request.effort


def classify_outcome(dialect, name, fields):
    try:
        content = parse_request_content(dialect, **fields)
    except ApiError as error:
        if error.code == "item_not_found":  # the reference was looked up
            return "Translated"
        is_type_named = error.status == 400 and f"'{name}'" in error.message
        return "Rejected" if is_type_named else error.message
    if content == parse_request_content(dialect):
        return "Omitted"
    return "Note" if content[1][-1].text.startswith(f"[{name}: ") else "Translated"


@pytest.mark.parametrize("heading", CASES_BY_HEADING)
def test_each_sdk_type_is_handled_as_documented(heading):
    dialect, wrap_sample, samples = CASES_BY_HEADING[heading]
    documented = read_documented_outcomes(heading)
    samples = (
        samples | {"assistant": USER | {"role": "assistant"}} if "role" in heading else samples
    )
    expected = {
        name: next(
            (outcome for pattern, outcome in documented.items() if fnmatch(name, pattern)), None
        )
        for name in samples
    }
    assert {
        name: classify_outcome(dialect, name, wrap_sample(sample))
        for name, sample in samples.items()
    } == expected
    assert [p for p in documented if not any(fnmatch(name, p) for name in samples)] == []


@pytest.mark.parametrize(
    "heading", [h for h in CASES_BY_HEADING if h not in ("Chat roles", "Messages blocks")]
)
def test_unknown_type_is_rejected_by_name(heading):
    dialect, wrap_sample, _ = CASES_BY_HEADING[heading]
    assert classify_outcome(dialect, "novelty", wrap_sample({"type": "novelty"})) == "Rejected"


@pytest.mark.parametrize("heading", CASES_BY_HEADING)
def test_invalid_value_at_any_path_returns_4xx(heading):
    dialect, wrap_sample, samples = CASES_BY_HEADING[heading]
    statuses = set()
    for sample in samples.values():
        for path, _ in walk_nodes(sample):
            for invalid_value in (None, "", 7, [], [[]], {}, {"type": "x"}):
                if path and path != ("type",):
                    try:
                        parse_request_content(
                            dialect, **wrap_sample(replace_node(sample, path, invalid_value))
                        )
                    except ApiError as error:
                        statuses.add(error.status)
    assert 422 in statuses
    assert statuses <= {400, 404, 422}
