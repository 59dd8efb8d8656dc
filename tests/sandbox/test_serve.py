"""`shannon-gateway serve` as a process, in front of the scripted vLLM."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from click.testing import CliRunner

from shannon_cli.main import main
from shannon_cli.sandbox.data_directory import DataDirectory
from tests.support import ROOT, wait_until
from tests.support.gateway import write_config
from tests.support.processes import run_command
from tests.support.scripted_vllm import DEFAULT_TEXT, MODEL
from tests.support.steps import Gate


def get_response_text(response):
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


def run_cli_json(*args):
    result = CliRunner().invoke(main, [*map(str, args), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_first_start_prints_a_working_curl_command_and_stores_no_key_or_prompt(serve, gateway):
    server = serve()
    assert MODEL in server.read_output()
    _curl, url, *options = shlex.split(
        re.search(r"^curl .*", server.read_output(), re.MULTILINE)[0]
    )
    headers = dict(header.split(": ") for header in options[1:4:2])
    assert get_response_text(httpx.post(url, headers=headers, content=options[-1])) == DEFAULT_TEXT
    listed = server.create_client_with_key(server.api_key).http.get("/v1/models").json()["data"]
    assert {model["id"] for model in listed} == set(gateway.config.models)

    for path in [server.data_dir, *server.data_dir.iterdir()]:
        assert path.stat().st_mode & 0o077 == 0, path
    stored = b"".join(path.read_bytes() for path in server.data_dir.iterdir())
    assert server.api_key.encode() not in stored
    assert b"France" not in stored

    second = run_command("serve", "--data-dir", server.data_dir, "--backend-url", "127.0.0.1:1")
    assert (second.returncode, "Another `serve`" in second.stderr) == (1, True)
    assert server.stop(signal.SIGINT) == 0
    assert "Traceback" not in server.read_output()


def test_sigkill_loses_no_data_and_restart_releases_the_reservation(serve, vllm):
    first = serve()
    api_client = first.create_client("prepaid", 10_000)
    cost = api_client.post_chat().json()["usage"]["balance_tokens"]
    gate = Gate()
    vllm.queue_script("Some", gate)
    with ThreadPoolExecutor() as pool:
        interrupted = pool.submit(api_client.post_chat)
        wait_until(lambda: gate.arrival_count)
        assert api_client.get_balance()["reserved"] > 0
        first.stop(signal.SIGKILL)
    assert isinstance(interrupted.exception(), httpx.TransportError)
    offline = run_cli_json("accounts", "create", "--plan", "pro", "--data-dir", first.data_dir)

    second = serve()
    assert second.api_key is None
    balance = second.create_client_with_key(api_client.api_key).get_balance()
    assert (balance["balance"], balance["reserved"]) == (10_000 - cost, 0)
    assert (
        get_response_text(second.create_client_with_key(offline["api_key"]).post_chat())
        == DEFAULT_TEXT
    )
    run_cli_json("audit", "--data-dir", second.data_dir)


# Polling costs CPU per stream and second, so on a slow machine it would leave none for requests.
SLOW_POLLING_COMMAND = f"""#!{sys.executable}
from unittest.mock import patch
from shannon_cli.main import main
from shannon_gateway.clients import http
from shannon_gateway.generation import watchdog

with (
    patch.object(http, "_POLL_INTERVAL_SECONDS", 1),
    patch.multiple(watchdog, _FIRST_HEARTBEAT_SECONDS=20, _HEARTBEAT_INTERVAL_SECONDS=20),
):
    main()
"""


def test_250_streams_run_at_once_and_sigterm_settles_those_still_open(serve, vllm, tmp_path):
    limits = {"requests_per_minute": 1000, "max_parallel": 50, "silence_seconds": 465}
    config = write_config(tmp_path / "wide.toml", {"limits": limits})
    command = tmp_path / "shannon-gateway"
    command.write_text(SLOW_POLLING_COMMAND)
    command.chmod(0o700)
    server = serve("--config", config, command=command)
    create = ("accounts", "create", "--plan", "pro", "--data-dir", server.data_dir)
    api_clients = [
        server.create_client_with_key(run_cli_json(*create)["api_key"]) for _ in range(5)
    ]
    # Streams start and end ten at a time, so no timeout has to cover the work of all 250.
    batches = [(Gate(), []) for _ in range(25)]
    with ThreadPoolExecutor(250) as pool, ExitStack() as cleanup:
        for gate, futures in batches:
            cleanup.callback(gate.open)
            vllm.respond = lambda _body, gate=gate: ["Before", gate, " after"]
            futures += [
                pool.submit(api_client.post_chat, stream=True) for api_client in api_clients * 2
            ]
            wait_until(lambda gate=gate: gate.arrival_count == 10, timeout_seconds=60)
        assert not any(future.done() for _, futures in batches for future in futures)
        for gate, futures in batches:
            gate.open()
            responses = [future.result().text for future in futures]
            assert all(
                " after" in response and response.endswith("[DONE]\n\n") for response in responses
            )
    wait_until(lambda: not any(api_client.get_balance()["reserved"] for api_client in api_clients))

    vllm.queue_script("Before", Gate())
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with api_clients[0].http.stream("POST", "/v1/chat/completions", json=body):
        assert server.stop(signal.SIGTERM) == 0
    accounts = run_cli_json("accounts", "list", "--data-dir", server.data_dir)
    assert [account["reserved"] for account in accounts] == [0] * 6


def test_working_directory_config_is_served_and_copied(serve, tmp_path):
    config = write_config(tmp_path / "gateway.toml", {"plans": {"team": {"daily_tokens": 7}}})
    server = serve(cwd=tmp_path)
    config.unlink()
    assert server.create_client("team").get_balance()["allowance"] == 7


def test_serve_starts_with_the_backend_down_and_logs_request_failures(serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = serve(backend_url=f"127.0.0.1:{closed.getsockname()[1]}")
        assert server.create_client_with_key(server.api_key).post_chat().status_code == 500
    wait_until(lambda: "connection failed" in server.read_output())


def test_installed_package_serves_its_default_config(serve, tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--no-build-isolation", "--target", site, ROOT], check=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    server = serve(command=site / "bin/shannon-gateway", cwd=tmp_path, env=environment)
    assert str(site / "shannon_defaults") in server.read_output()
    assert (
        get_response_text(server.create_client_with_key(server.api_key).post_chat()) == DEFAULT_TEXT
    )


@pytest.fixture
def get_startup_error(vllm, tmp_path, monkeypatch):
    """A function that runs `serve`, expects it to exit, and returns its stderr."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _seconds: None)
    monkeypatch.chdir(ROOT)

    def run_serve(*args, backend=("--backend-url", vllm.url)):
        arguments = ["serve", "--data-dir", tmp_path / "data", "--port", 0, *backend, *args]
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert isinstance(result.exception, SystemExit)
        return result.stderr

    return run_serve


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # cheroot drops a socket that it cannot bind
def test_invalid_option_error_names_the_option(get_startup_error, tmp_path):
    config = write_config(tmp_path / "bad.toml", {"limits": {"max_parallel": "many"}})
    assert "limits.max_parallel" in get_startup_error("--config", config)
    assert "--backend-url" in get_startup_error("--backend-url", "ftp://127.0.0.1")
    assert "--backend-url" in get_startup_error("--backend-url", "127.0.0.1:port")
    assert "--search-url" in get_startup_error("--search-url", "searx")
    assert "--model" in get_startup_error("--model", "model.gguf")
    assert "there is no file missing.gguf" in get_startup_error(
        "--model", "missing.gguf", backend=()
    )
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        assert "in use" in get_startup_error("--port", bound_socket.getsockname()[1])


@pytest.mark.parametrize(
    ("name", "message"), [("format", "has format 3"), ("table.sqlite", "Cannot open")]
)
def test_newer_or_corrupt_data_directory_is_rejected_and_unchanged(
    get_startup_error, tmp_path, name, message
):
    with DataDirectory(tmp_path / "data").acquire_lock():
        (tmp_path / "data" / name).write_text("3" + " " * 200)
    assert message in get_startup_error()
    assert (tmp_path / "data" / name).read_text().strip() == "3"


def test_another_programs_files_are_not_overwritten(get_startup_error, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/catalog.toml").write_text("mine")
    assert "would be overwritten" in get_startup_error()
    assert (tmp_path / "data/catalog.toml").read_text() == "mine"
