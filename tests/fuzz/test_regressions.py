"""Regression tests for inputs found by fuzzing. Memory regressions are in large_bodies.py."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shannon_gateway.backends.errors import parse_error_response
from shannon_gateway.config import ConfigError, load_config
from shannon_gateway.dialects.body import parse_body
from shannon_gateway.dialects.responses.request import ResponsesRequest
from tests.api.dialects import CHAT, HOSTED, every_dialect, get_last_usage_record, parse_error
from tests.support import steps

JSON = {"content-type": "application/json"}
REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


@every_dialect
def test_lone_surrogates_in_a_tool_result_are_replaced(api_client, vllm, dialect):
    vllm.queue_script(steps.ToolCall("read"))
    response = dialect.send_request(api_client, tools=["read"])
    truncated = "\ude00 whole \N{GRINNING FACE} cut \ud83d"
    body = dialect.build_body(
        "", history=dialect.build_tool_turns(response, [truncated]), tools=["read"]
    )
    assert (
        api_client.http.post(dialect.path, content=json.dumps(body), headers=JSON).status_code
        == 200
    )
    expected = f"{REPLACEMENT} whole \N{GRINNING FACE} cut {REPLACEMENT}"
    assert vllm.last_request.body["messages"][-1]["content"] == expected


@settings(max_examples=300)
@given(st.lists(st.sampled_from([r"\ud83d", r"\uDBFF", r"\ude00", r"\uDC00", r"\\", "ud83d", "é"])))
def test_only_lone_surrogates_are_replaced_as_in_javascript(fragments):
    text = f'"{"".join(fragments)}"'
    expected = json.loads(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert parse_body(f'{{"input": {text}}}'.encode(), ResponsesRequest).input == expected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf_8_body_error_names_the_encoding(api_client, encoding):
    data = json.dumps(CHAT.build_body("café"), ensure_ascii=False).encode(encoding)
    status, _, message = parse_error(api_client.http.post(CHAT.path, content=data, headers=JSON))
    assert (status, message) == (400, "The body is not UTF-8. Send it in that encoding")


def test_duplicated_json_content_type_is_accepted(api_client):
    headers = {"content-type": "application/json, application/json"}
    assert (
        api_client.http.post(CHAT.path, json=CHAT.build_body("Hi"), headers=headers).status_code
        == 200
    )


def test_empty_conversation_is_rejected_before_the_backend(api_client, vllm):
    response = api_client.post_chat(model=HOSTED, messages=[{"role": "system", "content": ""}])
    assert parse_error(response) == (400, "invalid_request_error", "No user message provided")
    assert vllm.requests == []


def test_a_long_tool_name_is_not_repeated_in_each_result(make_gateway, vllm):
    api_client = make_gateway({"backends": {"small": {"tool_parser": "kimi_k2"}}}).create_client()
    call = {"id": "c", "function": {"name": "f" * 100_000}}
    results = [{"role": "tool", "tool_call_id": "c"}] * 100
    messages = [{"role": "assistant", "tool_calls": [call]}, *results]
    assert api_client.post_chat(model=HOSTED, messages=messages).status_code == 200
    ids = [
        turn["tool_call_id"]
        for turn in vllm.last_request.body["messages"]
        if turn["role"] == "tool"
    ]
    assert ids == [f"functions.{'f' * 128}:0"]


def test_only_the_prefix_of_a_backend_error_is_matched():
    quoted = "Invalid schema: " + "max_model_len=" * 1000 + " maximum context length"
    assert parse_error_response(400, quoted).status == 400


def test_boolean_token_count_fails_the_request_without_charge(api_client, vllm):
    usage = {"prompt_tokens": True, "completion_tokens": True}
    vllm.queue_script(steps.NoUsage, "Hi", steps.Chunk({"choices": [], "usage": usage}))
    assert api_client.post_chat().status_code == 500
    assert (get_last_usage_record(api_client)["cost"], api_client.get_balance()["reserved"]) == (
        0,
        0,
    )


@pytest.mark.parametrize("value", ["9" * 5000, "[" * 5000], ids=["digits", "nesting"])
def test_toml_over_python_parser_limits_raises_config_error(tmp_path, value):
    (path := tmp_path / "gateway.toml").write_text(f"format = {value}")
    with pytest.raises(ConfigError, match=r"gateway\.toml: "):
        load_config(path)
