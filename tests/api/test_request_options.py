"""Tests that request options take effect, under the default profiles and custom ones."""

import base64
import tomllib

import pytest

from tests.api.dialects import (
    CHAT,
    CODER,
    HOSTED,
    LITE,
    MESSAGES,
    RESPONSES,
    TEXT_ONLY,
    TIER_2,
    TIER_3,
    every_dialect,
    make_words,
    parse_error,
    streamed_and_not,
)
from tests.support import ROOT
from tests.support.steps import Finish, Reasoning, ToolCall

every_profile = pytest.mark.parametrize("model", [LITE, CODER, TIER_2, TIER_3, HOSTED])
USER = {"role": "user", "content": "Hi"}
PREFILLED_HISTORY = [USER, {"role": "assistant", "content": "The capital is"}]
SINGLE_CALL_FIELDS = {
    CHAT: {"parallel_tool_calls": False},
    MESSAGES: {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
    RESPONSES: {"parallel_tool_calls": False},
}
SAMPLING = {
    "top_k": 5,
    "min_p": 0.1,
    "presence_penalty": 1.5,
    "frequency_penalty": -0.5,
    "repetition_penalty": 1.1,
    "logit_bias": {"42": -100},
}


def read_toml(name):
    return tomllib.loads((ROOT / name).read_text(encoding="utf-8"))


def build_file_part(data):
    url = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": "notes.txt", "file_data": url}}


@every_profile
def test_stop_and_forced_tool_apply_to_every_model(api_client, vllm, model):
    vllm.queue_script("One two three")
    assert CHAT.send_request(api_client, model=model, stop=" two").text == "One"
    vllm.queue_script(ToolCall("f"))
    CHAT.send_request(api_client, model=model, tools=["f"], tool_choice="required")
    assert vllm.last_request.body["tool_choice"] == "required"


@every_profile
@every_dialect
def test_disabled_parallel_tool_calls_returns_one_call(api_client, vllm, dialect, model):
    vllm.queue_script(ToolCall("f"), ToolCall("g"))  # simulates a server that ignores the field
    response = dialect.send_request(
        api_client, model=model, tools=["f", "g"], **SINGLE_CALL_FIELDS[dialect]
    )
    assert (response.calls, vllm.last_request.body["parallel_tool_calls"]) == ([("f", {})], False)


def test_reference_config_ignores_same_options_as_reference_api(make_gateway, vllm):
    reference = read_toml("examples/reference.toml")
    assert reference["models"].keys() == read_toml("gateway.toml")["models"].keys()
    api_client = make_gateway(reference).create_client()
    requested_fields = {
        "tools": ["f", "g"],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    for model in LITE, CODER, TIER_2, TIER_3, HOSTED:
        vllm.queue_script(ToolCall("f"), ToolCall("g"))
        echoed = RESPONSES.send_request(api_client, model=model, **requested_fields)
        choice = "required" if model == HOSTED else "auto"
        assert (len(echoed.calls), echoed.raw["parallel_tool_calls"]) == (2, True)
        assert vllm.last_request.body["tool_choice"] == echoed.raw["tool_choice"] == choice
        vllm.queue_script("One two")
        text = CHAT.send_request(api_client, model=model, stop=" two").text
        assert text == ("One" if model == HOSTED else "One two")
    vllm.queue_script(make_words(9))
    assert CHAT.send_request(api_client, model=LITE, limit=5).finish_reason == "stop"


def test_custom_profile_applies_additional_sampling_parameters(api_client, make_gateway, vllm):
    CHAT.send_request(api_client, **SAMPLING)
    assert not SAMPLING.keys() & vllm.last_request.body.keys()
    profile = {"applies": [*SAMPLING, "seed"], "random_seeds": True}
    api_client = make_gateway({"profiles": {"hosted": profile}}).create_client()

    CHAT.send_request(api_client, seed=7, **SAMPLING)
    assert vllm.last_request.body.items() >= (SAMPLING | {"seed": 7}).items()
    CHAT.send_request(api_client)
    assert not {*SAMPLING, "seed"} & vllm.last_request.body.keys()
    CHAT.send_request(api_client, top_k=-1, min_p=3, presence_penalty=9, logit_bias={"1": 500})
    clamped = {"top_k": 0, "min_p": 1, "presence_penalty": 2, "logit_bias": {"1": 100}}
    assert vllm.last_request.body.items() >= clamped.items()
    rejection = CHAT.post(api_client, logit_bias={"hello": 1})
    assert parse_error(rejection)[::2] == (400, "logit_bias: 'hello' is not a token id")


@pytest.mark.parametrize("model", [LITE, CODER, TIER_2, HOSTED, TEXT_ONLY])
def test_every_model_accepts_text_file(api_client, vllm, model):
    CHAT.send_request(
        api_client,
        [{"type": "text", "text": "Read"}, build_file_part("Grüße".encode())],
        model=model,
    )
    assert "[Document: notes.txt]\nGrüße" in vllm.last_request.body["messages"][-1][
        "content"
    ].replace("\n\n", "\n")


@pytest.mark.parametrize("data", [b"%PDF-1.7\n", b"GIF89a\x01\0\x01\0\0\0\0;"], ids=["pdf", "gif"])
def test_binary_file_is_rejected_or_replaced_by_placeholder_in_tool_result(api_client, vllm, data):
    rejection = CHAT.post(api_client, [build_file_part(data)], model=TEXT_ONLY)
    assert parse_error(rejection)[::2] == (400, f"{TEXT_ONLY} does not accept file input")
    result = {"role": "tool", "tool_call_id": "c", "content": [build_file_part(data)]}
    CHAT.send_request(api_client, model=TEXT_ONLY, history=[USER, result])
    assert "which this model cannot read" in vllm.last_request.body["messages"][-1]["content"]


@pytest.mark.parametrize("model", [TIER_3, HOSTED])
def test_messages_continues_final_assistant_message(api_client, vllm, model):
    vllm.queue_script(Reasoning("Hm."), " Paris.")
    response = MESSAGES.send_request(api_client, model=model, history=PREFILLED_HISTORY)
    body = vllm.last_request.body
    assert (response.reasoning, response.text, body["messages"][-1]) == (
        "",
        " Paris.",
        PREFILLED_HISTORY[-1],
    )
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        (CHAT, {}),
        (RESPONSES, {}),
        (MESSAGES, {"model": TEXT_ONLY}),
        (MESSAGES, {"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
        (MESSAGES, {"tools": ["f"], "tool_choice": {"type": "any"}}),
    ],
)
def test_unsupported_prefill_appends_user_turn(api_client, vllm, dialect, fields):
    dialect.send_request(api_client, history=PREFILLED_HISTORY, **fields)
    assert [message["role"] for message in vllm.last_request.body["messages"][-2:]] == [
        "assistant",
        "user",
    ]
    assert "continue_final_message" not in vllm.last_request.body


@every_dialect
@streamed_and_not
def test_truncated_tool_call_with_valid_json_is_not_returned(api_client, vllm, dialect, stream):
    vllm.queue_script(ToolCall("list"), ToolCall("purge", {"directory": "/"}), Finish("length"))
    response = dialect.send_request(api_client, tools=["list", "purge"], stream=stream)
    assert (response.calls, response.finish_reason) == ([("list", {})], "length")


def test_always_reasoning_model_gets_reasoning_budget_at_effort_off(make_gateway, vllm):
    gpt_oss = {"tool_parser": "openai", "reasoning_parser": "openai_gptoss"}
    api_client = make_gateway({"backends": {"small": gpt_oss}}).create_client()
    vllm.queue_script(Reasoning(make_words(400)), "Yes")
    assert CHAT.send_request(api_client, limit=256, reasoning_effort="off").text == "Yes"
