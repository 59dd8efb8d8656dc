"""The TypeScript SDKs' helpers (see sdk.mjs), and the SDK snippets in docs/clients.md."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.steps import Disconnect, ErrorFrame, HttpError, Pause, Reasoning, ToolCall

TEXT = "Sunny ☀️ in Zürich,\u2028and warm."


@pytest.fixture(params=["chat", "responses", "messages"])
def sdk(request, user):
    script = shutil.copy(Path(__file__).with_name("sdk.mjs"), user.project)

    def run_action(action, mode="", key=None):
        credentials = user.api_client.url, key or user.api_client.api_key
        return json.loads(
            user.run_command("node", script, *credentials, request.param, action, mode)
        )

    return run_action


plain_and_streamed = pytest.mark.parametrize("mode", ["", "streamed"], ids=["plain", "streamed"])


@plain_and_streamed
def test_answer_has_the_text_and_token_counts(sdk, vllm, mode):
    vllm.queue_script(Reasoning("Look outside."), TEXT)

    outcome = sdk("getAnswer", mode)

    tokens = [vllm.last_request.prompt_tokens, vllm.last_request.completion_tokens]
    assert outcome.get("result") == {"text": TEXT, "tokens": tokens}, outcome
    assert "".join(outcome["deltas"]) == (TEXT if mode else "")


def test_sdk_ignores_keep_alives_in_a_stream(sdk, user, vllm, make_gateway):
    user.api_client = make_gateway({"limits": {"ping_seconds": 0.05}}).create_client()
    vllm.queue_script(Pause(0.2), Reasoning("Look."), Pause(0.2), "Sunny", Pause(0.2), " today.")

    assert sdk("getAnswer", "streamed")["result"]["text"] == "Sunny today."


@plain_and_streamed
def test_tool_loop_sends_results_for_parallel_calls(sdk, vllm, mode):
    calls = [ToolCall("weather", {"city": city}) for city in ("Oslo", "Lima")]
    vllm.queue_script(Reasoning("Two cities."), "Checking.", *calls)
    vllm.queue_script(TEXT)

    outcome = sdk("runToolLoop", mode)

    assert outcome.get("result") == TEXT, outcome
    _, turn, *results = vllm.last_request.body["messages"]
    assert turn["content"] == "Checking."
    assert [(result["tool_call_id"], result["content"]) for result in results] == [
        (turn["tool_calls"][0]["id"], "Sunny in Oslo"),
        (turn["tool_calls"][1]["id"], "Sunny in Lima"),
    ]


@plain_and_streamed
def test_structured_output_is_parsed(sdk, vllm, mode):
    vllm.queue_script(Reasoning("As JSON."), '{"city": "Oslo", "degrees": 21}')

    outcome = sdk("getStructuredOutput", mode)

    assert outcome.get("result") == {"city": "Oslo", "degrees": 21}, outcome
    assert vllm.last_request.body["response_format"]["json_schema"]["schema"]["required"] == [
        "city",
        "degrees",
    ]


def test_models_are_listed_and_retrieved(sdk, gateway):
    assert sdk("listModels")["result"] == {"ids": list(gateway.config.models), "one": "Qwen3.5-4B"}


@plain_and_streamed
def test_errors_map_to_sdk_error_classes(sdk, gateway, vllm, mode):
    def assert_error(error_class, status, expected_text, key=None):
        outcome = sdk("getAnswer", mode, key)
        assert (outcome["error"], outcome["status"]) == (error_class, status)
        assert expected_text in outcome["message"]
        assert outcome["requestID"]

    assert_error("AuthenticationError", 401, "Invalid API key", "wrong")
    assert_error("RateLimitError", 429, "Quota exceeded", gateway.create_client("prepaid").api_key)
    vllm.queue_script(HttpError())
    assert_error("InternalServerError", 502, "failed to answer")
    vllm.context_window = 4
    assert_error("BadRequestError", 400, "prompt is too long")


@pytest.mark.parametrize("failure", [Disconnect, ErrorFrame])
def test_mid_stream_failure_throws(sdk, vllm, failure):
    vllm.queue_script("Sunny", Pause(0.2), failure)

    outcome = sdk("getAnswer", "streamed")

    assert outcome["deltas"] == ["Sunny"]
    assert "failed to answer" in outcome["message"]


@pytest.mark.parametrize("heading", ["OpenAI SDK", "Anthropic SDK"])
@pytest.mark.parametrize("language", ["python", "js"])
def test_documented_snippet_runs(user, vllm, heading, language):
    program, name = (sys.executable, "hello.py") if language == "python" else ("node", "hello.mjs")
    vllm.queue_script(Reasoning("A greeting."), "Hello to you.")

    script = user.write_file(name, user.read_docs_snippet(heading, language))
    assert user.run_command(program, script) == "Hello to you.\n"
