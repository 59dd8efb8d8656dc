"""The real app on the Lambda runtime, as a second instance that shares a sandbox's table."""

import json
from itertools import chain

import pytest

from tests.runtime.runtime_api import (
    API_HANDLER,
    link_source_layers,
    make_proxy_event,
    run_function,
)
from tests.support import ROOT, wait_until
from tests.support.steps import Gate, Pause

_ENDPOINT_VARIABLES = {
    "AWS_ENDPOINT_URL_DYNAMODB": "dynamodb",
    "AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME": "sagemaker-runtime",
}


@pytest.fixture(scope="module")
def function(_gateway, tmp_path_factory):
    layers = link_source_layers(
        tmp_path_factory.mktemp("opt"), ROOT / "layers/gateway/shannon_gateway"
    )
    environment = {
        name: _gateway.aws.get_client(service).meta.endpoint_url
        for name, service in _ENDPOINT_VARIABLES.items()
    } | {
        "AWS_ENDPOINT_URL": _gateway.url,  # rejects calls to any other service
        "SHANNON_CATALOG": str(ROOT / "gateway.toml"),
        "SHANNON_TABLE": _gateway.table,
        "SHANNON_ENDPOINTS": json.dumps({"small": ["small"]}),
        "SHANNON_MEDIA_FUNCTION": "media",
        "SHANNON_SERVICE": "test",
    }
    with run_function(layers, ROOT / "functions/api", API_HANDLER, environment) as function:
        yield function


def invoke_chat(function, api_client, *, stream):
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": stream}
    headers = {
        "Authorization": f"Bearer {api_client.api_key}",
        "Content-Type": "application/json",
        "X-Request-Id": api_client.account_id,
    }
    return function.invoke(
        make_proxy_event("POST", "/v1/chat/completions", json.dumps(body), headers)
    )


def wait_for_log_line(function, api_client):
    def find_log_lines():
        entries = map(json.loads, function.read_log().splitlines())
        return [line for line in entries if line.get("request_id") == api_client.account_id]

    [line] = wait_until(find_log_lines)
    assert "unhandled failure" not in function.read_log()
    return line


def get_only_usage_record(api_client):
    """Return the only usage record. Assert that it was charged and that nothing is reserved."""
    [record] = api_client.http.get("/v1/usage").json()["data"]
    balance = api_client.get_balance()
    assert (balance["balance"], balance["reserved"]) == (20_000_000 - record["cost"], 0)
    return record


@pytest.mark.parametrize("stream", [False, True], ids=["non_streaming", "streaming"])
def test_cancellation_from_another_instance_stops_generation(function, api_client, vllm, stream):
    gate = Gate()
    vllm.queue_script("one two three", gate, " four")
    invocation = invoke_chat(function, api_client, stream=stream)
    wait_until(lambda: gate.arrival_count, 60)
    assert api_client.http.post(f"/v1/requests/{api_client.account_id}/cancel").status_code == 200
    response = invocation.read_body()
    assert (b'"completion_tokens":3' in response, b"four" in response) == (True, False)
    assert wait_for_log_line(function, api_client)["outcome"] == "cancelled"
    record = get_only_usage_record(api_client)
    assert (record["status"], record["cost"]) == ("cancelled", vllm.last_request.prompt_tokens + 3)


def test_client_disconnect_is_logged_as_abandoned_without_crash(function, api_client, vllm):
    vllm.queue_script(*chain.from_iterable((" word", Pause(0.02)) for _ in range(3000)))
    invocation = invoke_chat(function, api_client, stream=True)
    assert any(b"word" in data for data in invocation.iter_chunks())
    invocation.should_disconnect = True
    line = wait_for_log_line(function, api_client)
    assert (line["outcome"], "crash" in line) == ("abandoned", False)
    record = get_only_usage_record(api_client)
    assert (record["status"], record["cost"]) == ("abandoned", line["Cost"])
    assert 0 < record["completion_tokens"] < 3000
