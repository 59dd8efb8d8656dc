"""The `check` and `smoke` commands."""

import json
import re
import socket
import time
from contextlib import closing, contextmanager

import pytest
from click.testing import CliRunner

from shannon_cli.main import main
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_cli.smoke import checks, client
from shannon_gateway import errors
from shannon_gateway.api.app import create_app
from tests.support.gateway import write_config
from tests.support.processes import run_command
from tests.support.steps import ErrorFrame, Gate, Pause

COUNTING_STEPS = ["1,", Pause(0.03), " 2,", Pause(0.03), " 3"]


def invoke_cli(*args, **options):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **options)


def get_failures(result):
    return {
        check["check"]: check["detail"]
        for check in json.loads(result.stdout)["checks"]
        if not check["ok"]
    }


def test_check_shows_what_the_default_config_deploys(tmp_path):
    result = run_command("check", cwd=tmp_path)
    assert result.returncode == 0
    for substring in (
        "Qwen/Qwen3.5-4B",
        "xlarge for endpoint usage",
        "L-7A3DF611",
        "Not published",
    ):
        assert substring in result.stdout


def run_check_json(tmp_path, edits):
    return json.loads(
        invoke_cli("check", write_config(tmp_path / "c.toml", edits), "--json").stdout
    )


def test_check_sums_quotas_and_costs(tmp_path):
    small = {"min_instances": 1, "max_instances": 3, "instance_type": "ml.g5.2xlarge"}
    second = {"weights": "a/b", "context_window": 8192, "max_instances": 2}
    second["instance_type"] = ["ml.g5.2xlarge", "ml.g6e.xlarge"]
    result = run_check_json(tmp_path, {"backends": {"small": small, "second": second}})
    external_capacity = 96 * len(result["other_backends"])
    assert result["quotas"] == {
        "SageMaker: ml.g5.2xlarge for endpoint usage": 5,
        "SageMaker: ml.g6e.xlarge for endpoint usage": 2,
        "SageMaker: Number of instances across active endpoints (L-7A3DF611)": 5,
        # Backend capacity, two accounts' wait queues, and unreserved concurrency.
        "Lambda: concurrent executions": 3 * 96 + 2 * 384 + external_capacity + 2 * 120 + 100,
    }
    idle, busy = result["usd"]["idle_month"], result["usd"]["busy_month"]
    assert 5 < idle - 1.52 * 730 < 9
    assert busy - idle == pytest.approx((2 * 1.52 + 2 * 2.61) * 730 + 33)


def test_check_prices_warm_hours_including_startup_and_release(tmp_path):
    hours = {"days": "Mon-Fri", "start": "08:00", "end": "18:00", "time_zone": "UTC"}
    baseline = run_check_json(tmp_path, {})
    warm = run_check_json(
        tmp_path, {"backends": {"small": {"warm_hours": hours, "usd_per_hour": 2}}}
    )
    hours_per_month = 5 * 10.75 / 168 * 730
    assert warm["backends"][0]["warm_hours_a_month"] == round(hours_per_month)
    added = warm["usd"]["idle_month"] - baseline["usd"]["idle_month"]
    assert added == pytest.approx(2 * hours_per_month, abs=0.01)


def test_check_prints_a_fallback_and_its_price(tmp_path):
    other = {"bedrock": "a.b-1:0", "context_window": 8192, "price": {"input": 0.17, "output": 3}}
    edits = {"backends": {"other": other}, "models": {"shannon-3": {"fallbacks": ["other"]}}}
    printed = invoke_cli("check", write_config(tmp_path / "c.toml", edits)).stdout
    assert re.search(r"other +Amazon Bedrock +a.b-1:0 +0.17 +3", printed)
    assert "shannon-3, which falls back to other" in printed


def test_check_prints_fallback_losses_and_warns_of_a_region_without_the_model(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    printed = invoke_cli("check", write_config(tmp_path / "c.toml", {})).stdout
    assert re.search(r"shannon-3 +bedrock-images +0.1 +1.1", printed)
    assert not re.search(r"shannon-3-pro +bedrock ", printed)
    assert "backends.bedrock-images will fail" in printed


def test_check_warns_when_two_accounts_could_fill_a_queue(tmp_path):
    assert run_check_json(tmp_path, {})["warnings"] == []
    path = write_config(tmp_path / "c.toml", {"limits": {"max_parallel": 48}})
    assert "can fill the 96 request slots of backends.small" in invoke_cli("check", path).stdout


@pytest.mark.parametrize(
    ("keys", "effective_minutes"),
    [
        ({"idle_minutes": 15}, 30),
        ({"idle_minutes": 45, "instance_type": "ml.p5en.48xlarge"}, 60),
        ({"idle_minutes": 30}, None),
        ({"idle_minutes": 15, "min_instances": 1}, None),
    ],
)
def test_check_warns_when_idle_minutes_is_raised_to_the_startup_time(
    tmp_path, keys, effective_minutes
):
    expected_warning = (
        f"backends.small.idle_minutes is {keys['idle_minutes']}, but startup may take "
        f"{effective_minutes} minutes, so the stack uses {effective_minutes}."
    )
    assert run_check_json(tmp_path, {"backends": {"small": keys}})["warnings"] == (
        [expected_warning] if effective_minutes else []
    )


def test_check_omits_a_total_that_depends_on_an_unknown_price(tmp_path):
    edits = {"backends": {"small": {"instance_type": ["ml.g5.2xlarge", "ml.g6.4xlarge"]}}}
    result = invoke_cli("check", write_config(tmp_path / "c.toml", edits))
    assert "unknown: give each backend above a usd_per_hour" in result.stdout
    assert f"${run_check_json(tmp_path, {})['usd']['idle_month']:.2f}" in result.stdout


def test_check_reports_a_missing_file(tmp_path):
    result = invoke_cli("check", "--config", tmp_path / "none.toml")
    assert result.exit_code == 1
    assert "none.toml" in result.stderr


@pytest.fixture
def paced_model(vllm, monkeypatch):
    """A model whose stream lasts as long as the time to its first token, at any machine speed."""
    gate, send_request, start_times = Gate(), client.Client.request_with_retry, []
    vllm.respond = lambda body: ["1,", gate, " 2, 3"]

    def record_request(self, path, body=None, *args, **options):
        start_times.append(time.monotonic())
        gate.opened.clear() if body and body.get("stream") else gate.open()
        return send_request(self, path, body, *args, **options)

    def read_frames(response):
        for arrival_time, frame in client.read_timed_frames(response):
            if '"1,"' in json.dumps(frame) and not gate.opened.is_set():
                time.sleep(arrival_time - start_times[-1])
                gate.open()
            yield arrival_time, frame

    monkeypatch.setattr(client.Client, "request_with_retry", record_request)
    monkeypatch.setattr(checks, "read_timed_frames", read_frames)


def test_smoke_passes_against_the_sandbox(api_client, paced_model):
    result = invoke_cli(
        "smoke", f"{api_client.url}/v1/", env={"SHANNON_API_KEY": api_client.api_key}
    )
    assert result.exit_code == 0, result.output
    assert result.stdout.count("ok  ") == 13
    assert api_client.api_key not in result.output


@contextmanager
def serve_buffering_proxy(gateway):
    app = create_app(gateway.config, gateway.settings, gateway.aws)

    def buffer_response(environ, start_response):
        written = []
        rest = app(environ, lambda *head: start_response(*head) and written.append)
        with closing(rest):  # commits the reservation, which garbage collection would do otherwise
            return [b"".join([*written, *rest])]

    with serve_wsgi(buffer_response) as url:
        yield url


def test_smoke_fails_when_a_proxy_buffers_streams(gateway, api_client, vllm):
    vllm.respond = lambda body: COUNTING_STEPS
    with serve_buffering_proxy(gateway) as url:
        result = invoke_cli("smoke", url, "--key", api_client.api_key, "--json")
    assert result.exit_code == 1
    failures = get_failures(result)
    assert set(failures) == {"chat stream", "messages stream", "responses stream"}, failures
    assert "something buffers the stream" in failures["chat stream"]


def test_smoke_fails_on_a_mid_stream_backend_error(api_client, vllm):
    vllm.respond = lambda body: [*COUNTING_STEPS, ErrorFrame()]
    result = invoke_cli("smoke", api_client.url, "--key", api_client.api_key, "--json")
    assert {"chat", "chat stream", "messages stream", "responses stream"} < set(
        get_failures(result)
    )


def test_smoke_retries_while_the_model_scales_from_zero(
    api_client, paced_model, faults, monkeypatch
):
    monkeypatch.setattr(errors, "SCALE_UP_RETRY_SECONDS", 1)
    faults.fail_sagemaker("no capacity", times=1)
    result = invoke_cli(
        "smoke", api_client.url, "--key", api_client.api_key, "--model", "Qwen3.5-4B"
    )
    assert result.exit_code == 0, result.output
    assert "The model is starting" in result.stderr
    faults.fail_sagemaker("no capacity")
    result = invoke_cli("smoke", api_client.url, "--key", api_client.api_key, "--wait", 0, "--json")
    assert "HTTP 503" in get_failures(result)["chat"]


def test_smoke_fails_on_an_invalid_key_or_url(gateway):
    assert (
        "Invalid API key"
        in get_failures(invoke_cli("smoke", gateway.url, "--key", "x", "--json"))["key"]
    )
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        result = invoke_cli(
            "smoke", f"http://127.0.0.1:{unused_socket.getsockname()[1]}", "--key", "x"
        )
    assert result.exit_code == 1
    assert "Connection refused" in result.stdout
    assert "https://" in invoke_cli("smoke", "llm.example.com", "--key", "x").stderr
