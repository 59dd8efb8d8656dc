"""Tests of the fallback to a fake Bedrock when the backend is scaled to zero or overloaded."""

import base64
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from PIL import Image

from shannon_gateway.backends.bedrock import _TaggedReasoningParser
from tests.api.dialects import (
    CHAT,
    HOSTED,
    LITE,
    TIER_3,
    every_dialect,
    get_last_usage_record,
    parse_error,
)
from tests.support.bedrock import FakeBedrock, encode_frames
from tests.support.log_lines import wait_for_request_log
from tests.support.steps import HttpError

PIXEL_URL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+k"
    "cQAAAABJRU5ErkJggg=="
)
IMAGE_PARTS = [
    {"type": "text", "text": "?"},
    {"type": "image_url", "image_url": {"url": PIXEL_URL}},
]
STARTING_MESSAGE = "The model is starting, which usually takes 10 to 20 minutes. Please retry."


@pytest.fixture
def bedrock():
    return FakeBedrock()


@pytest.fixture
def fallback_client(make_gateway, bedrock, faults):
    faults.fail_sagemaker("no capacity")
    return make_gateway(bedrock=bedrock).create_client()


@every_dialect
def test_tier_falls_back_to_bedrock_while_backend_scales_up(
    fallback_client, bedrock, faults, dialect
):
    response = dialect.send_request(fallback_client, model=TIER_3, stream=True)
    assert (response.reasoning, response.text) == ("Easy one.", "Paris")
    assert response.cost == get_last_usage_record(fallback_client)["cost"] == 2 * (80 + 30)
    assert len(faults.list_operations("sagemaker-runtime")) == 1  # triggers the scale-up
    ((environ, body),) = bedrock.calls
    assert environ["PATH_INFO"] == "/openai/v1/chat/completions"
    assert "/us-east-1/bedrock/aws4_request" in environ["HTTP_AUTHORIZATION"]
    assert body.keys() <= CompletionCreateParamsStreaming.__annotations__.keys() - {"max_tokens"}
    assert (body["model"], body["reasoning_effort"]) == ("openai.gpt-oss-120b-1:0", "high")


def test_overloaded_backend_falls_back_and_log_names_backend(fallback_client, vllm, faults, caplog):
    faults.clear_faults()
    vllm.queue_script(HttpError(503, "The engine is currently busy"))
    response = CHAT.post(fallback_client, model=TIER_3)
    assert CHAT.parse_response(response.json()).text == "Paris"
    assert wait_for_request_log(caplog, response)["backend"] == "bedrock"
    assert (
        wait_for_request_log(caplog, CHAT.post(fallback_client, model=TIER_3))["backend"] == "small"
    )


def test_unrequested_reasoning_is_not_returned_counted_or_billed(fallback_client, bedrock):
    response = CHAT.send_request(fallback_client, model=LITE, limit=2)
    assert (response.reasoning, response.text, response.finish_reason) == ("", "Paris", "stop")
    assert response.completion_tokens == 2
    assert bedrock.calls[0][1]["max_completion_tokens"] > 1000


def test_response_truncated_by_small_limit_is_billed_by_reported_usage(fallback_client, bedrock):
    bedrock.fragments = ["<reasoning>Easy</reasoning>", *[" word"] * 20]
    complete = CHAT.send_request(fallback_client, "x" * 4000, model=LITE)
    truncated = CHAT.send_request(fallback_client, "x" * 4000, model=LITE, limit=2)
    assert (truncated.finish_reason, truncated.completion_tokens) == ("length", 2)
    assert truncated.prompt_tokens == complete.prompt_tokens == 80
    assert truncated.cost < complete.cost


def test_request_ineligible_for_bedrock_returns_503(make_gateway, bedrock, faults):
    faults.fail_sagemaker("no capacity")
    overrides = {"models": {TIER_3: {"fallbacks": ["bedrock"]}}}
    fallback_client = make_gateway(overrides, bedrock=bedrock).create_client()
    for response in (
        CHAT.post(fallback_client, model=HOSTED),
        CHAT.post(fallback_client, IMAGE_PARTS, model=TIER_3),
        CHAT.count_tokens(fallback_client, model=TIER_3),
    ):
        assert parse_error(response) == (503, "api_error", STARTING_MESSAGE)
    assert not bedrock.calls


@pytest.mark.parametrize(
    "error",
    [
        (400, "prompt tokens (130000) exceed model maximum (128000)"),
        (400, "Unsupported schema"),
        (403, "arn:aws:iam::123456789012:role/api is not authorized"),
        (429, "Too many requests"),
    ],
)
def test_bedrock_rejection_returns_primary_503(fallback_client, bedrock, caplog, error):
    bedrock.error = error
    response = CHAT.post(fallback_client, model=TIER_3)
    assert (parse_error(response)[2], get_last_usage_record(fallback_client)["cost"]) == (
        STARTING_MESSAGE,
        0,
    )
    log_entry = wait_for_request_log(caplog, response)
    assert (log_entry["FailedFallbacks"], log_entry.get("Shed")) == (1, None)


def make_schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def test_primary_overloaded_twice_is_not_a_failed_fallback(make_gateway, bedrock, vllm, caplog):
    vllm.respond = lambda body: [HttpError(503)]
    api_client = make_gateway({}, bedrock=bedrock).create_client()
    response_format = make_schema_format({"type": "integer"})  # "Paris" causes a second call
    response = CHAT.post(api_client, model=LITE, response_format=response_format)
    log_entry = wait_for_request_log(caplog, response)
    assert (len(bedrock.calls), len(log_entry["backend_errors"])) == (2, 2)
    assert (log_entry.get("FailedFallbacks"), log_entry["Shed"]) == (None, 1)


def test_every_tier_answers_each_kind_of_request_while_scaled_to_zero(fallback_client, bedrock):
    bedrock.fragments = ['{"city": "Paris"}']
    schema = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 9}}}
    json_options = {"response_format": make_schema_format(schema)}
    pdf_url = "data:application/pdf;base64," + base64.b64encode(make_scanned_pdf()).decode()
    file_part = {"type": "file", "file": {"filename": "scan.pdf", "file_data": pdf_url}}
    strict_tool = {
        "type": "function",
        "function": {"name": "f", "parameters": schema, "strict": True},
    }
    requests = [
        ("tools", "Hi", {}),
        ("tools", "Hi", {"tools": [strict_tool]}),
        ("structured_output", "Hi", json_options),
        ("structured_output", "Hi", {"response_format": {"type": "json_object"}}),
        ("images", IMAGE_PARTS, json_options),
        ("files", [IMAGE_PARTS[0], file_part], {}),
    ]
    models = fallback_client.http.get("/v1/models").json()["data"]
    tiers = [model for model in models if model["owned_by"] != "open-weights"]
    for tier in tiers:
        for feature, content, options in requests:
            if tier["features"][feature]:
                bedrock.calls.clear()
                response = CHAT.send_request(
                    fallback_client, content, model=tier["id"], limit=65_536, **options
                )
                assert response.text == '{"city": "Paris"}'
                ((_, body),) = bedrock.calls
                assert body["model"].startswith("openai." if content == "Hi" else "mistral.")
    assert len(tiers) == 9


def test_image_after_a_tool_result_is_answered_while_scaled_to_zero(fallback_client):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Take a screenshot."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
        {"role": "user", "content": IMAGE_PARTS},
    ]
    response = CHAT.send_request(fallback_client, model=TIER_3, history=history, tools=["f"])
    assert response.text == "Paris"


def test_json_object_in_a_code_fence_is_retried_and_then_waived(fallback_client, bedrock):
    bedrock.fragments = ['```json\n{"city": "Paris"}\n```']
    response = CHAT.post(fallback_client, model=LITE, response_format={"type": "json_object"})
    assert (response.status_code, response.json()["error"]["code"]) == (502, "schema_violation")
    assert "not a JSON object" in bedrock.calls[1][1]["messages"][-1]["content"]
    assert get_last_usage_record(fallback_client)["cost"] == 0


def make_scanned_pdf():
    output = io.BytesIO()
    Image.new("RGB", (64, 64), "red").save(output, "PDF")
    return output.getvalue()


def test_schema_is_converted_to_bedrock_subset_or_left_to_prompt(fallback_client, bedrock):
    def send_schema(schema):
        CHAT.send_request(fallback_client, model=LITE, response_format=make_schema_format(schema))
        return bedrock.calls[-1][1]

    def make_object(value_schema):
        return {"type": "object", "properties": {"minimum": value_schema}}

    bedrock.fragments = ["{}"]
    reference = {"$ref": "#/$defs/item"}
    body = send_schema(
        make_object(reference) | {"$defs": {"item": {"type": "integer", "minimum": 1}}}
    )
    assert body["response_format"]["json_schema"]["schema"] == make_object(reference) | {
        "$defs": {"item": {"type": "integer"}},
        "additionalProperties": False,
    }
    for schema in (
        make_object({"$ref": "#"}),
        make_object(reference) | {"$defs": {"item": make_object(reference)}},
        make_object({"type": "object", "additionalProperties": {"type": "string"}}),
    ):
        body = send_schema(schema)
        assert "response_format" not in body
        assert '"minimum"' in body["messages"][0]["content"]


def test_logit_bias_is_sent_only_to_same_weights(make_gateway, bedrock, vllm):
    overrides = {
        "backends": {"spare": {"weights": "s3://copy/Qwen3.5-4B/", "context_window": 131_072}},
        "profiles": {"3": {"applies": ["logit_bias"]}},
        "models": {TIER_3: {"fallbacks": ["spare", "bedrock"]}},
    }
    api_client = make_gateway(overrides, bedrock=bedrock).create_client()
    vllm.queue_script(HttpError(503))
    vllm.queue_script(HttpError(503))
    assert CHAT.send_request(api_client, model=TIER_3, logit_bias={"42": 5}).text == "Paris"
    assert [request.body["logit_bias"] for request in vllm.requests] == [{"42": 5}] * 2
    assert ["logit_bias" in body for _, body in bedrock.calls] == [False]


def test_model_list_shows_only_what_backend_supports(make_gateway, vllm):
    backend = {"weights": f"Qwen/{HOSTED}", "context_window": 8192, "max_output_tokens": 500}
    overrides = {
        "backends": {"plain": backend | {"accepts": []}},
        "models": {HOSTED: {"backend": "plain"}},
    }
    api_client = make_gateway(overrides).create_client()
    entry = api_client.http.get(f"/v1/models/{HOSTED}").json()
    assert (entry["max_tokens"], any(entry["features"].values())) == (500, False)
    CHAT.send_request(api_client)
    assert vllm.requests[-1].body["max_tokens"] == 500


def test_sandbox_does_not_call_bedrock(api_client, faults):
    faults.fail_sagemaker("no capacity")
    assert parse_error(CHAT.post(api_client, model=TIER_3))[2] == STARTING_MESSAGE
    assert {call.service for call in faults.calls} == {"dynamodb", "sagemaker-runtime"}


_TAG_FRAGMENTS = st.lists(st.sampled_from(["<", "</", "reason", "ing", ">", " "]), max_size=8)
TEXTS = _TAG_FRAGMENTS.map("".join).filter(lambda text: "reasoning>" not in text)  # partial tags


@settings(max_examples=200)
@given(st.lists(TEXTS, max_size=3), TEXTS, st.integers(1, 15))
def test_reasoning_tags_are_parsed_across_any_chunk_boundary(reasoning_texts, text, size):
    content = "".join(f"<reasoning>{reasoning}</reasoning>" for reasoning in reasoning_texts) + text
    fragments = [content[offset : offset + size] for offset in range(0, len(content), size)]
    parser = _TaggedReasoningParser(hides_reasoning=False)
    chunks = [
        chunk for batch in parser.parse_stream(iter(encode_frames(fragments))) for chunk in batch
    ]
    assert "".join(chunk.reasoning for chunk in chunks) == "".join(reasoning_texts)
    assert "".join(chunk.text for chunk in chunks) == text
