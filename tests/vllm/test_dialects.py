"""All three dialects, with real vLLM behind the gateway."""

import json

import pytest
from pydantic import BaseModel

from tests.api.dialects import (
    CHAT,
    LITE,
    MESSAGES,
    RESPONSES,
    every_dialect,
    get_last_usage_record,
    make_words,
    parse_error,
    streamed_and_not,
)
from tests.vllm.real_vllm import BLOCK_TOKENS, BUDGETS, CONTEXT_WINDOW, format_tool_call

YES_NO_SCHEMA = {
    "type": "object",
    "properties": {"verdict": {"enum": ["yes", "no"]}},
    "required": ["verdict"],
    "additionalProperties": False,
}
TIME_TOOL_CHOICE = {
    CHAT: {"type": "function", "function": {"name": "time"}},
    MESSAGES: {"type": "tool", "name": "time"},
    RESPONSES: {"type": "function", "name": "time"},
}


class Location(BaseModel):
    city: str


class Trip(BaseModel):
    start: Location
    end: Location | None


def build_effort_fields(dialect, level):
    return {
        CHAT: {"reasoning_effort": level},
        MESSAGES: {"output_config": {"effort": level}},
        RESPONSES: {"reasoning": {"effort": level}},
    }[dialect]


def request_json(dialect, api_client, schema, **options):
    named_schema = {"name": "answer", "schema": schema}
    body = (
        dialect.build_body("Hi", temperature=0, **options)
        | {
            CHAT: {"response_format": {"type": "json_schema", "json_schema": named_schema}},
            MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
            RESPONSES: {"text": {"format": {"type": "json_schema", **named_schema}}},
        }[dialect]
    )
    return dialect.parse_response(
        api_client.http.post(dialect.path, json=body).raise_for_status().json()
    )


def build_text_for_prompt_tokens(dialect, api_client, tokens):
    """Return user text whose prompt has exactly `tokens` tokens."""
    return make_words(
        tokens + 1 - dialect.count_tokens(api_client, make_words(1)).json()["input_tokens"]
    )


@every_dialect
@streamed_and_not
def test_reasoning_and_answer_are_separated_and_counted(dialect, stream, api_client, real_vllm):
    real_vllm.set_script("\n\nZürich ☀️", reasoning="Let me see.")

    response = dialect.send_request(api_client, stream=stream)

    assert (response.reasoning, response.text, response.finish_reason) == (
        "Let me see.",
        "Zürich ☀️",
        "stop",
    )
    record = get_last_usage_record(api_client)
    assert (record["completion_tokens"], record["reasoning_tokens"]) == (
        response.completion_tokens,
        4,
    )


@every_dialect
@pytest.mark.parametrize("level", ["none", *BUDGETS])
def test_reasoning_stops_at_its_budget_and_the_answer_follows(
    dialect, level, api_client, real_vllm
):
    real_vllm.set_script("Yes", reasoning=make_words(40))

    response = dialect.send_request(api_client, **build_effort_fields(dialect, level))

    assert (response.text, response.finish_reason) == ("Yes", "stop")
    assert len(response.reasoning.split()) == get_last_usage_record(api_client)["reasoning_tokens"]
    # The newline that the template puts after <think> counts against the budget.
    assert len(response.reasoning.split()) == (BUDGETS[level] - 1 if level in BUDGETS else 0)


@every_dialect
def test_truncated_response_has_finish_reason_length(dialect, api_client, real_vllm):
    real_vllm.set_script(make_words(20))

    response = dialect.send_request(api_client, model=LITE, limit=5)

    assert (response.text, response.completion_tokens, response.finish_reason) == (
        make_words(5),
        5,
        "length",
    )


@every_dialect
def test_truncated_tool_call_is_dropped(dialect, api_client, real_vllm):
    real_vllm.set_script(format_tool_call("weather", city=make_words(40)))

    response = dialect.send_request(api_client, model=LITE, tools=["weather"], limit=18)

    assert (response.calls, response.finish_reason) == ([], "length")


def test_stop_string_matches_the_answer_but_not_the_reasoning(api_client, real_vllm):
    real_vllm.set_script("one two three four", reasoning="three")

    response = CHAT.send_request(api_client, stop=[" three"])

    assert (response.reasoning, response.text, response.finish_reason) == (
        "three",
        "one two",
        "stop",
    )


@every_dialect
def test_token_count_matches_usage_throughout_a_tool_loop(dialect, api_client, real_vllm):
    options = {"history": [{"role": "user", "content": "Hi"}], "tools": ["weather", "time"]}
    real_vllm.set_script(
        "Wait.\n" + format_tool_call("weather", city="Oslo") + "\n" + format_tool_call("time")
    )

    first = dialect.send_request(api_client, stream=True, **options)

    assert (first.text.strip(), first.finish_reason) == ("Wait.", "tool_calls")
    assert first.calls == [("weather", {"city": "Oslo"}), ("time", {})]
    assert dialect.count_tokens(api_client, **options).json()["input_tokens"] == first.prompt_tokens

    options["history"] += dialect.build_tool_turns(first, ["Sunny", "Noon"])
    real_vllm.set_script("Sunny at noon.")

    second = dialect.send_request(api_client, **options)

    assert second.text == "Sunny at noon."
    assert second.prompt_tokens > first.prompt_tokens + first.completion_tokens
    assert (
        dialect.count_tokens(api_client, **options).json()["input_tokens"] == second.prompt_tokens
    )


@every_dialect
def test_forced_tool_choice_is_enforced(dialect, api_client, real_vllm):
    real_vllm.set_script(format_tool_call("weather", city="Oslo"))
    forced = {"tool_choice": TIME_TOOL_CHOICE[dialect], "temperature": 0}

    response = dialect.send_request(api_client, tools=["weather", "time"], **forced)

    assert ([name for name, _ in response.calls], response.finish_reason) == (
        ["time"],
        "tool_calls",
    )


@every_dialect
def test_tool_choice_none_returns_no_call(dialect, api_client, real_vllm):
    real_vllm.set_script("No." + format_tool_call("weather", city="Oslo"))
    choice = {"type": "none"} if dialect is MESSAGES else "none"

    response = dialect.send_request(api_client, tools=["weather"], tool_choice=choice)

    assert (response.calls, response.finish_reason) == ([], "stop")


@every_dialect
def test_response_schema_is_enforced(dialect, api_client, real_vllm):
    real_vllm.set_script('{"verdict": "perhaps"}')

    response = request_json(dialect, api_client, YES_NO_SCHEMA)

    assert response.reasoning == "Let me see."
    assert json.loads(response.text) in ({"verdict": "yes"}, {"verdict": "no"})


@every_dialect
def test_response_schema_still_allows_a_tool_call(dialect, api_client, real_vllm):
    real_vllm.set_script(format_tool_call("weather", city="Oslo"))

    response = request_json(dialect, api_client, YES_NO_SCHEMA, tools=["weather"])

    assert (response.text, response.calls) == ("", [("weather", {"city": "Oslo"})])


@every_dialect
def test_response_schema_with_tools_supports_nested_models(dialect, api_client, real_vllm):
    real_vllm.set_script('{"start": {"city": "Oslo"}, "end": null}')

    response = request_json(dialect, api_client, Trip.model_json_schema(), tools=["weather"])

    assert (response.calls, response.finish_reason) == ([], "stop")
    assert json.loads(response.text) == {"start": {"city": "Oslo"}, "end": None}


def test_array_response_schema_allows_a_tool_call_or_an_answer(api_client, real_vllm):
    schema = {"type": "array", "items": {"type": "integer"}}

    real_vllm.set_script(format_tool_call("weather", city="Oslo"))
    called = request_json(CHAT, api_client, schema, tools=["time", "weather"])
    real_vllm.set_script("[1, 2] Bye.")
    answered = request_json(CHAT, api_client, schema, tools=["time", "weather"])

    assert (called.text, called.calls) == ("", [("weather", {"city": "Oslo"})])
    assert (json.loads(answered.text), answered.calls) == ([1, 2], [])


@pytest.mark.parametrize(
    ("schema", "model_output", "answer"),
    [
        (YES_NO_SCHEMA, '{"verdict": "yes"}\nBye.', {"verdict": "yes"}),
        ({"type": "object"}, '{"count": 3}', {"count": 3}),
    ],
    ids=["trailing text", "untyped number"],
)
def test_json_answer_with_tools_has_exact_types_and_no_trailing_text(
    schema, model_output, answer, api_client, real_vllm
):
    real_vllm.set_script(model_output)

    assert json.loads(request_json(CHAT, api_client, schema, tools=["weather"]).text) == answer


@pytest.mark.parametrize("strict", [False, True])
def test_nested_tool_arguments_are_parsed_as_objects(strict, api_client, real_vllm):
    real_vllm.set_script(format_tool_call("book", start='{"city": "Oslo"}', end='{"city": "Lima"}'))
    function = {"name": "book", "parameters": Trip.model_json_schema(), "strict": strict}

    response = CHAT.send_request(api_client, tools=[{"type": "function", "function": function}])

    assert response.calls == [("book", {"start": {"city": "Oslo"}, "end": {"city": "Lima"}})]


def test_invalid_schema_returns_400_at_no_cost(api_client):
    schema = {"name": "broken", "schema": {"type": "no such type"}}

    response = CHAT.post(api_client, response_format={"type": "json_schema", "json_schema": schema})

    assert parse_error(response)[:2] == (400, "invalid_request_error")
    assert get_last_usage_record(api_client)["cost"] == 0


@every_dialect
@streamed_and_not
@pytest.mark.parametrize(
    "tokens", [CONTEXT_WINDOW, CONTEXT_WINDOW + 1, CONTEXT_WINDOW + 300, 100 * CONTEXT_WINDOW]
)
def test_context_overflow_error_reports_the_exact_token_count(dialect, stream, tokens, api_client):
    response = dialect.post(
        api_client,
        build_text_for_prompt_tokens(dialect, api_client, tokens),
        stream=stream,
        limit=256,
    )

    maximum = min(CONTEXT_WINDOW, tokens - 1)
    message = f"prompt is too long: {tokens} tokens > {maximum} maximum"
    assert parse_error(response) == (400, "invalid_request_error", message)
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert (get_last_usage_record(api_client)["cost"], api_client.get_balance()["reserved"]) == (
        0,
        0,
    )


@every_dialect
@pytest.mark.parametrize("limit", [256, 32_000])
def test_output_is_limited_to_the_remaining_context_window(dialect, limit, api_client, real_vllm):
    real_vllm.set_script(make_words(20), reasoning="")

    response = dialect.send_request(
        api_client,
        build_text_for_prompt_tokens(dialect, api_client, CONTEXT_WINDOW - 4),
        limit=limit,
    )

    assert (response.prompt_tokens, response.completion_tokens) == (CONTEXT_WINDOW - 4, 4)
    assert (response.text, response.finish_reason) == (make_words(3), "length")


@every_dialect
def test_the_prefix_cache_hits_on_the_second_turn_and_never_across_accounts(
    dialect, gateway, real_vllm
):
    api_client, other_client = gateway.create_client(), gateway.create_client()
    history = [{"role": "user", "content": make_words(2 * BLOCK_TOKENS)}]
    real_vllm.set_script("Yes")

    first = dialect.send_request(api_client, history=history)
    history += dialect.build_tool_turns(first, [])
    history += [{"role": "user", "content": "And?"}, {"role": "system", "content": "Be brief."}]
    other_response = dialect.send_request(other_client, history=history)
    second = dialect.send_request(api_client, history=history, stream=True)

    assert (first.cached_tokens, other_response.cached_tokens) == (0, 0)
    assert second.cached_tokens == 2 * BLOCK_TOKENS
    assert second.prompt_tokens == other_response.prompt_tokens
    assert second.cost < other_response.cost
