"""llama.cpp and SmolLM2, as `serve` sets them up. The first run downloads both."""

import signal
from functools import partial
from typing import Literal

import httpx
import openai
import psutil
import pytest
from pydantic import BaseModel

from shannon_cli.sandbox.downloads import resolve_model_file
from tests.support import wait_until
from tests.support.processes import ServeProcess, run_command

HOSTED = "DeepSeek-V4-Flash-0731-W4A16-AUTOROUND-REAP"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+k"
    "cQAAAABJRU5ErkJggg=="
)

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServeProcess(data_dir=tmp_path_factory.mktemp("real"), start_seconds=500) as running:
        yield running


@pytest.fixture
def api_client(server):
    return server.create_client_with_key(server.api_key)


def test_the_sdk_streams_a_real_answer_and_the_balance_shows_its_cost(server, api_client):
    assert "SmolLM2-135M-Instruct" in server.read_output()
    before = api_client.get_balance()["balance"]
    request = {"model": "shannon-1.6-lite", "messages": QUESTION, "temperature": 0}
    with api_client.openai.chat.completions.stream(**request, max_tokens=30) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        usage = stream.get_final_completion().usage
    assert "Paris" in "".join(deltas)
    assert (
        before - api_client.get_balance()["balance"] == usage.balance_tokens == usage.total_tokens
    )
    counted = api_client.http.post("/v1/chat/completions/count_tokens", json=request).json()
    assert counted == {"input_tokens": usage.prompt_tokens}


def test_response_ended_by_a_stop_string_is_billed_by_the_model_token_count(api_client):
    request = {"model": HOSTED, "messages": QUESTION, "temperature": 0}
    response = api_client.openai.chat.completions.create(**request, stop=["Paris"])
    counted = api_client.http.post("/v1/chat/completions/count_tokens", json=request).json()
    assert response.choices[0].message.content == "The capital of France is "
    assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (
        counted["input_tokens"],
        6,
    )


class Place(BaseModel):
    city: Literal["Paris", "Lyon"]


class Forecast(BaseModel):
    place: Place


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "sky"}}])
def test_a_forced_tool_is_called_and_its_result_is_read(api_client, choice):
    function = {"name": "sky", "parameters": Forecast.model_json_schema()}
    tools = [{"type": "function", "function": function}]
    create_completion = partial(
        api_client.openai.chat.completions.create, model=HOSTED, tools=tools, temperature=0
    )

    first = create_completion(messages=QUESTION, tool_choice=choice, max_tokens=256)

    [call] = first.choices[0].message.tool_calls
    assert (call.function.name, first.choices[0].finish_reason) == ("sky", "tool_calls")
    Forecast.model_validate_json(call.function.arguments)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    history = [*QUESTION, first.choices[0].message, result]
    second = create_completion(messages=history, stop=[" "])
    assert second.usage.prompt_tokens > first.usage.prompt_tokens + 20


def test_context_overflow_message_triggers_agent_compaction(api_client):
    with pytest.raises(openai.BadRequestError, match=r"too long: 9\d{3} tokens > 8192 maximum"):
        api_client.openai.chat.completions.create(
            model=HOSTED, messages=[{"role": "user", "content": " word" * 9000}]
        )


def test_image_is_rejected_with_a_non_retryable_400(api_client):
    response = api_client.post_chat(
        [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    )
    assert (response.status_code, "reads only text" in response.text) == (400, True)


def test_llama_listens_on_loopback_and_needs_a_key(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    [llama] = [child for child in children if child.name() == "llama-server"]
    [address] = [
        connection.laddr for connection in llama.net_connections() if connection.status == "LISTEN"
    ]
    assert address.ip == "127.0.0.1"
    url = f"http://127.0.0.1:{address.port}/v1/chat/completions"
    assert httpx.post(url, json={"messages": QUESTION}, timeout=60).status_code == 401


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_the_server(server, serve, stop_signal):
    other = serve("--model", resolve_model_file(None), "--context-window", 512, backend_url=None)
    children = psutil.Process(other.process.pid).children(recursive=True)
    assert "llama-server" in [child.name() for child in children]
    other.stop(stop_signal)
    assert wait_until(lambda: not any(map(is_process_alive, children)))


def is_process_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_invalid_model_file_is_reported(server, tmp_path):
    (tmp_path / "notes.gguf").write_text("not a model")
    result = run_command(
        "serve", "--data-dir", tmp_path / "data", "--model", tmp_path / "notes.gguf"
    )
    assert result.returncode == 1
    assert "llama.cpp could not run" in result.stderr
    assert "notes.gguf (exit code 1). It must be a GGUF model" in result.stderr


@pytest.mark.parametrize(
    "name",
    [
        "owner/repo/small/model.gguf",
        "owner/repo:small/model.gguf",
        "https://huggingface.co/owner/repo/resolve/main/small/model.gguf?download=true",
    ],
)
def test_a_hub_model_is_found_in_the_hubs_cache_without_the_network(name, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", None)
    repository = tmp_path / "models--owner--repo"
    cached = repository / "snapshots/abc/small/model.gguf"
    for path in (cached, repository / "refs/main"):
        path.parent.mkdir(parents=True)
        path.write_text("abc")
    assert resolve_model_file(name) == cached
