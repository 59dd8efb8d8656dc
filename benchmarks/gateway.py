"""The shannon-gateway target: the api function's deployment bundles behind a Runtime API stub."""

import platform
import socket
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from urllib.parse import parse_qsl

import orjson

from benchmarks import configs, http1, model
from benchmarks.dialects import DIALECTS
from benchmarks.process import Process
from benchmarks.responses import BenchmarkError, TimedResponse, add_timestamps
from benchmarks.stores import StoreCalls
from benchmarks.target import CLIENT_HEADERS, RunningTarget, Stubs, Target, install_python
from infra import ROOT
from shannon_cdk.packaging import Bundles
from tests.ledger.sample_items import API_KEY

_LEDGER_CALLS = Counter(UpdateItem=2, PutItem=1)
_LARGE_BODY_BYTES = 2**19
_CANCEL_POLL_SECONDS = 1
_BILLED_PATHS = {dialect.path for dialect in DIALECTS}
_DOMAIN = "abcdef1234.execute-api.us-east-1.amazonaws.com"
_TRACE_ID = "Root=1-6b49d200-0123456789abcdef01234567;Parent=0123456789abcdef;Sampled=0"
_ACCEPTED = http1.encode_message("HTTP/1.1 202 Accepted", {}, b'{"status":"OK"}')


def build_target(api_key: str = API_KEY, *, by_url: bool = False) -> Target:
    """Build the target with the default configuration. `by_url` replaces SageMaker with a URL."""
    bundles = Bundles("aarch64" if platform.machine() == "aarch64" else "x86_64")
    code_directory = bundles.build_function_code("api", ROOT / "gateway.toml")
    layers = [
        bundles.build_runtime_layer(),
        bundles.build_gateway_layer(),
        bundles.build_library_layer("api"),
    ]
    interpreter = install_python()

    @contextmanager
    def start_target(stubs: Stubs, directory: Path) -> Iterator[RunningTarget]:
        command = [_mount_layers(layers, directory / "opt"), interpreter]
        with http1.create_listener() as listener:
            environment = _build_environment(code_directory, stubs, http1.get_port(listener))
            if by_url:
                environment |= _configure_url_backend(stubs, directory)
            with closing(Process(command, environment, directory)) as process:
                listener.settimeout(1)
                with closing(
                    http1.HttpConnection(process.retry_until_ready(listener.accept)[0])
                ) as poll_connection:
                    listener.settimeout(http1.TIMEOUT_SECONDS)
                    api = _RuntimeApi(
                        listener, poll_connection, process.log, stubs.store_calls, api_key
                    )
                    yield RunningTarget(process, api)
                    api.check_log()

    return Target("gateway", version("shannon-gateway"), model.NAME, DIALECTS, start_target)


def _mount_layers(layers: list[Path], opt_directory: Path) -> Path:
    """Merge `layers` into `opt_directory` as Lambda does, and return the exec wrapper's path."""
    (opt_directory / "python").mkdir(parents=True)
    for layer in layers:
        for entry in (*layer.glob("python/*"), *layer.glob("shannon-runtime")):
            (opt_directory / entry.relative_to(layer)).symlink_to(entry)
    return opt_directory / "shannon-runtime"


def _build_environment(code_directory: Path, stubs: Stubs, api_port: int) -> dict[str, str]:
    return {
        "_HANDLER": "shannon_api.handler.app",
        "LAMBDA_TASK_ROOT": str(code_directory),
        "AWS_LAMBDA_FUNCTION_NAME": "api",
        "AWS_LAMBDA_RUNTIME_API": f"{http1.HOST}:{api_port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "benchmark",
        "AWS_SECRET_ACCESS_KEY": "benchmark",
        "AWS_SESSION_TOKEN": "benchmark" * 100,  # the length of a real session token
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://{http1.HOST}:{stubs.model_port}",
        "AWS_ENDPOINT_URL_DYNAMODB": f"http://{http1.HOST}:{stubs.table_port}",
        "AWS_ENDPOINT_URL_S3": f"http://{http1.HOST}:{stubs.bucket_port}",
        "SHANNON_SERVICE": "benchmark",
        "SHANNON_CATALOG": str(code_directory / "gateway.toml"),
        "SHANNON_ENDPOINTS": '{"small": ["small", "small"]}',
        "SHANNON_MEDIA_FUNCTION": "media",
        "SHANNON_RESPONSE_BUCKET": "responses",
        "SHANNON_SETTLEMENT_QUEUE": f"http://{http1.HOST}/settlements",
        "SHANNON_TABLE": "ledger",
    }


def _configure_url_backend(stubs: Stubs, directory: Path) -> dict[str, str]:
    config = configs.build_url_backend_config(f"http://{http1.HOST}:{stubs.model_port}/v1")
    return {
        "SHANNON_CATALOG": str(configs.write_config(config, directory)),
        "SHANNON_ENDPOINTS": "{}",
    }


class _RuntimeApi:
    """A client that implements Lambda's Runtime API, so that no proxy process adds latency."""

    def __init__(
        self,
        listener: socket.socket,
        poll_connection: http1.HttpConnection,
        log_path: Path,
        store_calls: StoreCalls,
        api_key: str,
    ) -> None:
        self._listener = listener
        self._poll_connection = poll_connection
        self._log_path = log_path
        self._store_calls = store_calls
        self._api_key = api_key
        self._billed_request_count = 0
        if not poll_connection.read_head()[0].startswith("GET"):
            raise BenchmarkError(f"The api function did not start:\n{log_path.read_text()}")

    def send_request(self, path: str, body: bytes, method: str = "POST") -> TimedResponse:
        invocation = _encode_invocation(method, path, body, self._api_key)
        calls_before = self._store_calls.get_counts()
        sent_at = time.perf_counter()
        self._poll_connection.send(invocation)
        with closing(http1.HttpConnection(self._listener.accept()[0])) as response:
            request_line, headers = response.read_head()
            (arrived_at, first_chunk), *other_chunks = add_timestamps(response.read_body(headers))
            response.send(_ACCEPTED)
        self._poll_connection.read_head()  # the function polls for its next invocation
        self._billed_request_count += (is_billed := path in _BILLED_PATHS)
        if "/response " not in request_line:
            raise BenchmarkError(f"The invocation failed:\n{self._log_path.read_text()[-2000:]}")
        metadata, _, first_chunk = first_chunk.partition(bytes(8))
        status = orjson.loads(metadata)["statusCode"]
        if is_billed and status == 200:
            _check_store_calls(self._store_calls.get_counts() - calls_before, path, body, sent_at)
        return TimedResponse(sent_at, status, [(arrived_at, first_chunk), *other_chunks])

    def check_log(self) -> None:
        lines = [orjson.loads(line) for line in self._log_path.read_bytes().splitlines()]
        billed_count = sum("_aws" in line and "Cost" in line for line in lines)
        if billed_count != self._billed_request_count:
            raise BenchmarkError(
                f"Wrong log: metrics for {billed_count} of {self._billed_request_count} requests"
            )


def _check_store_calls(calls: Counter[str], path: str, body: bytes, sent_at: float) -> None:
    expected = _LEDGER_CALLS + Counter(PutObject=int(path == "/v1/responses"))
    if len(body) > _LARGE_BODY_BYTES or b"previous_response_id" in body:
        del calls["GetItem"], calls["GetObject"]  # the early key check and the history reads
    if time.perf_counter() - sent_at > _CANCEL_POLL_SECONDS:
        del calls["GetItem"]  # a long response polls for cancellation
    if calls != expected:
        raise BenchmarkError(f"Wrong calls to the stores: expected {expected}, got {calls}")


def _encode_invocation(method: str, path: str, body: bytes, api_key: str) -> bytes:
    """Encode API Gateway's proxy event, chunked as Lambda sends all but the smallest events."""
    path, _, query = path.partition("?")
    request_id = str(uuid.uuid4())
    headers = CLIENT_HEADERS | {
        "Authorization": f"Bearer {api_key}",
        "Host": _DOMAIN,
        "X-Amzn-Trace-Id": _TRACE_ID,
        "X-Forwarded-For": "192.0.2.1",
        "X-Forwarded-Port": "443",
        "X-Forwarded-Proto": "https",
    }
    event = {
        "resource": "/{proxy+}",
        "path": path,
        "httpMethod": method,
        "queryStringParameters": dict(parse_qsl(query)) or None,
        "headers": headers,
        "multiValueHeaders": {name: [value] for name, value in headers.items()},
        "pathParameters": {"proxy": path[1:]},
        "requestContext": {
            "requestId": request_id,
            "stage": "prod",
            "path": f"/prod{path}",
            "domainName": _DOMAIN,
            "identity": {"sourceIp": "192.0.2.1"},
        },
        "body": body.decode(),
        "isBase64Encoded": False,
    }
    invocation_headers = {
        "Lambda-Runtime-Aws-Request-Id": request_id,
        "Lambda-Runtime-Trace-Id": _TRACE_ID,
    }
    return http1.encode_chunked_message(http1.OK, invocation_headers, orjson.dumps(event))
