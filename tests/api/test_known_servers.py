"""Tests of the servers in the table of capabilities, against mocks that enforce their rules."""

import json
from dataclasses import replace
from typing import get_args

import pytest

from shannon_cli.sandbox.upstream import ModelServer, localize_config
from shannon_gateway.backends.capabilities import CAPABILITIES, identify_server_type
from shannon_gateway.config import load_config
from shannon_gateway.config.backends import ServerType
from tests.api.dialects import CHAT, SCHEMA, make_words, parse_error
from tests.support import ROOT
from tests.support.gateway import run_gateway
from tests.support.log_lines import wait_for_request_log
from tests.support.mock_servers import (
    ANSWER,
    ARGUMENTS,
    PROMPT_TOKENS,
    REASONING,
    SERVERS,
    MockServers,
)
from tests.support.scripted_vllm import DEFAULT_TEXT

UPSTREAM_MODEL = "vendor/private-7b"
JSON_SCHEMA = {"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}}
GROQ_RATE_LIMIT = {
    "message": "Request too large for model `x` in organization `org_01secret` service tier "
    "`on_demand` on tokens per minute (TPM): Limit 6000, please reduce your message size.",
    "code": "rate_limit_exceeded",
}
every_server = pytest.mark.parametrize("server", SERVERS)


@pytest.fixture(scope="module")
def _mocks():
    with MockServers() as mocks:
        yield mocks


@pytest.fixture(scope="module")
def _client(_mocks, _vllm, _faults, tmp_path_factory):
    """A client of a gateway with a model for each server, and `other-NAME` with no row."""
    servers = {name: (name, name) for name in SERVERS}
    servers |= {f"other-{name}": (name, "other") for name in ("openai", "gemini", "mistral", "tgi")}
    common_keys = {"model": UPSTREAM_MODEL, "context_window": 131_072, "reasoning_parser": "qwen3"}
    backends = {
        name: common_keys
        | {"url": f"{_mocks.url}/{mock}/v1", "server": row, "tool_parser": "hermes"}
        for name, (mock, row) in servers.items()
    }
    model = {"profile": "hosted", "price": 1, "accepts": ["response_format"]}
    models = {name: model | {"backend": name} for name in servers}
    models["with-fallback"] = models["groq"] | {"fallbacks": ["small"]}
    overrides = {"backends": backends, "models": models}
    with run_gateway(tmp_path_factory.mktemp("gateway"), _vllm, _faults, overrides) as gateway:
        yield gateway.create_client


@pytest.fixture
def mocks(_mocks):
    _mocks.reset()
    return _mocks


@pytest.fixture
def client(_client, mocks):
    return _client()


def test_every_server_type_has_a_row_and_a_mock():
    assert {*get_args(ServerType)} - {"vllm", "llama.cpp", "other"} == {*CAPABILITIES} == {*SERVERS}


@every_server
def test_forced_tool_call(client, mocks, server):
    named_choice = {"type": "function", "function": {"name": "maps.find"}}
    for choice, expected_name in (named_choice, "maps.find"), ("required", "f"):
        response = CHAT.send_request(
            client, model=server, tools=["f", "maps.find"], tool_choice=choice
        )
        assert (response.text, response.calls) == ("", [(expected_name, ARGUMENTS)])
        assert response.finish_reason == "tool_calls"


@every_server
def test_tool_loop_with_reasoning(client, mocks, server):
    expected_reasoning = REASONING if SERVERS[server].shows_reasoning else ""
    history = [{"role": "user", "content": "call"}]
    options = {"model": server, "tools": ["f"], "reasoning_effort": "medium", "stream": True}
    first = CHAT.send_request(client, history=history, **options)
    assert (first.reasoning, first.text) == (expected_reasoning, "")
    assert first.calls == [("f", ARGUMENTS)]
    history += CHAT.build_tool_turns(first, ["It is sunny."])
    second = CHAT.send_request(client, history=history, **options)
    assert (second.reasoning, second.text) == (expected_reasoning, "It is sunny.")
    assert second.prompt_tokens == PROMPT_TOKENS
    is_replayed = server in ("ollama", "sglang", "openrouter", "deepseek", "mistral")
    assert (REASONING in json.dumps(mocks.bodies[-1])) == is_replayed
    assert server == "openai" or not mocks.rejections  # its rules depend on the model


@every_server
def test_history_from_another_provider(client, server):
    call = {"id": "c" * 60, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "Done."},
        {"role": "user", "content": "And now?"},
    ]
    assert CHAT.send_request(client, model=server, history=history, tools=["f"]).text == ANSWER


@every_server
def test_structured_output(client, server):
    for response_format in JSON_SCHEMA, {"type": "json_object"}:
        response = CHAT.send_request(client, model=server, response_format=response_format)
        assert json.loads(response.text) == ARGUMENTS
    response = CHAT.send_request(
        client, "call", model=server, response_format=JSON_SCHEMA, tools=["f"]
    )
    assert response.calls == [("f", ARGUMENTS)]


@every_server
def test_truncated_response(client, mocks, server):
    response = CHAT.send_request(client, "long", model=server, limit=300, reasoning_effort="none")
    assert (response.reasoning, response.text) == ("", make_words(300))
    assert (response.finish_reason, response.completion_tokens) == ("length", 300)
    assert (response.prompt_tokens, mocks.rejections) == (PROMPT_TOKENS, [])


@every_server
def test_sampling_options_are_accepted_without_retry(client, mocks, server):
    options = {"model": server, "reasoning_effort": "none", "seed": 5, "logit_bias": {"1": 1}}
    for sampling in (
        {"temperature": 2, "top_p": 1, "top_k": 0, "presence_penalty": 1},
        {"temperature": 0, "top_p": 0.5, "frequency_penalty": 1},
    ):
        assert CHAT.send_request(client, **options, **sampling).text == ANSWER
    assert not mocks.rejections


@pytest.mark.parametrize("server", ["openai", "gemini", "mistral"])
def test_unknown_server_is_retried_without_rejected_fields_and_caches_them(client, mocks, server):
    options = {"model": f"other-{server}", "seed": 5, "reasoning_effort": "high"}
    assert CHAT.send_request(client, **options).text == ANSWER
    assert mocks.rejections
    token_limit = mocks.bodies[0]["max_tokens"]
    mocks.reset()
    assert CHAT.send_request(client, **options).text == ANSWER
    (body,) = mocks.bodies
    assert body.get("max_completion_tokens", body.get("max_tokens")) == token_limit


def test_field_rejected_with_reasoning_is_still_sent_without_reasoning(client, mocks):
    for effort in "low", "none":
        CHAT.send_request(client, model="openai", temperature=0.5, reasoning_effort=effort)
    assert [body.get("temperature") for body in mocks.bodies[-2:]] == [None, 0.5]


def test_value_out_of_range_is_reported_and_not_retried(client, mocks):
    response = CHAT.post(client, model="other-tgi", top_p=1)
    assert parse_error(response)[::2] == (
        400,
        "The model refused the request: `top_p` must be > 0.0 and < 1.0",
    )
    assert len(mocks.bodies) == 1


def test_rate_limit_with_status_413_uses_the_fallback(client, mocks, vllm):
    mocks.error = 413, {"error": GROQ_RATE_LIMIT}
    assert CHAT.send_request(client, model="with-fallback").text == DEFAULT_TEXT
    response = CHAT.post(client, model="groq")
    assert (response.status_code, "org_" in response.text) == (503, False)


@pytest.mark.parametrize(
    "error",
    [
        [{"error": {"message": "API key not valid. Please pass a valid secret."}}],
        {"error": {"message": "Your organization secret must be verified to stream messages."}},
        {"error": {"message": "Your credit balance is too low for this prompt, secret."}},
        {"message": "Invalid model: secret"},
        {"error": "User location secret is not supported for the API use."},
        {"error": {"message": "Provider returned error"}, "user_id": "secret"},
    ],
)
def test_error_about_the_operator_reaches_neither_client_nor_log(client, mocks, caplog, error):
    mocks.error = 400, error
    response = CHAT.post(client, model="openrouter")
    assert response.status_code == 502
    backend_errors = wait_for_request_log(caplog, response)["backend_errors"]
    assert "status 400" in backend_errors[0]
    assert "secret" not in response.text + str(backend_errors)


@pytest.mark.parametrize(
    ("error", "expected_cause"),
    [
        ([{"error": {"message": "Invalid schema. https://x.example/p/1"}}], "Invalid schema."),
        ({"error": f"hub.example/{UPSTREAM_MODEL}:q4 has no tools"}, "the model has no tools"),
        ({"error": {"metadata": {"raw": '{"message": "Bad image"}'}}, "user_id": "u"}, "Bad image"),
    ],
)
def test_error_about_the_request_reaches_the_client(client, mocks, error, expected_cause):
    mocks.error = 400, error
    status, _, message = parse_error(CHAT.post(client, model="openrouter"))
    assert (status, message) == (400, f"The model refused the request: {expected_cause}")


@pytest.mark.parametrize(
    ("message", "expected_status"),
    [
        ("Invalid schema for function 'get_credit': In context=('properties', 'billing')", 400),
        ("invalid JSON schema for tool get_credit: /properties/rate_limit", 400),
        ("This prompt for 'get_credit' exceeds your billing limit", 502),
        ("Tool 'get_credit' is disabled for `org_01secret`", 502),
    ],
)
def test_names_in_the_clients_tools_do_not_classify_an_error(
    client, mocks, message, expected_status
):
    mocks.error = 400, {"error": {"message": message}}
    schema = {"type": "object", "properties": {"billing": {}, "rate_limit": {}}}
    tool = {"type": "function", "function": {"name": "get_credit", "parameters": schema}}
    status, _, text = parse_error(CHAT.post(client, model="openai", tools=[tool]))
    assert (status, message in text) == (expected_status, expected_status == 400)


def test_gateways_own_rejection_keeps_its_code(client, mocks):
    mocks.error = 500, {"error": {"message": "image input is not supported"}}
    error = CHAT.post(client, model="other-openai").json()["error"]
    assert (error["code"], "refused" in error["message"]) == ("unreadable_image", False)


@pytest.mark.parametrize(
    "message",
    [
        "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens and 9",
        "`inputs` must have less than 4096 tokens. Given: 5000",
        "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
    ],
)
def test_context_overflow_reports_the_servers_counts(client, mocks, message):
    mocks.error = 422, {"error": message}
    status, _, text = parse_error(CHAT.post(client, model="tgi"))
    assert status == 400
    assert ("5000" in text.replace(",", ""), "4096" in text.replace(",", "")) == (True, True)
    assert "refused" not in text


@pytest.mark.parametrize(
    ("url", "owner", "expected_type"),
    [
        ("https://api.openai.com/v1", "system", "openai"),
        ("https://API.groq.com:443/openai/v1", None, "groq"),
        ("https://api.deepseek.com/v1", None, "deepseek"),
        ("https://api.mistral.ai/v1", None, "mistral"),
        ("https://openrouter.ai/api/v1", None, "openrouter"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "google", "gemini"),
        ("http://localhost:11434/v1", "someone", "ollama"),
        ("http://[::1]:1234/v1", None, "lmstudio"),
        ("http://127.0.0.1:30000/v1", None, "sglang"),
        ("http://127.0.0.1:30000/v1", "vllm", "vllm"),
        ("https://llm.example.com/v1", "library", "ollama"),
        ("https://api.openai.com.example.com/api.groq.com", "someone", "other"),
        ("http://127.0.0.1:41234/v1", None, None),
    ],
)
def test_server_type_follows_from_url_and_owner(url, owner, expected_type):
    assert identify_server_type(url, owner) == expected_type


def test_sandbox_calls_server_on_known_port_as_url_backend(mocks, monkeypatch):
    port = int(mocks.url.rpartition(":")[2])
    monkeypatch.setitem(CAPABILITIES, "ollama", replace(CAPABILITIES["ollama"], default_port=port))
    with ModelServer(f"{mocks.url}/ollama/v1", UPSTREAM_MODEL) as server:
        config = localize_config(load_config(ROOT / "gateway.toml"), server, has_bedrock=False)
        assert server.fetch_server_info().server_type == "ollama"
    assert config.backends["small"].url == server.url
