"""Tests through the high-level helpers of the official Python SDKs."""

import anthropic
import openai
import pytest
from pydantic import BaseModel

from tests.api.dialects import CHAT, HOSTED, RESPONSES, TEXT_ONLY
from tests.support.steps import Disconnect, Reasoning, ToolCall

USER_MESSAGES = [{"role": "user", "content": "Hi"}]


class Location(BaseModel):
    city: str


@pytest.fixture
def scripted_tool_loop(vllm):
    vllm.queue_script(Reasoning("Look it up."), ToolCall("weather", {"city": "Paris"}))
    vllm.queue_script("Sunny in Paris.")
    yield
    turn, result = vllm.last_request.body["messages"][-2:]
    assert (turn["reasoning"], result["content"]) == ("Look it up.", "sunny")
    assert result["tool_call_id"] == turn["tool_calls"][0]["id"]


def test_chat_stream_helper_runs_tool_loop(api_client, scripted_tool_loop):
    def run_turn(messages):
        options = {"model": HOSTED, "messages": messages, "tools": [CHAT.build_tool("weather")]}
        with api_client.openai.chat.completions.stream(**options) as stream:
            return stream.get_final_completion().choices[0].message

    first_turn = run_turn(USER_MESSAGES)
    result = {"role": "tool", "tool_call_id": first_turn.tool_calls[0].id, "content": "sunny"}
    assert run_turn([*USER_MESSAGES, first_turn, result]).content == "Sunny in Paris."


def test_responses_stream_helper_runs_tool_loop(api_client, scripted_tool_loop):
    def run_turn(items):
        options = {"model": HOSTED, "input": items, "tools": [RESPONSES.build_tool("weather")]}
        with api_client.openai.responses.stream(**options) as stream:
            return stream.get_final_response()

    first_turn = run_turn("Hi").output
    result = {"type": "function_call_output", "call_id": first_turn[-1].call_id, "output": "sunny"}
    assert run_turn([*USER_MESSAGES, *first_turn, result]).output_text == "Sunny in Paris."


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_tool_runner_runs_tool_loop(api_client, scripted_tool_loop, stream):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return {"Paris": "sunny"}[city]

    runner = api_client.anthropic.beta.messages.tool_runner(
        model=HOSTED, max_tokens=500, messages=USER_MESSAGES, tools=[weather], stream=stream
    )
    assert runner.until_done().content[0].text == "Sunny in Paris."


def test_basic_sdk_calls_return_text(api_client):
    options = {"model": HOSTED, "messages": USER_MESSAGES, "max_tokens": 500}
    message = api_client.anthropic.messages.create(**options)
    with api_client.anthropic.messages.stream(**options) as stream:
        streamed = stream.get_final_text()
    assert {
        api_client.openai.chat.completions.create(**options).choices[0].message.content,
        api_client.openai.responses.create(model=HOSTED, input="Hi").output_text,
        message.content[0].text,
        streamed,
    } == {"Hello from the model."}
    assert len(message._request_id) == 12


def test_parse_helpers_return_structured_output(api_client, vllm):
    vllm.respond = lambda body: ['{"city": "Paris"}']
    chat = api_client.openai.chat.completions.parse(
        model=HOSTED, messages=USER_MESSAGES, response_format=Location
    )
    response = api_client.openai.responses.parse(model=HOSTED, input="Hi", text_format=Location)
    message = api_client.anthropic.messages.parse(
        model=HOSTED, messages=USER_MESSAGES, max_tokens=500, output_format=Location
    )
    parsed = [chat.choices[0].message.parsed, response.output_parsed, message.parsed_output]
    assert parsed == [Location(city="Paris")] * 3
    for request in vllm.requests:
        assert request.body["response_format"]["json_schema"]["schema"]["required"] == ["city"]


def test_responses_echoes_request_settings(api_client):
    fields = {"instructions": "Rule", "temperature": 0.5, "metadata": {"a": "b"}}
    body = RESPONSES.send_request(api_client, stream=True, **fields).raw
    assert {name: body[name] for name in fields} == fields


def test_sdks_count_input_tokens(api_client):
    anthropic_count = api_client.anthropic.messages.count_tokens(
        model=HOSTED, messages=USER_MESSAGES
    )
    openai_count = api_client.openai.responses.input_tokens.count(model=HOSTED, input="Hi")
    assert (anthropic_count.input_tokens, openai_count.input_tokens, openai_count.object) == (
        4,
        4,
        "response.input_tokens",
    )


def test_model_list_is_valid_for_both_sdks(gateway, api_client):
    for sdk in api_client.openai, api_client.anthropic:
        assert [model.id for model in sdk.models.list()] == list(gateway.config.models)
        assert sdk.models.retrieve("qwen/qwen3.5-4b").id == HOSTED
    entry = api_client.http.get(f"/v1/models/{TEXT_ONLY}")
    openai.types.Model.model_validate_json(entry.text, strict=True)
    anthropic.types.ModelInfo.model_validate_json(entry.text, strict=True)
    assert (entry.json()["context_window"], entry.json()["pricing"]["output"]) == (131_072, 0.8)
    assert entry.json()["features"]["images"] is False
    with pytest.raises(openai.NotFoundError):
        api_client.openai.models.retrieve("gpt-4o")


def test_disabled_model_is_not_published(make_gateway):
    api_client = make_gateway({"models": {HOSTED: {"enabled": False}}}).create_client()
    assert HOSTED not in [model.id for model in api_client.openai.models.list()]
    assert api_client.post_chat(model=HOSTED).status_code == 400


def test_errors_raise_sdk_exception_classes(gateway, api_client):
    with pytest.raises(openai.BadRequestError, match="unknown model: gpt-4o"):
        api_client.openai.responses.create(model="gpt-4o", input="Hi")
    with pytest.raises(anthropic.AuthenticationError):
        api_client.anthropic.with_options(api_key="wrong").models.list()
    with pytest.raises(anthropic.RateLimitError, match="Quota exceeded"):
        gateway.create_client("prepaid").anthropic.messages.create(
            model=HOSTED, messages=USER_MESSAGES, max_tokens=9
        )


def test_mid_stream_failure_raises_api_error(api_client, vllm):
    vllm.respond = lambda body: ["So far", Disconnect()]
    options = {"model": HOSTED, "stream": True}
    with pytest.raises(openai.APIError, match="backend failed"):
        list(api_client.openai.chat.completions.create(messages=USER_MESSAGES, **options))
    with pytest.raises(openai.APIError, match="backend failed"):
        list(api_client.openai.responses.create(input="Hi", **options))
    with pytest.raises(anthropic.APIError, match="backend failed"):
        list(
            api_client.anthropic.messages.create(messages=USER_MESSAGES, max_tokens=500, **options)
        )
