"""Tests that the benchmark runs and rejects incorrect gateway behavior. None asserts a speed."""

import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks import gateway, network, peers, report
from benchmarks.dialects import CHAT, DIALECTS
from benchmarks.measure import run_round, run_stubs
from benchmarks.overload import report as overload_report
from benchmarks.process import Process
from benchmarks.responses import BenchmarkError, check_response
from benchmarks.stores import StoreCalls
from benchmarks.workloads import AGENT, SHORT_STREAM, SMALL
from infra import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmark needs Linux")

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)


@pytest.fixture(scope="module")
def gateway_target():
    return gateway.build_target()


@pytest.fixture(scope="module")
def stubs():
    with run_stubs() as stubs:
        yield stubs


@pytest.fixture(scope="module")
def client(gateway_target, stubs, tmp_path_factory):
    with gateway_target.start(stubs, tmp_path_factory.mktemp("gateway")) as running_target:
        yield running_target.client


def run_benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_quick_run_reports_every_metric_in_every_dialect(tmp_path):
    output = tmp_path / "bench.json"
    result = run_benchmark("--only=gateway", "--rounds=1", "--quick", f"--output={output}")
    assert result.returncode == 0, result.stderr
    chat = json.loads(output.read_text())["gateway"]
    for key in report.METRIC_NAMES:
        assert result.stdout.count(f"\n{key}  ") == 3
        for metrics in (chat, chat["messages"], chat["responses"]):
            assert metrics["spread"][key] == [metrics[key], metrics[key]]
    overload = json.loads(output.read_text())["overload"]["gateway"]
    assert overload.keys() > overload_report.ALLOWED_RANGES.keys()
    assert min(overload["whole_replies"], overload["light_requests"]) > 0
    assert overload["cut_replies"] == overload["charged_beyond_whole_replies"] == 0


def test_unknown_target_error_names_it():
    result = run_benchmark("--only=gateway,litelm")
    assert result.returncode == 2
    assert "'litelm' is not one of" in result.stderr


@each_dialect
@pytest.mark.parametrize("workload", [SMALL, SHORT_STREAM], ids=["unstreamed", "streamed"])
@pytest.mark.parametrize(
    ("fault", "changes"),
    [
        ("text", {b" The": b" A"}),
        ("prompt_tokens", {b'tokens":50': b'tokens":49'}),
        ("completion_tokens", {b"completion_tokens": b"other", b"output_tokens": b"other"}),
        ("finished", dict.fromkeys([b'"stop"', b'"end_turn"', b'"completed"'], b"null")),
    ],
)
def test_incorrect_response_fails_check(client, gateway_target, dialect, workload, fault, changes):
    response = client.send_request(dialect.path, dialect.build_body(workload, gateway_target.model))
    check_response(response, dialect, workload)
    for original, replacement in changes.items():
        response = replace(
            response,
            chunks=[
                (index, data.replace(original, replacement)) for index, data in response.chunks
            ],
        )
    with pytest.raises(BenchmarkError, match=f"Wrong {fault}"):
        check_response(response, dialect, workload)


@each_dialect
def test_incomplete_prompt_fails_check(client, gateway_target, dialect):
    body = dialect.build_body(AGENT, gateway_target.model)
    assert 200_000 <= len(body) < 205_000
    request = json.loads(body)
    request["tools"].pop()
    response = client.send_request(dialect.path, json.dumps(request).encode())
    with pytest.raises(BenchmarkError, match="Wrong prompt_tokens"):
        check_response(response, dialect, AGENT)


@each_dialect
def test_first_token_latency_is_measured_at_first_text(client, gateway_target, dialect):
    response = client.send_request(
        dialect.path, dialect.build_body(SHORT_STREAM, gateway_target.model)
    )
    lines = b"".join(data for _, data in response.chunks).splitlines(keepends=True)
    one_line_per_second = replace(response, sent_at=0, chunks=list(enumerate(lines)))
    first_text_index = next(index for index, line in enumerate(lines) if b"Well" in line)
    assert check_response(one_line_per_second, dialect, SHORT_STREAM) == first_text_index > 0


def test_error_status_aborts_round(gateway_target, stubs):
    with pytest.raises(BenchmarkError, match="gateway, chat: Wrong status 400"):
        run_round([replace(gateway_target, model="unknown")], CHAT, stubs, quick=True)


def test_missing_ledger_calls_abort_round(gateway_target, stubs):
    with pytest.raises(BenchmarkError, match="Wrong calls to the stores"):
        run_round([gateway_target], CHAT, replace(stubs, store_calls=StoreCalls()), quick=True)


@pytest.mark.parametrize(("dialect", "call_count"), [*zip(DIALECTS, (2, 2, 3), strict=True)])
def test_unstreamed_latency_includes_each_store_call(
    client, gateway_target, stubs, dialect, call_count
):
    with stubs.store_calls.simulate_latency(100):
        response = client.send_request(
            dialect.path, dialect.build_body(SMALL, gateway_target.model)
        )
    assert check_response(response, dialect, SMALL) >= call_count * 0.1


def test_missing_request_log_fails_check(gateway_target, stubs, tmp_path):
    with gateway_target.start(stubs, tmp_path) as running_target:
        running_target.client.send_request(CHAT.path, CHAT.build_body(SMALL, gateway_target.model))
        logged = running_target.process.log.read_bytes()
        running_target.process.log.write_bytes(b"")
        with pytest.raises(BenchmarkError, match="metrics for 0 of 1"):
            running_target.client.check_log()
        running_target.process.log.write_bytes(logged)


def test_portkey_is_skipped_without_network_namespace(monkeypatch):
    monkeypatch.setattr(network, "can_isolate", lambda: False)
    with pytest.raises(peers.UnavailableError, match="no network namespace"):
        peers.build_portkey_target()


def test_cpu_and_memory_include_child_processes(tmp_path):
    child = (
        "import time; held = b'x' * 2**26\n"
        "while time.process_time() < 0.2: pass\n"
        "open('ready', 'w'); time.sleep(60)"
    )
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, child]
    with closing(Process(command, {}, tmp_path)) as process:
        process.retry_until_ready((tmp_path / "ready").stat)
        assert process.read_cpu_seconds_when_idle() >= 0.2
        assert process.read_peak_rss_bytes() > 2**26


def test_required_ratio_is_compared_with_ratio_of_medians():
    def build_rounds(*values):
        return {
            dialect.name: [dict.fromkeys(report.METRIC_NAMES, value) for value in values]
            for dialect in DIALECTS
        }

    summary = report.summarize_rounds(
        {"gateway": build_rounds(2, 1, 90), "litellm": build_rounds(8, 9, 1)}
    )
    for metrics in (summary["gateway"], summary["gateway"]["responses"]):
        comparison = metrics["against_litellm"]
        assert metrics["spread"]["rss_mb"] == [1, 90]
        assert comparison["rss_mb"] == {
            "ratio": 4,
            "target": 7,
            "met": False,
            "aim": 10,
            "aim_met": False,
        }
        assert comparison["cpu_ms_200kb"]["met"]
        assert comparison["first_token_ms_4ms"]["aim"] == round(8 / 4.5, 2)
