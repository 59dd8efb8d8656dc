"""The two hosts of the gateway, with one interface to send requests, restart and read logs."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import httpx

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.dynamodb import TABLE
from shannon_cli.sandbox.emulators.sqs import QUEUE_URL
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.clients.aws import AwsClients
from shannon_gateway.config import load_config
from tests.runtime.runtime_api import make_proxy_event, run_function
from tests.soak.plans import RequestPlan
from tests.support import ROOT, wait_until
from tests.support.api_client import create_http_client
from tests.support.gateway import write_config

_WARNINGS = {"PYTHONWARNINGS": "always::ResourceWarning"}  # logs a socket that nobody closed
_SLOW_READ_SECONDS = 0.02
_EARLY_DISCONNECT_SECONDS = 0.05


@dataclass
class HostProcess:
    """One process of a host. A restart creates another."""

    process: subprocess.Popen
    was_killed: bool = False

    def kill(self):
        self.was_killed = True
        self.process.kill()
        self.process.wait()


@dataclass
class RequestResult:
    """The response to one request, as its client received it."""

    plan: RequestPlan
    host: object
    host_process: HostProcess
    status: int | None = None
    headers: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    end: str = "ended"  # or "disconnected", "killed", "broken" (without a kill), "hung"
    invocation: str | None = None

    def read_chunks(self, chunks):
        """Read `chunks` into `body`, slowly or only in part if `plan.client_behavior` says so."""
        for index, chunk in enumerate(chunks):
            self.body += chunk
            if self.plan.client_behavior == "reads slowly":
                time.sleep(_SLOW_READ_SECONDS)
            elif (
                self.plan.client_behavior != "reads"
                and self.status == 200
                and index >= self._get_disconnect_index()
            ):
                self.end = "disconnected"
                return

    def mark_interrupted(self):
        self.end = "killed" if self.host_process.was_killed else "broken"

    def _get_disconnect_index(self):
        return self.plan.word_count // 3 if self.plan.client_behavior == "disconnects" else 0


def _make_headers(plan, api_key):
    return {
        "Authorization": f"Bearer {api_key[::-1] if plan.fault == 'wrong key' else api_key}",
        "Content-Type": "application/json",
        "X-Request-Id": plan.request_id,
    }


class SandboxHost:
    on_lambda = False

    def __init__(self, name, directory, backend_url, scale):
        self.name = name
        self.directory = directory
        self.data = DataDirectory(directory / "data")
        directory.mkdir()
        limits = {"max_parallel": 8, "wait_seconds": scale.limit_seconds / 4, "ping_seconds": 1}
        limits |= dict.fromkeys(("streamed_seconds", "unstreamed_seconds"), scale.limit_seconds)
        self.config = load_config(write_config(directory / "gateway.toml", {"limits": limits}))
        self.set_dynamodb_fault("none")
        self._command = [sys.executable, "-um", "tests.soak.faulty_sandbox", directory, backend_url]
        self._logs = []
        self._restart_lock = threading.Lock()
        self._clients = {}  # by client thread id
        self._exit_stack = ExitStack()

    def start(self):
        self._logs.append(log_path := self.directory / f"log-{len(self._logs)}")
        with log_path.open("wb") as output:
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
            process = subprocess.Popen(
                self._command, cwd=ROOT, env=os.environ | _WARNINGS, **streams
            )
        self.host_process = HostProcess(self._exit_stack.enter_context(process))
        wait_until(lambda: "\n" in log_path.read_text() or process.poll() is not None, 120)
        assert log_path.read_text().startswith('{"url"'), log_path.read_text()
        urls = json.loads(log_path.read_text())
        self._url, self.emulator_urls = urls["url"], urls["emulator_urls"]

    def create_account_service(self):
        return AccountService(
            AwsClients(self.emulator_urls), TABLE, self.config, self.data.read_key_secret()
        )

    def set_dynamodb_fault(self, kind):
        (self.directory / "dynamodb-fault").write_text(kind)

    def kill_and_restart(self):
        with self._restart_lock:
            self.host_process.kill()
            self.start()

    def close_connections(self):
        """Close the clients' pooled connections."""
        while self._clients:
            self._clients.popitem()[1].close()

    def close(self):
        self.close_connections()
        self._exit_stack.close()

    def read_log_lines(self):
        return [line for log_path in self._logs for line in log_path.read_text().split("\n")[1:-1]]

    def send_request(self, plan, api_key):
        with self._restart_lock:
            result, url = (
                RequestResult(plan, self, self.host_process),
                self._url + plan.dialect.path,
            )
        function_timeout = self.config.limits.function_timeout_seconds
        read_timeout = (
            _EARLY_DISCONNECT_SECONDS if plan.disconnects_before_response else function_timeout
        )
        timeout = httpx.Timeout(function_timeout, read=read_timeout)
        request = {
            "json": plan.make_body(),
            "headers": _make_headers(plan, api_key),
            "timeout": timeout,
        }
        try:
            with self._get_http_client().stream("POST", url, **request) as response:
                result.status, result.headers = response.status_code, dict(response.headers)
                result.read_chunks(response.iter_raw())
        except httpx.TimeoutException:
            result.end = "disconnected" if plan.disconnects_before_response else "hung"
        except httpx.TransportError:
            result.mark_interrupted()
        return result

    def _get_http_client(self):
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = create_http_client("")
        return self._clients[thread]


class LambdaHost:
    """One instance of the api function. It shares the emulators and accounts of `sandbox`."""

    on_lambda = True

    def __init__(self, name, wrapper, handler, sandbox):
        self.name = name
        self._sandbox = sandbox
        self._function_arguments = (wrapper, ROOT / "functions/api", handler)
        self._log = []
        self._call = None
        self._restart_lock = threading.Lock()
        self._exit_stack = ExitStack()

    def start(self):
        environment = _WARNINGS | {
            "SHANNON_CATALOG": str(self._sandbox.directory / "gateway.toml"),
            "SHANNON_TABLE": TABLE,
            "SHANNON_ENDPOINTS": json.dumps({"small": ["small", None]}),
            "SHANNON_MEDIA_FUNCTION": "media",
            "SHANNON_SETTLEMENT_QUEUE": QUEUE_URL,
            "SHANNON_SERVICE": "soak",
        }
        for service, url in self._sandbox.emulator_urls.items():
            environment[f"AWS_ENDPOINT_URL_{service.upper().replace('-', '_')}"] = url
        self._function = self._exit_stack.enter_context(
            run_function(*self._function_arguments, environment)
        )
        self._exit_stack.callback(
            lambda: self._log.extend(self._function.read_log().split("\n")[:-1])
        )
        self.host_process = HostProcess(self._function.process)

    def kill_and_restart(self):
        with self._restart_lock:
            self.host_process.kill()
            if self._call:
                self._call.received_chunks.put(None)
            self._exit_stack.close()
            self.start()

    def close(self):
        self._exit_stack.close()

    def read_log_lines(self):
        """Return the log lines of all processes. The last one's are added by `close`."""
        return self._log

    def send_request(self, plan, api_key):
        body, headers = json.dumps(plan.make_body()), _make_headers(plan, api_key)
        with self._restart_lock:
            api, result = self._function.api, RequestResult(plan, self, self.host_process)
            call = self._call = api.invoke(
                make_proxy_event("POST", plan.dialect.path, body, headers)
            )
        result.invocation = call.request_id
        if plan.disconnects_before_response:
            call.should_disconnect, result.end = True, "disconnected"
        try:
            result.read_chunks(self._iter_chunks(call, result))
        except queue.Empty:
            result.end = "hung"
        if result.end == "disconnected":
            self._disconnect_client(api, call, result)
        elif result.end == "ended" and (call.trailers or not call.is_complete):
            result.mark_interrupted()
        return result

    def _iter_chunks(self, call, result):
        for chunk in call.iter_chunks():
            result.status, result.headers = call.metadata["statusCode"], call.metadata["headers"]
            yield chunk

    def _disconnect_client(self, api, call, result):
        """Disconnect or stop reading, then wait until the instance is idle or has timed out."""
        if result.plan.client_behavior == "stops reading":
            call.read_enabled.clear()
        else:
            call.should_disconnect = True
        timeout = self._sandbox.config.limits.function_timeout_seconds
        try:
            wait_until(lambda: api.idle.is_set() or result.host_process.was_killed, timeout)
        except AssertionError:
            result.end = "hung"
        call.read_enabled.set()
