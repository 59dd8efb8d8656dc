"""The runtime under AWS's Runtime Interface Emulator, extracted from the SAM CLI's wheel."""

import hashlib
import json
import platform
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import urllib3

from tests.runtime.runtime_api import make_lambda_environment, make_proxy_event

SAM_CLI = "1.170.0"
CACHE = Path(__file__).parents[2] / "build/emulator"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulator is a Linux program")


@pytest.fixture
def emulator(tmp_path):
    wheel = CACHE / f"aws_sam_cli-{SAM_CLI}-py3-none-any.whl"
    if not wheel.exists():
        download = ["download", "--quiet", "--no-deps", "--dest", CACHE, f"aws-sam-cli=={SAM_CLI}"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    machine = platform.machine().replace("aarch64", "arm64")
    with zipfile.ZipFile(wheel) as archive:
        program = Path(archive.extract(f"samcli/local/rapid/aws-lambda-rie-{machine}", tmp_path))
    program.chmod(0o755)
    return program


def find_two_free_addresses():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return ["{}:{}".format(*listener.getsockname()) for listener in (a, b)]


def test_aws_emulator_accepts_streamed_responses_and_errors(
    emulator, wrapper, probe_root, tmp_path
):
    invoke_address, runtime_api_address = find_two_free_addresses()
    addresses = [
        "--runtime-interface-emulator-address",
        invoke_address,
        "--runtime-api-address",
        runtime_api_address,
    ]
    environment = make_lambda_environment(probe_root, "handler.app")

    def invoke(*request):
        url = f"http://{invoke_address}/2015-03-31/functions/function/invocations"
        startup_retries = urllib3.Retry(connect=8, backoff_factor=0.05)
        return urllib3.request(
            "POST", url, json=make_proxy_event(*request), retries=startup_retries
        ).data

    for ack_name in "012":
        (tmp_path / ack_name).touch()
    large_body = "x" * 5 * 2**20
    command = [emulator, *addresses, wrapper, sys.executable]
    with subprocess.Popen(command, env=environment, cwd=probe_root) as process:
        try:
            streamed = invoke("POST", "/stream_with_write", str(tmp_path))
            failed = invoke("GET", "/fail_early")
            echoed = invoke("POST", "/echo_environ", large_body)
        finally:
            process.terminate()
    metadata, body = streamed.split(bytes(8))
    assert json.loads(metadata) == {"statusCode": 200, "headers": {"content-type": "text/plain"}}
    assert body == b"chunk 0chunk 1chunk 2"
    assert json.loads(failed)["errorType"] == "KeyError"
    sha256 = json.loads(echoed.split(bytes(8))[1])["sha256"]
    assert sha256 == hashlib.sha256(large_body.encode()).hexdigest()
