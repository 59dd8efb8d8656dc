"""The SageMaker emulator in front of the scripted vLLM, through botocore."""

import json
import socket
from contextlib import closing, contextmanager
from functools import cache

import boto3
import pytest
from botocore.config import Config
from botocore.eventstream import ChecksumMismatch
from botocore.exceptions import ClientError, EventStreamError
from urllib3.exceptions import ProtocolError

from shannon_cli.sandbox.emulators.sagemaker import SageMaker
from shannon_cli.sandbox.emulators.server import serve_emulators
from shannon_cli.sandbox.upstream import ModelServer, parse_base_url
from tests.support import wait_until
from tests.support.scripted_vllm import MODEL, ScriptedVllm
from tests.support.steps import Disconnect, End, Gate, HttpError, Raw, Reasoning, ToolCall

MESSAGES = [{"role": "user", "content": "Hi"}]
USAGE = {"include_usage": True, "continuous_usage_stats": True}


@cache
def get_boto3_client(url):
    """Return a plain boto3 client, to validate frames independently of the gateway's decoder."""
    config = Config(retries={"total_max_attempts": 1})
    return boto3.client("sagemaker-runtime", endpoint_url=url, config=config)


def invoke_endpoint(aws, route="/v1/chat/completions", **fields):
    client = get_boto3_client(aws.get_client("sagemaker-runtime").meta.endpoint_url)
    return client.invoke_endpoint_with_response_stream(
        EndpointName="small",
        CustomAttributes=f"route={route}",
        Body=json.dumps({"messages": MESSAGES} | fields),
    )["Body"]


def read_payload(stream):
    return b"".join(event["PayloadPart"]["Bytes"] for event in stream)


def stream_chat(aws, **fields):
    with closing(invoke_endpoint(aws, stream=True, **fields)) as stream:
        *frames, done, _ = read_payload(stream).split(b"\n\n")
    assert done == b"data: [DONE]"
    return [json.loads(frame.removeprefix(b"data: ")) for frame in frames]


def join_deltas(chunks, field="content"):
    return "".join(choice["delta"].get(field, "") for c in chunks for choice in c["choices"])


@contextmanager
def run_sagemaker_emulator(url, **options):
    with (
        ModelServer(url, **options) as server,
        serve_emulators({"sagemaker-runtime": SageMaker(server)}) as aws,
    ):
        yield aws


def test_bytes_are_forwarded_unchanged_and_unbuffered(local_aws, vllm):
    gate = Gate()
    vllm.queue_script(Raw(b"data: one\r\n\r\ndata: \xc3"), gate, Raw(b"\xa9\n\n"), End)
    events = iter(invoke_endpoint(local_aws, stream=True))
    assert next(events)["PayloadPart"]["Bytes"] == b"data: one\r\n\r\ndata: \xc3"
    gate.open()
    assert read_payload(events) == b"\xa9\n\n"


def test_the_servers_own_model_name_is_added_to_the_body(local_aws, vllm):
    stream_chat(local_aws, seed=7)
    assert vllm.last_request.body == {
        "model": MODEL,
        "messages": MESSAGES,
        "stream": True,
        "seed": 7,
    }


def test_configured_model_name_and_api_key_are_used(vllm, caplog):
    vllm.api_key = "secret"
    with run_sagemaker_emulator(vllm.url, model=MODEL, api_key="secret") as aws:
        assert join_deltas(stream_chat(aws)) == "Hello from the model."
    with run_sagemaker_emulator(vllm.url) as aws, pytest.raises(ClientError):
        stream_chat(aws)
    with (
        run_sagemaker_emulator(vllm.url, model="other", api_key="secret") as aws,
        pytest.raises(ClientError),
    ):
        stream_chat(aws)
    assert "SHANNON_BACKEND_KEY" in caplog.messages[0]
    assert "--backend-model" in caplog.messages[1]


def test_upstream_rejection_becomes_a_model_error_with_its_message(local_aws, vllm):
    vllm.queue_script(HttpError(400, "Bad schema"))
    with pytest.raises(ClientError, match="ModelError") as rejection:
        stream_chat(local_aws)
    assert rejection.value.response["OriginalStatusCode"] == 400
    assert (
        json.loads(rejection.value.response["OriginalMessage"])["error"]["message"] == "Bad schema"
    )


def test_long_upstream_error_is_truncated(local_aws, vllm):
    vllm.queue_script(HttpError(400, "long " * 1000))
    with pytest.raises(ClientError) as rejection:
        stream_chat(local_aws)
    response = rejection.value.response
    assert len(response["OriginalMessage"]) == len(response["Error"]["Message"]) == 2048


@pytest.mark.parametrize("before", [[], ["Some text"]])
def test_upstream_disconnect_becomes_a_stream_error_after_the_sent_data(local_aws, vllm, before):
    vllm.queue_script(*before, Disconnect)
    received = []
    stream = invoke_endpoint(local_aws, stream=True)
    with closing(stream), pytest.raises(EventStreamError, match="ModelStreamError"):
        received.extend(stream)
    assert (b" text" in read_payload(received)) == bool(before)


def test_client_disconnect_closes_an_idle_upstream_stream(local_aws, vllm):
    vllm.queue_script("Some", Gate())
    stream = invoke_endpoint(local_aws, stream=True)
    next(iter(stream))
    stream.close()
    assert vllm.last_request.disconnected.wait(20)


@pytest.mark.parametrize("after", [[], [HttpError()]], ids=["headers sent", "no headers"])
def test_client_disconnect_closes_upstream_before_its_first_event(local_aws, vllm, after):
    gate = Gate()
    vllm.queue_script(gate, *after)
    url = parse_base_url(local_aws.get_client("sagemaker-runtime").meta.endpoint_url)
    body = json.dumps({"messages": MESSAGES, "stream": True})
    with socket.create_connection((url.hostname, url.port)) as gateway:
        head = f"POST {url.path}/endpoints/small/invocations-response-stream HTTP/1.1"
        head += "\r\nX-Amzn-SageMaker-Custom-Attributes: route=/v1/chat/completions"
        gateway.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: gate.arrival_count)
    assert vllm.last_request.disconnected.wait(20)


def test_upstream_may_start_late_and_restart():
    with ScriptedVllm() as first:
        port = parse_base_url(first.url).port
    with run_sagemaker_emulator(first.url) as aws:
        with pytest.raises(ClientError, match="ModelError"):
            stream_chat(aws)
        for _ in range(2):
            with ScriptedVllm(port) as server:
                assert join_deltas(stream_chat(aws)) == "Hello from the model."
                assert server.last_request.body["model"] == MODEL


def test_scripted_model_respects_thinking_budget_and_max_tokens(local_aws, vllm):
    vllm.queue_script(Reasoning("a b c d"), "one two", ToolCall("f", {"x": 1}))
    chunks = stream_chat(local_aws, thinking_token_budget=2, max_tokens=5, stream_options=USAGE)
    assert (join_deltas(chunks, "reasoning"), join_deltas(chunks)) == ("a b", "one two")
    assert chunks[-2]["choices"][0]["finish_reason"] == "length"
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [0, 1, 2, 3, 4, 5, 5]


def test_the_scripted_prefix_cache_is_split_by_salt(local_aws):
    def get_cached_tokens(salt):
        messages = [{"role": "user", "content": " word" * 40}]
        last = stream_chat(local_aws, messages=messages, cache_salt=salt, stream_options=USAGE)[-1]
        return last["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [get_cached_tokens("a"), get_cached_tokens("a"), get_cached_tokens("b")] == [0, 32, 0]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("no capacity", ClientError),
        ("stream error", EventStreamError),
        ("bad crc", ChecksumMismatch),
        ("cut", ProtocolError),
    ],
)
def test_injected_faults_reach_botocore(local_aws, faults, fault, error):
    faults.fail_sagemaker(fault, endpoint="small", after_events=2, times=1)
    with pytest.raises(error):
        stream_chat(local_aws)
    faults.set_max_part_bytes(1)
    assert join_deltas(stream_chat(local_aws)) == "Hello from the model."


def test_eof_inside_a_frame_raises_no_error(local_aws, faults):
    faults.fail_sagemaker("end inside frame", after_events=2)
    assert read_payload(invoke_endpoint(local_aws, stream=True)).count(b"\n\n") == 2


@pytest.mark.parametrize(
    "raw_url",
    ["host:8000", "http://host:8000/", " http://host:8000/v1/", "host:8000/v1/chat/completions"],
)
def test_backend_url_is_normalized(raw_url):
    assert parse_base_url(raw_url).geturl() == "http://host:8000/v1"
