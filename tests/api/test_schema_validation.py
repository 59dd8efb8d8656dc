"""Tests of the validation of JSON answers and strict tools' arguments."""

import json

import pytest

from shannon_gateway.generation import schema_validation
from tests.api.dialects import (
    CHAT,
    LITE,
    exhaust_waivers,
    get_last_usage_record,
    parse_error,
    streamed_and_not,
)
from tests.support.log_lines import wait_for_request_log
from tests.support.steps import ToolCall

UNIQUE = {"type": "array", "uniqueItems": True}
PARAMETERS = {"type": "object", "properties": {"ids": UNIQUE}}


def build_options(schema):
    json_schema = {"name": "answer", "schema": schema}
    return {"model": LITE, "response_format": {"type": "json_schema", "json_schema": json_schema}}


def build_tool(is_strict):
    function = {"name": "f", "parameters": PARAMETERS, "strict": is_strict}
    return {"type": "function", "function": function}


def test_invalid_answer_is_retried_and_only_retry_is_charged(api_client, vllm):
    vllm.queue_script("[1,1]")
    vllm.queue_script("[1,2]")
    response = CHAT.send_request(api_client, **build_options(UNIQUE))
    first, second = vllm.requests
    assert response.text == "[1,2]"
    assert "#/uniqueItems" in second.body["messages"][-1]["content"]
    record = get_last_usage_record(api_client)
    assert record["cost"] == response.cost == second.prompt_tokens + second.completion_tokens
    assert record["waived_cost"] == first.prompt_tokens + first.completion_tokens


def test_discarded_attempt_is_charged_past_waiver_limit(api_client, vllm):
    exhaust_waivers(api_client, vllm)
    vllm.queue_script("[1,1]")
    vllm.queue_script("[1,2]")
    response = CHAT.send_request(api_client, **build_options(UNIQUE))
    assert response.cost == sum(r.prompt_tokens + r.completion_tokens for r in vllm.requests[1:])


@pytest.mark.parametrize(
    ("schema", "answer", "expected"),
    [
        (UNIQUE, "[1,1]", "#/uniqueItems"),
        ({"contains": {"const": 2}}, "[1]", "#/contains"),
        ({"items": {"pattern": "^(?!a)"}}, '["b","a"]', "#/1 violates the rule #/items/pattern"),
        ({"format": "regex"}, '"("', "#/format"),
        (UNIQUE, "Sorry", "not valid JSON"),
    ],
)
def test_second_violation_is_waived_error_naming_rule(api_client, vllm, schema, answer, expected):
    vllm.respond = lambda body: [answer]
    response = CHAT.post(api_client, **build_options(schema))
    status, _, message = parse_error(response)
    assert (status, response.json()["error"]["code"]) == (502, "schema_violation")
    assert expected in message
    assert len(vllm.requests) == 2
    record = get_last_usage_record(api_client)
    assert record["cost"] == 0
    assert record["waived_cost"] == sum(
        r.prompt_tokens + r.completion_tokens for r in vllm.requests
    )


def test_streamed_answer_is_not_retried(api_client, vllm):
    vllm.queue_script("[1,1]")
    response = CHAT.post(api_client, stream=True, **build_options(UNIQUE))
    assert "#/uniqueItems" in response.text
    assert "[DONE]" not in response.text
    assert (len(vllm.requests), get_last_usage_record(api_client)["cost"]) == (1, 0)


@streamed_and_not
@pytest.mark.parametrize(("is_strict", "expected"), [(True, [1, 2]), (False, [1, 1])])
def test_only_strict_tool_call_is_validated(api_client, vllm, stream, is_strict, expected):
    vllm.queue_script(ToolCall("f", {"ids": [1, 1]}))
    vllm.queue_script(ToolCall("f", {"ids": [1, 2]}))
    response = CHAT.send_request(api_client, tools=[build_tool(is_strict)], stream=stream)
    assert response.calls == [("f", {"ids": expected})]


@pytest.mark.parametrize("options", [{"limit": 2}, {"stop": "3"}])
def test_truncated_answer_is_not_validated(api_client, vllm, options):
    vllm.queue_script("[1, 2, 3, 4, 5]")
    assert CHAT.send_request(api_client, **build_options(UNIQUE), **options).cost > 0
    assert len(vllm.requests) == 1


def test_external_reference_is_not_read(api_client, vllm, tmp_path):
    (path := tmp_path / "schema.json").write_text(json.dumps(UNIQUE))
    vllm.respond = lambda body: ["[1,1]"]
    for reference in path.as_uri(), f"{vllm.url}/schema.json":
        assert CHAT.send_request(api_client, **build_options({"$ref": reference})).text == "[1,1]"


def test_schema_with_exponential_validation_time_is_skipped_and_charged(api_client, vllm, caplog):
    definitions = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    references = {"$ref": "#/$defs/d0", "$defs": definitions | {"d60": {"minLength": 1}}}
    vllm.respond = lambda body: [json.dumps("a" * 60)]
    for schema in {"pattern": r"^(a|aa)+\1(?=b)"}, references:
        response = CHAT.post(api_client, **build_options(schema))
        assert response.json()["usage"]["balance_tokens"] > 0
    assert wait_for_request_log(caplog, response)["AbortedValidations"] == 1
    vllm.respond = lambda body: ["[1,1]"]
    assert CHAT.post(api_client, **build_options(UNIQUE)).status_code == 502


@pytest.mark.parametrize(("description_bytes", "expected_count"), [(1, 1), (300_000, 0)])
def test_worker_is_reused_only_after_small_job(api_client, vllm, description_bytes, expected_count):
    schema_validation._close_idle_workers()
    vllm.queue_script("[1,2]")
    schema = UNIQUE | {"description": "x" * description_bytes}
    assert CHAT.send_request(api_client, **build_options(schema)).text == "[1,2]"
    assert len(schema_validation._idle_workers) == expected_count
