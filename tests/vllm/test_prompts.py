"""Behaviour that needs real vLLM: its built-in prompt encoders, grammars and parsers."""

import json
import os
import subprocess
from itertools import pairwise

import pytest

from tests.api.dialects import CHAT, LITE, MESSAGES, every_dialect, make_words
from tests.api.test_request_options import SAMPLING, SINGLE_CALL_FIELDS
from tests.api.test_tool_schemas import (
    DEFS,
    PLACE,
    PLACE_REF,
    build_object,
    build_response_format,
    build_tool,
)
from tests.support.aws_faults import AwsFaults
from tests.support.gateway import run_gateway
from tests.support.offline import run_offline
from tests.templates.conversations import (
    Conversation,
    assert_markers_rendered,
    build_backend_body,
    build_expanding_plan,
)
from tests.templates.rendering import estimate_max_tokens
from tests.vllm.real_vllm import (
    INSTALL_DIRECTORY,
    OPT_OUT_VARIABLES,
    TEST_DIRECTORY,
    format_tool_call,
    install_vllm,
)

PARSERS = {
    "deepseek_v4": ("deepseek_v4", "deepseek_v4"),
    "gpt_oss": ("openai", "openai_gptoss"),
    "mistral": ("mistral", None),
}
DECIMAL = {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}  # as pydantic writes it
TAGS = build_object(tags={"type": "array", "items": {"type": "integer"}, "uniqueItems": True})


def render_prompts(family, plans, directory):
    install_vllm()
    bodies = json.dumps([build_backend_body(plan, *PARSERS[family]) for plan in plans]).encode()
    script, output = TEST_DIRECTORY / "server" / "render_prompts.py", directory / "prompts.json"
    environment = os.environ | dict.fromkeys(OPT_OUT_VARIABLES, "1") | {"VLLM_TARGET_DEVICE": "cpu"}
    command = [INSTALL_DIRECTORY / "bin" / "python", script, family, output]
    with run_offline(command, stdin=subprocess.PIPE, env=environment) as process:
        process.communicate(bodies)
    assert process.returncode == 0
    return json.loads(output.read_text())


def generate_conversations(*, is_well_formed):
    return [
        list(Conversation(seed, is_well_formed=is_well_formed).generate_turns())
        for seed in range(24)
    ]


@pytest.mark.parametrize("family", ["deepseek_v4", "gpt_oss"])
def test_encoder_renders_all_content_and_preserves_the_prompt_prefix(family, tmp_path):
    malformed, well_formed = (
        generate_conversations(is_well_formed=False),
        generate_conversations(is_well_formed=True),
    )
    expanding = [build_expanding_plan(seed) for seed in range(108)]
    plans = [turn.plan for turns in malformed + well_formed for turn in turns] + expanding
    texts = dict(zip(map(id, plans), render_prompts(family, plans, tmp_path), strict=True))

    assert all(estimate_max_tokens(texts[id(plan)]) <= plan.max_prompt_tokens for plan in plans)
    for turns in malformed:
        for turn in turns:
            assert_markers_rendered(
                turn, texts[id(turn.plan)], includes_reasoning=turn is not turns[-1]
            )
    for previous, turn in (pair for turns in well_formed for pair in pairwise(turns)):
        # gpt-oss drops reasoning after each answer.
        if turn.follows_tool_results or family == "deepseek_v4":
            assert texts[id(turn.plan)].startswith(texts[id(previous.plan)])


def test_mistral_tokenizer_accepts_every_conversation(tmp_path):
    plans = [turn.plan for turns in generate_conversations(is_well_formed=False) for turn in turns]
    assert render_prompts("mistral", plans, tmp_path) == ["valid"] * len(plans)


def test_tool_call_truncated_between_arguments_is_dropped(api_client, real_vllm):
    real_vllm.set_script(format_tool_call("purge", folder="a", only=make_words(40)))
    schema = build_object(folder={"type": "string"}, only={"type": "string"})
    for limit in range(14, 30, 3):
        response = CHAT.send_request(
            api_client, model=LITE, tools=[build_tool(schema, "purge")], limit=limit
        )
        assert (response.calls, response.finish_reason) == ([], "length")


@every_dialect
def test_parallel_tool_calls_can_be_disabled(dialect, api_client, real_vllm):
    real_vllm.set_script(
        format_tool_call("weather", city="Oslo") + "\n" + format_tool_call("weather", city="Lima")
    )
    response = dialect.send_request(
        api_client, model=LITE, tools=["weather"], **SINGLE_CALL_FIELDS[dialect]
    )
    assert (response.calls, response.finish_reason) == (
        [("weather", {"city": "Oslo"})],
        "tool_calls",
    )


@pytest.mark.parametrize(
    "schema",
    [
        build_object(to={"$ref": "#/$defs/Either"}) | DEFS,
        build_object(start=PLACE, to={"$ref": "#/properties/start"}),
        {"$ref": "#/$defs/Trip", "$defs": DEFS["$defs"] | {"Trip": build_object(to=PLACE_REF)}},
        build_object(city={"type": "string"}, to={"$ref": "#"}),
    ],
    ids=["union", "property", "root", "recursive"],
)
def test_argument_with_a_schema_ref_is_parsed_as_an_object(schema, api_client, real_vllm):
    real_vllm.set_script(format_tool_call("f", to='{"city": "Lima"}'))
    response = CHAT.send_request(api_client, model=LITE, tools=[build_tool(schema)])
    assert response.calls == [("f", {"to": {"city": "Lima"}})]


@pytest.mark.parametrize("answer", [PLACE, TAGS], ids=["plain", "uniqueItems"])
def test_tool_with_a_lookahead_pattern_is_callable_with_a_response_format(
    answer, api_client, real_vllm
):
    real_vllm.set_script(format_tool_call("f", amount="1.5"))
    tools = [build_tool(build_object(amount=DECIMAL))]
    response = CHAT.send_request(
        api_client, model=LITE, tools=tools, response_format=build_response_format(answer)
    )
    assert response.calls == [("f", {"amount": "1.5"})]


def test_response_format_with_unique_items_is_accepted(api_client, real_vllm):
    real_vllm.set_script('{"tags": [1, 2]}')
    response = CHAT.send_request(
        api_client, model=LITE, response_format=build_response_format(TAGS)
    )
    assert json.loads(response.text) == {"tags": [1, 2]}


def test_assistant_prefill_is_continued_and_token_count_matches_usage(api_client, real_vllm):
    history = [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "The capital of France is"},
    ]
    # The script starts with its reasoning, since the prompt does not end with </think>.
    real_vllm.set_script("", reasoning=" Paris.")
    response = MESSAGES.send_request(api_client, history=history, temperature=0)
    assert (response.reasoning, response.text[:6]) == ("", " Paris")
    assert (
        MESSAGES.count_tokens(api_client, history=history).json()["input_tokens"]
        == response.prompt_tokens
    )


def test_vllm_accepts_every_sampling_parameter_at_both_bounds(real_vllm, tmp_path):
    profiles = {"profiles": {"1.6": {"applies": [*SAMPLING]}}}
    real_vllm.set_script("Yes")
    with run_gateway(tmp_path, real_vllm, AwsFaults(), profiles) as gateway:
        for value in -(10**10), 10**10:
            options = dict.fromkeys(SAMPLING, value) | {"logit_bias": {"42": value}}
            assert CHAT.send_request(
                gateway.create_client(), model=LITE, limit=3, **options
            ).completion_tokens
