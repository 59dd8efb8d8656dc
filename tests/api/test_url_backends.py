"""Tests of URL backends: vLLM, llama.cpp and other OpenAI-compatible servers."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from shannon_gateway.clients import http
from tests.api.dialects import (
    CHAT,
    HOSTED,
    TIER_3,
    every_dialect,
    get_last_usage_record,
    make_words,
    parse_error,
)
from tests.support.log_lines import wait_for_request_log
from tests.support.scripted_vllm import MODEL, ScriptedVllm
from tests.support.steps import (
    Chunk,
    Delta,
    End,
    Finish,
    Gate,
    HttpError,
    NoUsage,
    Reasoning,
    ToolCall,
)

HISTORY = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Yes?", "reasoning_content": "Hm."},
    {"role": "user", "content": "Go"},
]


@pytest.fixture
def remote():
    with ScriptedVllm() as server:
        yield server


def build_remote_config(url, **keys):
    backend = {"url": url, "model": MODEL, "context_window": 131_072, **keys}
    return {
        "backends": {"remote": backend},
        "models": {model: {"backend": "remote", "fallbacks": []} for model in (HOSTED, TIER_3)},
    }


@every_dialect
def test_vllm_url_backend_receives_vllm_fields(make_gateway, remote, vllm, caplog, dialect):
    api_client = make_gateway(
        build_remote_config(remote.url, reasoning_parser="qwen3")
    ).create_client()
    remote.queue_script(Reasoning("Hm."), "Yes", ToolCall("f", {"a": 1}))
    response = dialect.send_request(api_client, tools=["f"], stream=True)
    assert (response.reasoning, response.text, response.calls) == ("Hm.", "Yes", [("f", {"a": 1})])
    assert {"cache_salt", "priority", "thinking_token_budget"} < remote.last_request.body.keys()
    count_response = dialect.count_tokens(api_client, tools=["f"])
    assert count_response.json()["input_tokens"] == response.prompt_tokens
    assert (wait_for_request_log(caplog, count_response)["backend"], len(remote.requests)) == (
        "remote",
        1,
    )
    assert not vllm.requests


@pytest.mark.parametrize(("owner", "keys"), [("example", {}), ("vllm", {"server": "other"})])
def test_other_server_receives_only_openai_fields(make_gateway, remote, owner, keys):
    remote.owner = owner
    api_client = make_gateway(
        build_remote_config(remote.url, reasoning_parser="qwen3", **keys)
    ).create_client()
    response = CHAT.send_request(api_client, history=HISTORY, tools=["f"])
    assert CHAT.count_tokens(api_client, history=HISTORY, tools=["f"]).json() == {
        "input_tokens": response.prompt_tokens
    }
    for request in remote.requests:
        assert request.body.keys() <= CompletionCreateParamsStreaming.__annotations__.keys()
        assert request.body["messages"][1] == {"role": "assistant", "content": "Yes?"}
    assert remote.requests[0].body["stream_options"] == {"include_usage": True}
    assert (remote.tokenize_requests, get_last_usage_record(api_client)["cost"]) == (
        [],
        response.cost,
    )


def test_truncated_response_without_usage_costs_less_than_complete_one(make_gateway, remote):
    api_client = make_gateway(build_remote_config(remote.url, server="other")).create_client()
    remote.queue_script(make_words(50), " STOP")
    complete = CHAT.send_request(api_client, make_words(2000))
    remote.queue_script(NoUsage, make_words(50), " STOP", make_words(600), Gate())
    truncated = CHAT.send_request(api_client, make_words(2000), stop="STOP")
    assert (truncated.completion_tokens, truncated.prompt_tokens) == (51, complete.prompt_tokens)
    assert truncated.cached_tokens == remote.last_request.cached_tokens > 0
    assert remote.last_request.body["max_tokens"] == 1
    assert 0 < truncated.cost < complete.cost
    assert remote.requests[1].disconnected.wait(20)


@pytest.mark.parametrize("prompt", ["x" * 20_000, " w" * 2000], ids=["long tokens", "short tokens"])
def test_stop_string_is_billed_by_usage_of_last_chunk(make_gateway, remote, prompt):
    api_client = make_gateway(build_remote_config(remote.url, server="other")).create_client()
    remote.respond = lambda body: [" elephantine" * 10, " STOP", " elephantine" * 10]
    complete = CHAT.send_request(api_client, prompt, model=TIER_3)
    truncated = CHAT.send_request(api_client, prompt, model=TIER_3, stop="STOP")
    assert (truncated.prompt_tokens, truncated.completion_tokens) == (complete.prompt_tokens, 11)
    assert truncated.cost < complete.cost
    assert len(remote.requests) == 2


def test_response_truncated_long_before_its_usage_is_billed_at_its_limit(make_gateway, remote):
    api_client = make_gateway(build_remote_config(remote.url, server="other")).create_client()
    remote.queue_script(NoUsage, " bridge" * 900, Gate())
    truncated = CHAT.send_request(api_client, model=HOSTED, limit=256)
    assert (truncated.finish_reason, truncated.completion_tokens) == ("length", 256)


def test_llama_cpp_receives_its_own_field_names(make_gateway, remote):
    remote.owner = "llamacpp"
    api_client = make_gateway(
        build_remote_config(remote.url, reasoning_parser="qwen3")
    ).create_client()
    CHAT.send_request(api_client, history=HISTORY, reasoning_effort="low")
    body = remote.last_request.body
    assert body["messages"][1] == HISTORY[1]
    assert (body["thinking_budget_tokens"], body["timings_per_token"]) == (1024, True)
    assert not {"cache_salt", "priority", "thinking_token_budget"} & body.keys()


def test_backend_key_is_read_from_secret_and_not_logged(make_gateway, remote, monkeypatch, caplog):
    remote.api_key = "the-backends-key"
    api_client = make_gateway(
        build_remote_config(remote.url, key_secret="prod/llm-key", server="vllm")
    ).create_client()
    failed_response = CHAT.post(api_client)
    assert parse_error(failed_response)[0] == 502
    (error,) = wait_for_request_log(caplog, failed_response)["backend_errors"]
    assert error == "remote: its key could not be read: ResourceNotFoundException"
    monkeypatch.setenv("SHANNON_SECRET_PROD_LLM_KEY", "the-backends-key\n")
    ok_response = CHAT.post(api_client)
    assert ok_response.status_code == 200
    assert "the-backends-key" not in str(wait_for_request_log(caplog, ok_response))


def test_thinking_budget_is_omitted_after_server_rejects_it(make_gateway, vllm):
    api_client, vllm.reasoning_parser = make_gateway().create_client(), False
    for _ in range(2):
        assert CHAT.send_request(api_client).text == "Hello from the model."
    assert ["thinking_token_budget" in request.body for request in vllm.requests] == [
        True,
        False,
        False,
    ]


def test_adapter_name_is_sent_for_generation_and_token_count(make_gateway, vllm):
    adapter_model = {"profile": "1.6", "backend": "small", "adapter": "legal", "price": 1}
    backends = {"small": {"vllm": {"enable_lora": True, "lora_modules": "legal=example/legal"}}}
    api_client = make_gateway(
        {"models": {"law": adapter_model}, "backends": backends}
    ).create_client()
    vllm.adapters = ["legal"]
    CHAT.send_request(api_client, model="law")
    CHAT.count_tokens(api_client, model="law")
    CHAT.send_request(api_client)
    model_names = [request.body["model"] for request in (*vllm.tokenize_requests, *vllm.requests)]
    assert model_names == ["legal", "legal", MODEL]


def test_other_server_receives_effort_until_it_rejects_it(make_gateway, remote):
    api_client = make_gateway(
        build_remote_config(remote.url, server="other", reasoning_parser="qwen3")
    ).create_client()
    CHAT.send_request(api_client, reasoning_effort="off")
    remote.queue_script(HttpError(400, '"llama3" does not support thinking'))
    for _ in range(2):
        assert CHAT.send_request(api_client).text == "Hello from the model."
    efforts = [request.body.get("reasoning_effort") for request in remote.requests]
    assert efforts == ["none", "high", None, None]


def test_rejection_quoting_client_input_does_not_disable_thinking_budget(api_client, vllm):
    for _ in range(2):
        vllm.queue_script(HttpError(400, "Bad schema: thinking_token_budget"))
    assert CHAT.post(api_client).status_code == 400
    CHAT.send_request(api_client)
    assert "thinking_token_budget" in vllm.last_request.body


def test_other_server_finish_reasons_are_mapped(make_gateway, remote):
    api_client = make_gateway(build_remote_config(remote.url, server="other")).create_client()
    for script, text, finish_reason in (
        (["Half of", Finish("content_filter")], "Half of", "length"),
        ([Delta({"refusal": "I will not."})], "I will not.", "stop"),
        (["All", Chunk({"choices": [{"finish_reason": "eos"}]}), End], "All", "stop"),
    ):
        remote.queue_script(*script)
        response = CHAT.send_request(api_client, stream=True)
        assert (response.text, response.finish_reason) == (text, finish_reason)


def test_reasoning_counted_only_in_total_tokens_is_billed(make_gateway, remote):
    api_client = make_gateway(build_remote_config(remote.url, server="other")).create_client()
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 511}
    remote.queue_script(NoUsage, "Hi", Chunk({"choices": [], "usage": usage}))
    assert CHAT.send_request(api_client).completion_tokens == 501


def test_token_count_is_rejected_for_backend_with_token_price(make_gateway, remote):
    price = {"input": 0.1, "output": 0.2}
    api_client = make_gateway(
        build_remote_config(remote.url, server="other", price=price)
    ).create_client()
    assert "cannot count" in parse_error(CHAT.count_tokens(api_client))[2]
    assert not remote.requests


class Http10Handler(BaseHTTPRequestHandler):
    """An HTTP/1.0 server that rejects GET with 403 and ends a body by closing the connection."""

    def do_GET(self):
        self.send_error(403)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n")
        self.send_response(200)
        self.end_headers()
        chunk = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\r\n\r\ndata: [DONE]".encode())

    def log_message(self, *_):
        pass


def test_https_requires_trusted_certificate(make_gateway, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with HTTPServer(("127.0.0.1", 0), Http10Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        api_client = make_gateway(
            build_remote_config(f"https://127.0.0.1:{server.server_port}")
        ).create_client()
        assert CHAT.post(api_client).status_code == 502
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setattr(http, "_get_tls_context", http._get_tls_context.__wrapped__)
        assert CHAT.send_request(api_client).text == "Hi"
        server.shutdown()
