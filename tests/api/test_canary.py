"""A model's `canary`: routing, the model list and `check`."""

import json

import pytest
from click.testing import CliRunner

from shannon_cli.main import main
from shannon_gateway.config import load_config
from shannon_gateway.config.vllm_server import list_vllm_servers
from shannon_gateway.conversation import Message, Request
from shannon_gateway.generation.planner import create_plan
from tests.support.gateway import write_config

TIER, HOSTED = "shannon-1.6-lite", "Qwen3.5-4B"
CANDIDATE = {
    "weights": "Qwen/Qwen3.5-9B",
    "instance_type": "ml.g6e.xlarge",
    "context_window": 8192,
    "tool_parser": "qwen3_coder",
    "reasoning_parser": "qwen3",
}


def make_overrides(percent, model=TIER, backend="candidate", candidate=CANDIDATE):
    canary = None if percent is None else {"backend": backend, "percent": percent}
    return {"backends": {"candidate": candidate}, "models": {model: {"canary": canary}}}


def load_canary_config(directory, percent):
    return load_config(write_config(directory / "gateway.toml", make_overrides(percent)))


def test_conversation_stays_on_one_backend(make_gateway, vllm, faults, monkeypatch):
    monkeypatch.setattr(
        "shannon_gateway.accounts.api_keys.generate_account_id", lambda: "acct_" + "0" * 16
    )
    client = make_gateway(make_overrides(50)).create_client()
    vllm.respond = lambda body: ["Hello"]
    endpoints = set()
    for text in "abcd":
        faults.reset()
        first = client.openai.responses.create(model=TIER, input=text)
        client.openai.responses.create(model=TIER, input="More", previous_response_id=first.id)
        turns = [("user", text), ("assistant", "Hello"), ("user", "Again")]
        messages = [{"role": role, "content": content} for role, content in turns]
        client.openai.chat.completions.create(model=TIER, messages=messages)
        client.anthropic.messages.count_tokens(model=TIER, messages=messages, system="Be brief.")
        calls = [call.endpoint for call in faults.calls if call.endpoint]
        assert calls == [calls[0]] * 4
        endpoints.add(calls[0])
    assert endpoints == {"small", "candidate"}
    assert client.http.get(f"/v1/models/{TIER}").json()["context_window"] == 8192


def test_canary_uses_the_fallbacks_of_its_model(make_gateway, faults):
    overrides = make_overrides(100)
    overrides["models"][TIER]["fallbacks"] = ["small"]
    client = make_gateway(overrides).create_client()
    faults.fail_sagemaker("no capacity", endpoint="candidate")
    assert client.post_chat(model=TIER).status_code == 200
    assert [call.endpoint for call in faults.calls if call.endpoint] == ["candidate", "small"]


def test_raising_percent_moves_conversations_only_to_the_canary(tmp_path):
    requests = [Request(model=TIER, messages=[Message("user", [str(i)])]) for i in range(1000)]
    previous_indexes = set()
    for percent, tolerance in ((0, 0), (10, 30), (50, 50), (100, 0)):
        config = load_canary_config(tmp_path, percent)
        indexes = {
            index
            for index, request in enumerate(requests)
            if create_plan(request, TIER, config, "acct").model.backend == "candidate"
        }
        assert len(indexes) == pytest.approx(percent * 10, abs=tolerance)
        assert indexes >= previous_indexes
        previous_indexes = indexes


def test_going_back_replaces_no_endpoint(tmp_path):
    with_canary, at_zero, removed = (
        {
            server.name: server.build_endpoint_name("stack")
            for server in list_vllm_servers(load_canary_config(tmp_path, percent))
        }
        for percent in (50, 0, None)
    )
    assert with_canary.keys() >= {"small", "candidate"}
    assert with_canary == at_zero == removed


def run_check(directory, overrides, *options):
    path = write_config(directory / "gateway.toml", overrides)
    return CliRunner().invoke(main, ["check", "--config", str(path), *options])


def test_check_lists_the_canary_and_its_quota(tmp_path):
    report = json.loads(run_check(tmp_path, make_overrides(5), "--json").stdout)
    assert report["canaries"] == [{"model": TIER, "backend": "candidate", "percent": 5}]
    assert report["quotas"]["SageMaker: ml.g6e.xlarge for endpoint usage"] >= 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (make_overrides(101), "canary.percent: expected less than or equal to 100"),
        (make_overrides(5, backend="missing"), "canary.backend: expected one of"),
        (make_overrides(5, backend="small"), "canary.backend: expected a backend other than"),
        (make_overrides(5, HOSTED), "canary.backend: expected a backend with this hosted model's"),
        (
            make_overrides(5, candidate={"context_window": 8192}),
            "canary.backend: expected a deployed backend",
        ),
        (
            make_overrides(
                5,
                HOSTED,
                candidate={
                    "url": "https://a.example/v1",
                    "model": HOSTED,
                    "accepts": [],
                    "context_window": 8192,
                },
            ),
            "canary.backend: expected a backend that supports what the model accepts",
        ),
        (
            make_overrides(
                5,
                candidate={key: value for key, value in CANDIDATE.items() if key != "tool_parser"},
            ),
            "canary.backend: expected a backend that supports tools",
        ),
    ],
)
def test_check_rejects_an_invalid_canary(tmp_path, overrides, message):
    result = run_check(tmp_path, overrides)
    assert result.exit_code == 1
    assert message in result.output
