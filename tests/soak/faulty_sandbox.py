"""Runs the sandbox as a process with faults in its emulators: `-m ... DIRECTORY BACKEND_URL`.

DIRECTORY contains `gateway.toml`, and `dynamodb-fault`, which names the current DynamoDB fault.
"""

import json
import random
import re
import resource
import sys
from pathlib import Path
from types import SimpleNamespace

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.gateway import Sandbox
from shannon_cli.sandbox.upstream import ModelServer
from shannon_gateway.clients import http
from shannon_gateway.config import load_config
from tests.support.aws_faults import AwsFaults

MAX_IDLE_SECONDS = 2  # so that a run need not wait a minute to see idle connections close
DYNAMODB_FAULTS = ("throttled", "lost reply", "error", "down")
_INTERMITTENT_FAULT_RATE = 0.02


class FaultInjector(AwsFaults):
    """Records no calls, since the list would leak. Each prompt names its SageMaker fault."""

    fault_path = None  # set once the sandbox has started

    def wrap_app(self, service, app):
        """Also close each SQS connection: botocore would pool it, which resembles a leak."""

        def close_after_response(environ, start_response):
            close = [("Connection", "close")]
            return app(environ, lambda status, headers: start_response(status, headers + close))

        return super().wrap_app(service, close_after_response if service == "sqs" else app)

    def _record_call(self, call):
        if call.service != "dynamodb":
            directive = re.search(rb"\[SageMaker: (.+?)\]", call.body)
            return directive and SimpleNamespace(kind=directive[1].decode(), after_events=2)
        kind = self.fault_path and self.fault_path.read_text()
        if kind == "intermittent" and random.random() < _INTERMITTENT_FAULT_RATE:
            kind = random.choice(DYNAMODB_FAULTS)
        return SimpleNamespace(kind=kind) if kind in DYNAMODB_FAULTS else None


def raise_open_file_limit():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


def main(directory, backend_url):
    http._MAX_IDLE_SECONDS = MAX_IDLE_SECONDS
    config_path, data_directory = directory / "gateway.toml", DataDirectory(directory / "data")
    injector = FaultInjector()
    with (
        data_directory.acquire_lock(),
        ModelServer(backend_url) as model_server,
        Sandbox(
            data_directory, load_config(config_path), model_server, middleware=injector.wrap_app
        ) as sandbox,
    ):
        data_directory.record_run(config_path, sandbox.url)
        injector.fault_path = directory / "dynamodb-fault"
        services = ("dynamodb", "sagemaker-runtime", "sqs")
        urls = {name: sandbox.aws.get_client(name).meta.endpoint_url for name in services}
        print(json.dumps({"url": sandbox.url, "emulator_urls": urls}), flush=True)
        sys.stdin.read()  # returns when the parent process exits or closes the pipe


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
