"""Tests of backend rejections, failures, scale to zero, context overflow and token counting."""

import pytest

from tests.api.dialects import (
    CHAT,
    CODER,
    HOSTED,
    LITE,
    TIER_2,
    TIER_3,
    every_dialect,
    get_last_usage_record,
    make_words,
    parse_error,
    parse_sse_events,
    streamed_and_not,
)
from tests.support.steps import (
    Chunk,
    Delta,
    Disconnect,
    Elapse,
    End,
    ErrorFrame,
    Finish,
    Gate,
    HttpError,
    Raw,
    ToolCall,
)

BACKEND_FAILED_MESSAGE = "The model backend failed to answer. Please retry."


@pytest.fixture
def unbilled_client(api_client):
    before = api_client.get_balance()
    yield api_client
    assert api_client.get_balance() == before


@pytest.mark.parametrize(
    ("model", "status", "error_type"),
    [
        *((model, 500, "server_error") for model in (LITE, TIER_2, CODER)),
        *((model, 502, "api_error") for model in (TIER_3, HOSTED)),
    ],
)
@streamed_and_not
def test_failure_before_first_token_returns_http_error_status(
    unbilled_client, vllm, model, status, error_type, stream
):
    vllm.queue_script(ErrorFrame() if stream else HttpError())
    assert parse_error(unbilled_client.post_chat(model=model, stream=stream)) == (
        status,
        error_type,
        BACKEND_FAILED_MESSAGE,
    )


@pytest.mark.parametrize("fault", ["no endpoint", "internal", "unavailable"])
def test_sagemaker_error_is_masked_and_not_retried(unbilled_client, faults, fault):
    faults.fail_sagemaker(fault)
    assert parse_error(CHAT.post(unbilled_client)) == (502, "api_error", BACKEND_FAILED_MESSAGE)
    assert len(faults.list_operations("sagemaker-runtime")) == 1


@every_dialect
@pytest.mark.parametrize(
    "last_step",
    [
        Disconnect(),
        End(),
        ErrorFrame(),
        Finish("abort"),
        Raw(b"data: [DONE]\n\n"),
        Raw(b"data: {broken\n\n"),
        Chunk({"choices": [{"delta": {"content": 5}}]}),
        Chunk({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": -9}}),
    ],
    ids=lambda step: type(step).__name__,
)
def test_broken_stream_ends_with_error(unbilled_client, vllm, dialect, last_step):
    vllm.respond = lambda body: ["So far", last_step]
    assert dialect.send_request(unbilled_client, stream=True).finish_reason == "error"
    assert dialect.post(unbilled_client).status_code == 502


@pytest.mark.usefixtures("virtual_clock")
@pytest.mark.parametrize("noise", [b": busy\n", b"x"])
def test_non_chunk_bytes_suppress_neither_pings_nor_deadline(make_gateway, vllm, noise):
    api_client = make_gateway(
        {"limits": {"streamed_seconds": 2, "ping_seconds": 0.2}}
    ).create_client()
    vllm.queue_script("So far", *[Raw(noise), Elapse(0.1)] * 40, Gate())
    assert ": ping" in CHAT.post(api_client, stream=True).text
    assert get_last_usage_record(api_client)["status"] == "timed_out"


@pytest.mark.parametrize("fault", ["stream error", "bad crc", "end inside frame", "cut"])
def test_transport_failure_ends_with_error_event(unbilled_client, faults, fault):
    faults.fail_sagemaker(fault, after_events=2)
    *_, (_, token), (_, end) = parse_sse_events(CHAT.post(unbilled_client, stream=True))
    assert token["choices"][0]["delta"] == {"content": "Hello"}
    assert (end["error"]["code"], end["error"]["message"]) == (
        "server_error",
        BACKEND_FAILED_MESSAGE,
    )


@pytest.mark.parametrize("step", [HttpError, ErrorFrame])
@streamed_and_not
def test_backend_client_error_returns_400_with_cause(unbilled_client, vllm, step, stream):
    message = 'Invalid JSON schema\n  File "/usr/lib/vllm/x.py", line 3'
    vllm.queue_script(HttpError(400, message) if step is HttpError else ErrorFrame(message, 400))
    expected = (400, "invalid_request_error", "The model refused the request: Invalid JSON schema")
    assert parse_error(CHAT.post(unbilled_client, stream=stream)) == expected


def test_model_scaled_to_zero_returns_unbilled_503(unbilled_client, faults):
    faults.fail_sagemaker("no capacity")
    response = unbilled_client.post_chat(stream=True)
    assert parse_error(response)[:2] == (503, "api_error")
    assert "starting" in response.text
    assert response.headers["retry-after"] == "60"


def test_fallbacks_are_tried_only_before_first_token(make_gateway, vllm, faults):
    fallback_backend = {"weights": "Qwen/Qwen3.5-4B", "context_window": 131_072}
    overrides = {
        "backends": {"spare": fallback_backend},
        "models": {HOSTED: {"fallbacks": ["spare"]}},
    }
    api_client = make_gateway(overrides).create_client()
    before = api_client.get_balance()["balance"]
    costs = []
    for fault, event_count in ("no capacity", 0), ("internal", 0), ("cut", 0), ("cut", 1):
        faults.fail_sagemaker(fault, endpoint="small", after_events=event_count, times=1)
        response = CHAT.send_request(api_client, stream=True)
        assert response.text == "Hello from the model."
        costs.append(response.cost)
    faults.calls.clear()
    faults.fail_sagemaker("cut", endpoint="small", after_events=2)
    assert CHAT.send_request(api_client, stream=True).finish_reason == "error"
    assert [call.endpoint for call in faults.calls if call.endpoint] == ["small"]
    assert api_client.get_balance()["balance"] == before - sum(costs)
    assert len(api_client.http.get("/v1/usage").json()["data"]) == 5


@every_dialect
@pytest.mark.parametrize(
    ("length", "supports_tokenize", "expected_counts"),
    [
        (600, True, "603 tokens > 512"),
        (20_000, True, "20003 tokens > 512"),
        (509, True, "512 tokens > 511"),
        (600, False, "513 tokens > 512"),
        (20_000, False, "513 tokens > 512"),
    ],
)
def test_context_overflow_returns_prompt_too_long(
    unbilled_client, vllm, dialect, length, supports_tokenize, expected_counts
):
    vllm.context_window, vllm.supports_tokenize = 512, supports_tokenize
    response = dialect.post(unbilled_client, make_words(length), stream=True)
    assert parse_error(response)[::2] == (400, f"prompt is too long: {expected_counts} maximum")
    assert response.json()["error"]["code"] == "context_length_exceeded"


@every_dialect
@pytest.mark.parametrize("supports_tokenize", [True, False])
def test_output_limit_is_clamped_when_prompt_fits_context(
    api_client, vllm, dialect, supports_tokenize
):
    vllm.context_window, vllm.supports_tokenize = 32_768, supports_tokenize
    response = dialect.send_request(api_client, make_words(17_000), limit=32_000, stream=True)
    assert response.text == "Hello from the model."
    assert vllm.last_request.body["max_tokens"] == 32_768 - response.prompt_tokens
    assert get_last_usage_record(api_client)["cost"] == response.cost


@every_dialect
@pytest.mark.parametrize("supports_tokenize", [True, False])
@pytest.mark.parametrize("model", [HOSTED, TIER_3])
def test_token_count_is_unbilled_and_equals_prompt_tokens(
    api_client, vllm, dialect, supports_tokenize, model
):
    vllm.supports_tokenize = supports_tokenize
    before = api_client.get_balance()
    token_count = dialect.count_tokens(api_client, make_words(40), model=model, tools=["f"]).json()[
        "input_tokens"
    ]
    assert api_client.get_balance() == before
    assert (
        token_count
        == dialect.send_request(api_client, make_words(40), model=model, tools=["f"]).prompt_tokens
    )


@pytest.mark.parametrize(
    "message",
    [
        "the request exceeds the available context size (512 tokens), try increasing it",
        "The input (603 tokens) is longer than the model's context length (512 tokens).",
        "This model's maximum context length is 512 tokens. However, you requested 700 tokens.",
    ],
)
def test_context_overflow_from_other_servers_returns_prompt_too_long(
    unbilled_client, vllm, message
):
    vllm.queue_script(HttpError(400, message))
    vllm.supports_tokenize = False
    assert (
        parse_error(CHAT.post(unbilled_client, make_words(600)))[2]
        == "prompt is too long: 603 tokens > 512 maximum"
    )


def test_token_count_above_context_window_is_exact_or_error(api_client, vllm):
    vllm.context_window = 512
    assert CHAT.count_tokens(api_client, make_words(600)).json() == {"input_tokens": 603}
    vllm.supports_tokenize = False
    assert (
        CHAT.count_tokens(api_client, make_words(600)).json()["error"]["code"]
        == "context_length_exceeded"
    )


def test_dropped_pooled_connection_is_retried_and_charged_once(api_client, vllm, faults):
    first = CHAT.send_request(api_client)
    faults.fail_sagemaker("down", times=1)
    second = CHAT.send_request(api_client)
    assert (second.text, len(vllm.requests)) == ("Hello from the model.", 2)
    assert api_client.get_balance()["balance"] == 20_000_000 - first.cost - second.cost


def test_failed_new_connection_is_not_retried(make_gateway, faults):
    api_client = make_gateway().create_client()
    faults.fail_sagemaker("down")
    assert parse_error(CHAT.post(api_client)) == (502, "api_error", BACKEND_FAILED_MESSAGE)
    assert len(faults.list_operations("sagemaker-runtime")) == 1


@every_dialect
def test_overflow_without_error_body_is_detected_by_token_count(
    unbilled_client, vllm, faults, dialect
):
    vllm.context_window = 512
    faults.fail_sagemaker("lost refusal", times=1)
    response = dialect.post(unbilled_client, make_words(600))
    assert parse_error(response)[::2] == (400, "prompt is too long: 603 tokens > 512 maximum")


def test_output_limit_rejection_without_error_body_is_retried(api_client, vllm, faults):
    vllm.context_window = 512
    faults.fail_sagemaker("lost refusal", times=1)
    assert CHAT.send_request(api_client).text == "Hello from the model."


@pytest.mark.parametrize("times", [1, None], ids=["counted", "not counted"])
def test_other_rejection_without_error_body_returns_400(unbilled_client, faults, times):
    faults.fail_sagemaker("lost refusal", times=times)
    message = "The model refused the request, and its reason was lost."
    assert parse_error(CHAT.post(unbilled_client)) == (400, "invalid_request_error", message)


def test_response_with_only_disallowed_tool_call_is_unbilled_502(unbilled_client, vllm):
    vllm.queue_script(ToolCall("f"))
    assert CHAT.post(unbilled_client, tools=["f"], tool_choice="none").status_code == 502


@pytest.mark.parametrize("error_message", ["maximum context length is 9 tokens", "Bad schema"])
def test_rejection_after_output_is_not_retried(unbilled_client, vllm, error_message):
    vllm.queue_script("One two", ErrorFrame(error_message, 400))
    assert parse_error(CHAT.post(unbilled_client)) == (502, "api_error", BACKEND_FAILED_MESSAGE)
    assert len(vllm.requests) == 1


def test_fallback_rejection_does_not_replace_primary_error(make_gateway, vllm):
    fallback_backend = {"weights": "Qwen/Qwen3.5-4B", "context_window": 131_072}
    overrides = {
        "backends": {"spare": fallback_backend},
        "models": {HOSTED: {"fallbacks": ["spare"]}},
    }
    vllm.queue_script(HttpError())
    vllm.queue_script(HttpError(400, "Bad schema"))
    assert parse_error(CHAT.post(make_gateway(overrides).create_client())) == (
        502,
        "api_error",
        BACKEND_FAILED_MESSAGE,
    )


@pytest.mark.parametrize("model", [LITE, CODER])
@pytest.mark.parametrize(
    "script", [[], ["\n"], [Finish("content_filter")], [Delta({"tool_calls": [{"index": 0}]})]]
)
def test_empty_response_succeeds_and_is_unbilled(unbilled_client, vllm, model, script):
    vllm.queue_script(*script)
    response = CHAT.send_request(unbilled_client, model=model)
    assert (response.text.strip(), response.calls, response.cost) == ("", [], 0)


def test_unrequested_reasoning_that_exhausts_limit_is_unbilled(unbilled_client, vllm):
    vllm.queue_script(*[Delta({"reasoning": " hm"})] * 20, "Hello")
    response = CHAT.send_request(unbilled_client, model=LITE, limit=10)
    assert (response.text, response.finish_reason, response.cost) == ("", "length", 0)
