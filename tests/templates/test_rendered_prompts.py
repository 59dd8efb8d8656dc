"""The prompts that each model family's official chat template renders."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import pytest

from tests.templates.conversations import (
    Call,
    Conversation,
    Entry,
    assert_markers_rendered,
    build_backend_body,
    build_expanding_plan,
    build_plan,
)
from tests.templates.rendering import estimate_max_tokens, render_prompt


@dataclass(frozen=True)
class Model:
    template: str
    tool_parser: str
    reasoning_parser: str | None
    drops_reasoning: bool = False  # always drops earlier reasoning after a user message
    image_token: str | None = None

    def render_plan(self, plan):
        return render_prompt(
            self.template, build_backend_body(plan, self.tool_parser, self.reasoning_parser)
        )


QWEN = Model(
    "qwen3_5_think", "qwen3_coder", "qwen3", drops_reasoning=True, image_token="<|image_pad|>"
)
GEMMA = Model("gemma4_v10", "gemma4", "gemma4", drops_reasoning=True, image_token="<|image|>")
MISTRAL = Model("mistral_medium_3_5_v2", "mistral", "mistral", image_token="[IMG]")
DEEPSEEK = Model("deepseekv4_1_flash", "deepseek_v41", "deepseek_v41")
MODELS = [
    QWEN,
    Model("qwen3_6_v2", "qwen3_coder", "qwen3", image_token="<|image_pad|>"),
    Model("qwen3_8_v2", "qwen3_coder", "qwen3", image_token="<|image_pad|>"),
    Model("qwen3_coder", "qwen3_coder", None),
    Model("glm4_7", "glm47", "glm45"),
    Model("glm5_2", "glm47", "glm45"),
    Model("nemotron_3_super", "qwen3_xml", "nemotron_v3"),
    Model("laguna_v4", "poolside_v1", "poolside_v1"),
    GEMMA,
    MISTRAL,
    DEEPSEEK,
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.template)
GEMMA_EMPTY_REASONING = "<|channel>thought\n<channel|>"  # starts a response; never replayed
USER = Entry("user", "Hi")


@cache
def generate_conversations(*, is_well_formed, has_images):
    conversations = (
        Conversation(n, is_well_formed=is_well_formed, has_images=has_images) for n in range(24)
    )
    return [list(conversation.generate_turns()) for conversation in conversations]


@cache
def build_expanding_plans():
    return [build_expanding_plan(seed) for seed in range(108)]


@every_model
def test_template_renders_all_content_of_malformed_conversations(model):
    for turns in generate_conversations(is_well_formed=False, has_images=bool(model.image_token)):
        for turn in turns:
            text = model.render_plan(turn.plan)
            is_continuation = turn is turns[-1]  # its last answer is continued, with reasoning off
            has_reasoning = bool(model.reasoning_parser) and not is_continuation
            assert_markers_rendered(turn, text, includes_reasoning=has_reasoning)
            assert not model.image_token or text.count(model.image_token) == turn.image_count
            assert "None<" not in text
            assert estimate_max_tokens(text) <= turn.plan.max_prompt_tokens


@every_model
def test_previous_prompt_is_a_prefix_of_the_next(model):
    comparison_count = 0
    for turns in generate_conversations(is_well_formed=True, has_images=bool(model.image_token)):
        texts = [model.render_plan(turn.plan) for turn in turns]
        for turn, (previous, text) in zip(turns[1:], pairwise(texts), strict=True):
            if turn.follows_tool_results or not model.drops_reasoning:
                previous = previous.removesuffix(GEMMA_EMPTY_REASONING)
                assert text[: len(previous)] == previous
                comparison_count += 1
    assert comparison_count > 40


@every_model
def test_prompt_token_bound_covers_the_rendered_prompt(model):
    for seed, plan in enumerate(build_expanding_plans()):
        text = unicodedata.normalize("NFC", model.render_plan(plan))  # as Qwen's tokenizer does
        assert estimate_max_tokens(text) <= plan.max_prompt_tokens, seed


def test_prompt_token_bound_of_plain_text_is_close_to_its_byte_count():
    assert build_plan("chat", [Entry("user", "X" * 10_000)]).max_prompt_tokens < 10_800


@every_model
def test_assistant_prefill_ends_the_prompt_or_gets_a_continue_instruction(model):
    text = model.render_plan(build_plan("messages", [USER, Entry("assistant", "The capital is")]))
    if model.reasoning_parser in ("deepseek_v41", "poolside_v1"):
        assert text.index("The capital is") < text.index("Continue your last message")
    else:
        assert text.endswith("The capital is")


@every_model
def test_prompt_includes_the_response_format_schema(model):
    schema = {"type": "object", "properties": {"t": {"type": "number", "description": "In kelvin"}}}
    text_format = {"type": "json_schema", "name": "t", "description": "A reading", "schema": schema}
    text = model.render_plan(build_plan("responses", [USER], text={"format": text_format}))
    assert "In kelvin" in text
    assert "A reading" in text


@every_model
def test_prompt_includes_every_branch_of_a_root_union(model):
    location_schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    branches = [
        {"properties": {"place": location_schema}},
        {"properties": {"zips": {"type": "array"}}},
    ]
    text = model.render_plan(build_plan("chat", [USER], [("look", "Looks", {"anyOf": branches})]))
    assert all(name in text for name in ("place", "city", "zips"))


@every_model
def test_tool_choice_none_omits_tools_and_adds_an_instruction(model):
    entries = [
        USER,
        Entry("assistant", calls=[Call("c", "look", {})]),
        Entry("tool", "Seen", call_id="c"),
    ]
    text = model.render_plan(
        build_plan("chat", entries, [("look", "Looks around", {})], tool_choice="none")
    )
    assert "Looks around" not in text
    assert text.index("Seen") < text.index("No tool can be called")


def test_missing_tool_result_gets_a_placeholder_at_its_index():
    calls = [Call(city, "weather", {"city": city}) for city in ("Oslo", "Lima")]
    entries = [USER, Entry("assistant", calls=calls), Entry("tool", "Warm", call_id="Lima")]
    text = QWEN.render_plan(build_plan("chat", entries))
    assert text.index("[This call has no result.]") < text.index("Warm")


@pytest.mark.parametrize(("call_ids", "result_ids"), [("aa", "aa"), ("ab", "xy")])
def test_tool_results_with_duplicate_or_unknown_ids_keep_their_order(call_ids, result_ids):
    calls = [Call(id_, name, {}) for id_, name in zip(call_ids, "fg", strict=True)]
    results = [Entry("tool", text, call_id=i) for i, text in zip(result_ids, "12", strict=True)]
    text = GEMMA.render_plan(build_plan("chat", [USER, Entry("assistant", calls=calls), *results]))
    assert text.index('response:f{value:<|"|>1') < text.index('response:g{value:<|"|>2')


def test_system_reminder_after_a_tool_result_preserves_reasoning():
    entries = [
        USER,
        Entry("assistant", reasoning="My plan", calls=[Call("c", "look", {})]),
        Entry("tool", "Seen", call_id="c"),
        Entry("user", "<system-reminder>\nMind the list.\n</system-reminder>"),
    ]
    text = QWEN.render_plan(build_plan("messages", entries))
    assert text.index("My plan") < text.index("Mind the list.")


def test_answer_containing_the_reasoning_tag_is_not_truncated():
    answer = Entry("assistant", "Split the text at </think> and keep the rest.")
    assert answer.text in QWEN.render_plan(build_plan("chat", [USER, answer, USER]))
