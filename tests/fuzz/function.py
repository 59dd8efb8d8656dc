"""Runs the api function on its runtime loop in a subprocess, to measure memory and CPU time."""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from shannon_cli.sandbox.emulators.sagemaker import encode_payload_part
from shannon_gateway.config.environment import LAMBDA_PAYLOAD_BYTES
from tests.fuzz.streams import SEEDS
from tests.runtime.runtime_api import (
    API_HANDLER,
    link_source_layers,
    make_proxy_event,
    run_function,
)
from tests.support import ROOT
from tests.support.gateway import run_gateway
from tests.support.scripted_vllm import ScriptedVllm


class ApiFunction:
    def __init__(self, function, key):
        self._function = function
        self._headers = {"x-api-key": key, "content-type": "application/json"}

    def post(self, path, body):
        """POST the JSON text `body` to `path`. Return the status code and the response body."""
        event = json.dumps(make_proxy_event("POST", path, body, self._headers), ensure_ascii=False)
        data = event.encode()
        assert len(data) <= LAMBDA_PAYLOAD_BYTES
        started = time.perf_counter()
        call = self._function.invoke(data)
        response = call.read_body()
        self.elapsed_seconds = time.perf_counter() - started
        return call.metadata["statusCode"], response

    def get_cpu_seconds(self):
        return time.clock_gettime(~self._function.process.pid << 3 | 2)  # as clock_getcpuclockid

    def has_loaded(self, library):
        """Return whether a native extension of `library` is mapped into the process."""
        return f"/{library}/" in Path(f"/proc/{self._function.process.pid}/maps").read_text()

    def get_peak_memory_mb(self):
        status = Path(f"/proc/{self._function.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


@contextmanager
def run_api_function(directory, gateway, key):
    """Yield an `ApiFunction` that uses the emulators and configuration of `gateway`."""
    environment = {
        "SHANNON_CATALOG": str(gateway.data_dir.with_name("gateway.toml")),
        "SHANNON_TABLE": gateway.table,
        "SHANNON_ENDPOINTS": json.dumps({name: [name, None] for name in gateway.config.backends}),
        "SHANNON_MEDIA_FUNCTION": "media",
        "SHANNON_RESPONSE_BUCKET": gateway.settings.response_bucket,
        "SHANNON_SERVICE": "test",
    }
    for service in ("dynamodb", "lambda", "s3", "sagemaker-runtime"):
        variable = f"AWS_ENDPOINT_URL_{service.upper().replace('-', '_')}"
        environment[variable] = gateway.aws.get_client(service).meta.endpoint_url
    wrapper = link_source_layers(directory / "opt", ROOT / "layers/gateway/shannon_gateway")
    with run_function(wrapper, ROOT / "functions/api", API_HANDLER, environment) as function:
        yield ApiFunction(function, key)


@contextmanager
def run_stub_model_gateway(directory):
    """Yield a gateway whose stub model accepts a prompt of any size without parsing it."""
    faults = SimpleNamespace(
        wrap_app=lambda name, app: _serve_stub_model if name == "sagemaker-runtime" else app
    )
    with ScriptedVllm() as unused, run_gateway(directory, unused, faults) as gateway:
        yield gateway


def _serve_stub_model(environ, start_response):
    size, response = len(environ["wsgi.input"].read()), SEEDS[0]
    if environ["HTTP_X_AMZN_SAGEMAKER_CUSTOM_ATTRIBUTES"] == "route=/tokenize":
        response = b'{"count":%d,"max_model_len":9,"tokens":[%b1]}' % (size, b"151000," * size)
    start_response("200 OK", [("Content-Type", "application/vnd.amazon.eventstream")])
    return (
        encode_payload_part(response[offset : offset + 2**16])
        for offset in range(0, len(response), 2**16)
    )
