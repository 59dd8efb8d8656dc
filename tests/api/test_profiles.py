"""Tests of the parameters that each profile applies, and of the resulting backend request."""

import pytest

from tests.api.dialects import (
    CHAT,
    CODER,
    HOSTED,
    LITE,
    MESSAGES,
    RESPONSES,
    SCHEMA,
    TEXT_ONLY,
    TIER_2,
    TIER_3,
    every_dialect,
    make_words,
    parse_error,
    streamed_and_not,
)
from tests.support.steps import Reasoning, ToolCall

TIERS = [LITE, CODER, TIER_2, TIER_3]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
FILE = {"type": "file", "source": {"type": "url", "url": "https://example.com/a.pdf"}}


@pytest.fixture
def get_backend_body(api_client, vllm):
    def send_chat(**fields):
        response = api_client.post_chat(**{"model": HOSTED} | fields)
        assert response.status_code == 200, response.text
        return vllm.last_request.body

    return send_chat


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        (LITE, {}, 4096),
        (LITE, {"max_tokens": 0}, 1),
        (LITE, {"max_tokens": -5}, 1),
        (LITE, {"max_tokens": 10**30}, 65_536),
        (LITE, {"max_completion_tokens": 9}, 9),
        (LITE, {"max_tokens": 8, "max_completion_tokens": 9}, 8),
        (CODER, {}, 65_536),
        (TIER_2, {"max_tokens": 5}, 32_768),
        (TIER_3, {"max_tokens": 5}, 32_768),
        (HOSTED, {"max_tokens": 5, "reasoning_effort": "off"}, 256),
        (HOSTED, {"max_tokens": 500, "reasoning_effort": "low"}, 500 + 1024),
    ],
)
def test_output_limit_per_profile(get_backend_body, model, fields, expected):
    assert get_backend_body(model=model, **fields)["max_tokens"] == expected


@pytest.mark.parametrize(
    ("dialect", "model", "expected"),
    [(MESSAGES, LITE, 4096), (MESSAGES, CODER, 4096), (RESPONSES, LITE, 32_768)],
)
def test_messages_and_responses_reserve_4096_tokens_by_default(
    gateway, vllm, dialect, model, expected
):
    assert dialect.post(gateway.create_client("prepaid", 4095), model=model).status_code == 429
    assert dialect.post(gateway.create_client("prepaid", 4096), model=model).status_code == 200
    assert vllm.last_request.body["max_tokens"] == expected


@streamed_and_not
def test_hosted_model_reasoning_does_not_count_against_limit(api_client, vllm, stream):
    vllm.queue_script(Reasoning(make_words(300)), make_words(400))
    response = CHAT.send_request(api_client, limit=10, stream=stream)
    assert (response.reasoning, response.text, response.finish_reason) == (
        make_words(300),
        make_words(256),
        "length",
    )
    assert response.completion_tokens == 556


def test_answer_exactly_at_limit_is_not_truncated(api_client, vllm):
    vllm.queue_script(Reasoning("Hm"), make_words(256))
    assert CHAT.send_request(api_client, limit=256).finish_reason == "stop"


@pytest.mark.parametrize(
    ("model", "requested", "expected"),
    [
        (HOSTED, None, 1),
        (HOSTED, 5, 2),
        (HOSTED, -1, 0),
        (HOSTED, 0, 0),
        (LITE, 0.3, 0.3),
        (LITE, None, None),
        (CODER, 0.3, 0.3),
        (TIER_2, 0.3, None),
        (TIER_3, 0.3, None),
    ],
)
def test_temperature_is_clamped_or_ignored_per_profile(
    get_backend_body, model, requested, expected
):
    assert get_backend_body(model=model, temperature=requested).get("temperature") == expected


@pytest.mark.parametrize(("requested", "expected"), [(None, 0.95), (0.5, 0.5), (7, 1), (0, 1e-6)])
def test_top_p_is_defaulted_and_clamped(get_backend_body, requested, expected):
    assert get_backend_body(top_p=requested)["top_p"] == expected


def test_any_integer_is_accepted_as_seed(get_backend_body):
    assert get_backend_body(seed=7)["seed"] == 7
    seeds = [
        get_backend_body(seed=seed)["seed"] for seed in (-1, -2, 2**63, 2**70, -(2**70), 2**70)
    ]
    assert min(seeds) >= 0
    assert (len(set(seeds)), seeds[3]) == (5, seeds[5])


def test_equal_requests_get_equal_seeds(get_backend_body):
    seeds = [
        get_backend_body()["seed"],
        get_backend_body(text="Ho")["seed"],
        get_backend_body(model=TEXT_ONLY)["seed"],
    ]
    assert (len(set(seeds)), seeds[0]) == (3, get_backend_body(stream=True)["seed"])


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({}, 16_384),
        *(({"reasoning_effort": name}, 0) for name in ("off", "none", "minimal")),
        ({"reasoning_effort": "default"}, 4096),
        ({"reasoning_effort": "max"}, 16_384),
        ({"reasoning": {"effort": "medium"}}, 4096),
        ({"reasoning_effort": "low", "reasoning": {"effort": "high"}}, 1024),
    ],
)
def test_effort_sets_reasoning_budget(get_backend_body, fields, budget):
    body = get_backend_body(**fields)
    assert body["thinking_token_budget"] == budget
    assert body["chat_template_kwargs"]["enable_thinking"] == (budget > 0)


@pytest.mark.parametrize(
    ("dialect", "fields", "budget"),
    [
        (MESSAGES, {"thinking": {"type": "adaptive"}}, 16_384),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 1025}}, 4096),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 99_999}}, 16_384),
        (MESSAGES, {"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, 0),
        (MESSAGES, {"output_config": {"effort": "low"}}, 1024),
        (MESSAGES, {"output_config": {"effort": "xhigh"}}, 16_384),
        (RESPONSES, {"reasoning": {"effort": "none"}}, 0),
        (RESPONSES, {"reasoning": {"effort": "xhigh"}}, 16_384),
        (RESPONSES, {"reasoning": {"effort": "default"}}, 4096),
    ],
)
def test_effort_sets_reasoning_budget_in_messages_and_responses(
    api_client, vllm, dialect, fields, budget
):
    dialect.send_request(api_client, **fields)
    assert vllm.last_request.body["thinking_token_budget"] == budget


@pytest.mark.parametrize("model", [*TIERS, HOSTED])
def test_unknown_effort_is_rejected_for_every_model(api_client, model):
    message = "unknown reasoning effort 'xhigh'; expected off, low, medium or high"
    assert parse_error(api_client.post_chat(model=model, reasoning_effort="xhigh"))[::2] == (
        400,
        message,
    )


@pytest.mark.parametrize("model", TIERS)
def test_tier_ignores_unapplied_parameters(api_client, vllm, model):
    baseline = CHAT.send_request(api_client, model=model, tools=["f"])
    fields = {"top_p": 0.1, "seed": 1, "reasoning_effort": "off", "top_k": 1, "min_p": 0.5}
    assert CHAT.send_request(api_client, model=model, tools=["f"], **fields) == baseline
    assert vllm.requests[0].body == vllm.requests[1].body


@pytest.mark.parametrize(
    ("dialect", "choice", "expected"),
    [
        (CHAT, None, "auto"),
        (CHAT, "required", "required"),
        (CHAT, {"type": "function", "function": {"name": "f"}}, "f"),
        (MESSAGES, {"type": "any"}, "required"),
        (MESSAGES, {"type": "tool", "name": "f"}, "f"),
        (RESPONSES, "required", "required"),
        (RESPONSES, {"type": "function", "name": "f"}, "f"),
    ],
)
def test_tool_choice_is_forwarded_only_with_tools(api_client, vllm, dialect, choice, expected):
    vllm.queue_script(ToolCall("f"))
    assert (
        dialect.send_request(api_client, tools=["f"], tool_choice=choice).finish_reason
        == "tool_calls"
    )
    named_choice = {"type": "function", "function": {"name": "f"}}
    assert vllm.last_request.body["tool_choice"] == (named_choice if expected == "f" else expected)
    dialect.send_request(api_client, tools=[], tool_choice=choice)
    assert not {"tools", "tool_choice"} & set(vllm.last_request.body)


def test_forced_tool_must_be_in_tools(api_client):
    choice = {"type": "function", "function": {"name": "g"}}
    assert "'g'" in parse_error(CHAT.post(api_client, tools=["f"], tool_choice=choice))[2]


@pytest.mark.parametrize("model", [*TIERS, HOSTED])
def test_tool_choice_none_returns_no_calls(api_client, vllm, model):
    vllm.queue_script("No.", ToolCall("f"))
    response = CHAT.send_request(api_client, model=model, tools=["f"], tool_choice="none")
    assert (response.text, response.calls, response.finish_reason) == ("No.", [], "stop")
    assert not {"tools", "tool_choice"} & set(vllm.last_request.body)


@pytest.mark.parametrize("model", [*TIERS, HOSTED, TEXT_ONLY])
def test_response_format_is_forwarded(get_backend_body, vllm, model):
    vllm.respond = lambda body: ["{}"]
    schema = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    for response_format in {"type": "json_object"}, schema:
        assert (
            get_backend_body(model=model, response_format=response_format)["response_format"]
            == response_format
        )
    assert "response_format" not in get_backend_body(model=model, response_format={"type": "text"})


def test_model_without_structured_output_rejects_response_format(make_gateway):
    api_client = make_gateway({"models": {HOSTED: {"accepts": []}}}).create_client()
    response = api_client.post_chat(model=HOSTED, response_format={"type": "json_object"})
    assert parse_error(response)[::2] == (400, f"{HOSTED} does not accept response_format")
    assert api_client.post_chat(model=HOSTED, response_format={"type": "text"}).status_code == 200


def test_response_format_with_tools_marks_first_tool_strict(get_backend_body, vllm):
    vllm.queue_script("{}")
    body = get_backend_body(
        tools=[CHAT.build_tool("f"), CHAT.build_tool("g")], response_format={"type": "json_object"}
    )
    assert (body["response_format"], body["tool_choice"]) == ({"type": "json_object"}, "auto")
    assert [tool["function"].get("strict") for tool in body["tools"]] == [True, None]


@pytest.mark.parametrize(
    ("model", "part", "kind"),
    [
        *((model, IMAGE, "image") for model in (CODER, TIER_2, TEXT_ONLY)),
        *((model, FILE, "file") for model in (LITE, CODER, TIER_2, HOSTED)),
    ],
)
def test_unsupported_input_type_is_rejected(api_client, faults, model, part, kind):
    response = api_client.post_chat([{"type": "text", "text": "See"}, part], model=model)
    assert parse_error(response)[::2] == (400, f"{model} does not accept {kind} input")
    assert faults.list_operations() == ["GetItem"]


def test_messages_image_rejection_has_text_that_claude_code_matches(api_client):
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    message = f"{CODER} does not accept image input. Could not process image"
    assert parse_error(MESSAGES.post(api_client, [image], model=CODER))[2] == message


@every_dialect
def test_unknown_content_type_is_rejected(api_client, dialect):
    status, _, message = parse_error(dialect.post(api_client, [{"type": "input_audio"}]))
    assert status == 400
    assert message.endswith("[0].content[0]: type 'input_audio' is not supported")


def test_web_search_field_searches_only_where_applied(api_client, wikipedia):
    for model in (CODER, HOSTED):
        assert api_client.post_chat(model=model, web_search=True).status_code == 200
    assert wikipedia.requests == []
    assert api_client.post_chat(model=TIER_3, web_search=True).json()["sources"]


@pytest.mark.parametrize(
    "messages", [[], [{"role": "system", "content": "x"}], [{"role": "user", "content": " "}]]
)
def test_tier_requires_user_text_or_tools(api_client, messages):
    assert parse_error(api_client.post_chat(messages=messages))[::2] == (
        400,
        "No user message provided",
    )
    if messages:
        assert (
            api_client.post_chat(messages=messages, tools=[CHAT.build_tool("f")]).status_code == 200
        )
        assert api_client.post_chat(messages=messages, model=HOSTED).status_code == 200


@pytest.mark.parametrize("model", [*TIERS, HOSTED])
def test_only_hosted_models_return_usage_details_and_text_with_tool_calls(api_client, vllm, model):
    vllm.queue_script("One moment.", ToolCall("f"))
    body = CHAT.post(api_client, model=model, tools=["f"]).json()
    is_hosted = model == HOSTED
    assert body["choices"][0]["message"]["content"] == ("One moment." if is_hosted else None)
    details = {"prompt_tokens_details", "completion_tokens_details"}
    assert details & set(body["usage"]) == (details if is_hosted else set())
    assert body["usage"]["prompt_tokens"] == vllm.last_request.prompt_tokens


def test_reference_finish_reasons_report_truncation_as_stop(make_gateway, vllm):
    api_client = make_gateway({"finish_reasons": "reference"}).create_client()
    vllm.respond = lambda body: [make_words(300)]
    assert CHAT.send_request(api_client, model=LITE, limit=5, stream=True).finish_reason == "length"
    assert CHAT.send_request(api_client, model=LITE, limit=5).finish_reason == "stop"
    assert CHAT.send_request(api_client, limit=5, stream=True).finish_reason == "stop"
    assert MESSAGES.send_request(api_client, stop_sequences=["w"]).raw["stop_reason"] == "end_turn"
