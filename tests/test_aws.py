"""Tests of the lightweight AWS clients against botocore's signer and `http.server`."""

import json
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
import zlib
from contextlib import closing
from datetime import datetime, timedelta
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from types import SimpleNamespace
from unittest import mock

import pytest
import trustme
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from botocore.session import Session

from shannon_gateway.clients import AwsClients, SecretError
from shannon_gateway.clients import http as transport_module
from shannon_gateway.clients.http import ConnectFailedError, Transport
from tests.support import wait_until

KEY = {"TableName": "ledger", "Key": {"pk": {"S": "é"}}}
ITEM = {"Item": {"pk": {"S": "é"}}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.path, self.headers, body, self.connection))
        status, response = self.server.responses.pop(0) if self.server.responses else (200, ITEM)
        if status == "stall":
            self.rfile.read(1)
        if status in ("stall", "disconnect"):
            self.close_connection = True
            return
        if status == "early hints":
            self.wfile.write(b"HTTP/1.1 103 Early Hints\r\n\r\n")
            self.server.resume.wait()
            status = 200
        data = json.dumps(response).encode()
        self.send_response(200 if status in ("corrupt", 202) else status)
        self.send_header("x-amz-crc32", str(zlib.crc32(data) + (status == "corrupt")))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if status == 202:  # delay the body until the test sets `resume`
            self.server.resume.wait()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(params=["on Lambda", "outside Lambda"])
def server(monkeypatch, tmp_path, request):
    """Yield a TLS server, with the AWS environment variables pointing to it."""
    if request.param == "on Lambda":
        monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "api")
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.calls, server.responses, server.resume = [], [], threading.Event()
        server.url, server.ca = f"https://127.0.0.1:{server.server_port}", str(tmp_path / "ca.pem")
        authority.cert_pem.write_to_path(server.ca)
        monkeypatch.setenv("AWS_CA_BUNDLE", server.ca)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def assert_signed(server, service):
    for path, headers, body, _ in server.calls:
        scope, names, signature = re.findall(r"=([^,]+)", headers["Authorization"])
        assert scope.endswith(f"/us-east-1/{service}/aws4_request")
        signed_headers = {name: headers[name] for name in names.split(";")}
        amz_header_names = {name.lower() for name in headers if name.lower().startswith("x-amz-")}
        assert {"host", "x-amz-security-token", *amz_header_names} <= set(signed_headers)
        request = AWSRequest("POST", server.url + path, signed_headers, body)
        request.context["timestamp"] = headers["X-Amz-Date"]
        botocore_signer = SigV4Auth(
            Credentials("testing", "testing", "token"), service, "us-east-1"
        )
        to_sign = botocore_signer.string_to_sign(
            request, botocore_signer.canonical_request(request)
        )
        assert signature == botocore_signer.signature(to_sign, request)


def test_calls_match_botocore_signature_and_reuse_one_connection(server):
    client = AwsClients().dynamodb
    assert [client.get_item(**KEY)["Item"] for _ in range(3)] == [ITEM["Item"]] * 3
    assert len({id(call[3]) for call in server.calls}) == 1
    assert_signed(server, "dynamodb")


@pytest.mark.parametrize("service", ["sagemaker-runtime", "bedrock-runtime"])
def test_large_streaming_call_is_signed(server, service):
    body = bytes(6 * 2**20)
    headers = {"X-Amzn-SageMaker-Custom-Attributes": "route=/tokenize"}
    list(AwsClients().create_service(service).stream("/endpoints/small", headers, body))
    assert server.calls[0][2] == body
    assert_signed(server, service.removesuffix("-runtime"))


@pytest.mark.parametrize(
    "failure",
    [(500, {}), (400, {"__type": "ThrottlingException"}), ("disconnect", {}), ("corrupt", {})],
)
def test_retryable_failure_is_retried_and_reports_retry_attempts(server, failure):
    server.responses += [failure]
    response = AwsClients().dynamodb.get_item(**KEY)
    assert (response["Item"], response["ResponseMetadata"]["RetryAttempts"]) == (ITEM["Item"], 1)
    assert [json.loads(call[2]) for call in server.calls] == [KEY, KEY]
    assert_signed(server, "dynamodb")


def test_non_retryable_error_raises_client_error_after_one_attempt(server):
    server.responses += [(400, {"__type": "x#ConditionalCheckFailedException"})]
    with pytest.raises(ClientError, match="ConditionalCheckFailedException"):
        AwsClients().dynamodb.update_item(**KEY)
    assert len(server.calls) == 1


@pytest.mark.parametrize("region", ["us-east-1", "ap-east-2", "cn-north-1", "us-gov-west-1"])
@pytest.mark.parametrize(
    ("service", "method", "parameters"),
    [
        ("dynamodb", "get_item", KEY),
        ("sagemaker-runtime", "invoke_endpoint", {"EndpointName": "small", "Body": b""}),
        ("s3", "list_buckets", {}),
        ("bedrock-runtime", "invoke_model", {"modelId": "small", "body": b""}),
    ],
)
def test_endpoint_urls_match_botocore(region, service, method, parameters, monkeypatch):
    def stop_before_sending(params, **_):
        raise LookupError(params["url"])

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_S3_US_EAST_1_REGIONAL_ENDPOINT", "regional")
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "api")
    client = Session().create_client(service)
    client.meta.events.register_first("before-call", stop_before_sending)
    with pytest.raises(LookupError, match=region) as exception_info:
        getattr(client, method)(**parameters)
    assert str(exception_info.value).startswith(f"{AwsClients().create_service(service).url}/")


def test_s3_call_is_signed_with_payload_hash(server):
    s3 = AwsClients().create_service("s3")
    s3.fetch("POST", f"{s3.url}/bucket/a-key", {"Range": "bytes=0-9"}, b"data")
    assert server.calls[0][1]["x-amz-content-sha256"] == sha256(b"data").hexdigest()
    assert_signed(server, "s3")


def test_api_app_does_not_import_boto3_or_botocore_session():
    code = "import sys, shannon_gateway.api.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"boto3", "botocore.session", "botocore.auth", "urllib3"}.intersection(loaded)


def test_query_through_boto3_is_retried_and_returns_items(server):
    page = {"Items": [ITEM["Item"]], "ScannedCount": 1, "LastEvaluatedKey": KEY["Key"]}
    server.responses += [(500, {}), (200, page)]
    response = AwsClients().dynamodb.query(TableName="ledger")
    assert (response.pop("ResponseMetadata")["RetryAttempts"], response) == (1, page)
    assert "amz-sdk-invocation-id" in server.calls[0][1]


def test_secret_is_cached_per_instance(server):
    server.responses += [(200, {"SecretString": "first\n"}), (200, {"SecretString": "second"})]
    aws = AwsClients()
    assert (aws.get_secret("name"), aws.get_secret("name", strip=False)) == ("first", "first\n")
    assert (AwsClients().get_secret("name"), len(server.calls)) == ("second", 2)


@pytest.mark.parametrize(("age_seconds", "expected"), [(240, "first"), (301, "second")])
def test_secret_is_cached_for_five_minutes(server, age_seconds, expected):
    server.responses += [(200, {"SecretString": "first"}), (200, {"SecretString": "second"})]
    aws = AwsClients()
    aws.get_secret("name")
    with mock.patch("aws_lambda_powertools.utilities.parameters.base.datetime") as clock:
        clock.now.return_value = datetime.now() + timedelta(seconds=age_seconds)
        assert aws.get_secret("name") == expected


@pytest.mark.parametrize(
    ("response", "code"),
    [
        ((400, {"__type": "AccessDeniedException", "Message": "value"}), "AccessDeniedException"),
        ((200, {"SecretBinary": "dmFsdWU="}), "SecretStringMissing"),
    ],
)
def test_secret_error_has_only_name_and_code(server, response, code):
    server.responses += [response]
    with pytest.raises(SecretError, match=f"^Could not read the secret name: {code}$"):
        AwsClients().get_secret("name")


def test_connection_closed_by_server_is_not_reused(server):
    transport = Transport(server.ca)
    transport.fetch("POST", server.url, {}, b"", 60)
    (first,) = [call[3] for call in server.calls]
    first.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: first.fileno() < 0)
    assert transport.fetch("POST", server.url, {}, b"", 60)[0].status == 200


def test_idle_pooled_connections_close_while_one_is_reused(server, monkeypatch):
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(time, "time", lambda: clock.now)
    transport = Transport(server.ca)
    server.responses += [(202, {})] * 3
    burst = [transport.stream(server.url, {}, b"") for _ in range(3)]
    assert [next(chunks) for chunks in burst] == [b""] * 3
    server.resume.set()
    assert all(b"".join(chunks) for chunks in burst)

    def has_one_open_connection():
        clock.now += transport_module._MAX_IDLE_SECONDS / 4
        transport.fetch("POST", server.url, {}, b"", 60)
        return len({call[3].fileno() for call in server.calls} - {-1}) == 1

    wait_until(has_one_open_connection)


def test_stalled_server_yields_empty_chunks_in_stream_and_times_out_in_fetch(server):
    server.responses += [("stall", {})] * 2
    with closing(Transport(server.ca).stream(server.url, {}, b"")) as chunks:
        assert list(islice(chunks, 3)) == [b""] * 3
    with pytest.raises(TimeoutError):
        Transport(server.ca).fetch("POST", server.url, {}, b"", 0.25)


@pytest.mark.parametrize("failure_mode", ["disconnect", "stall"])
def test_stream_retries_dropped_pooled_connection_on_new_connection(server, failure_mode):
    transport = Transport(server.ca)
    transport.fetch("POST", server.url, {}, b"", 60)
    server.responses += [(failure_mode, {})]
    assert (
        json.loads(b"".join(transport.stream(server.url, {}, b"", header_timeout_seconds=0.3)))
        == ITEM
    )
    first, dropped, replacement = (call[3] for call in server.calls)
    assert first is dropped is not replacement


def test_connection_is_not_pooled_between_1xx_and_final_response(server):
    transport = Transport(server.ca)
    server.responses += [("early hints", {"for": "first"})]
    first = transport.stream(server.url, {}, b"")
    assert list(islice(first, 3)) == [b""] * 3
    second = transport.stream(server.url, {}, b"")
    next(second)
    server.resume.set()
    assert json.loads(b"".join(first)) == {"for": "first"}
    second.close()
    assert server.calls[0][3] is not server.calls[1][3]


def test_fetch_does_not_retry(server):
    """The transport must not retry, since the ledger has to account for every attempt."""
    transport = Transport(server.ca)
    transport.fetch("POST", server.url, {}, b"", 60)
    server.responses += [("disconnect", {})]
    with pytest.raises(ConnectionError):
        transport.fetch("POST", server.url, {}, b"", 60)
    assert len(server.calls) == 2


def test_untrusted_certificate_or_wrong_hostname_is_rejected(server, tmp_path):
    trustme.CA().cert_pem.write_to_path(untrusted_ca := str(tmp_path / "stranger.pem"))
    for url, authority in (
        (server.url, untrusted_ca),
        (server.url.replace("127.0.0.1", "localhost"), server.ca),
    ):
        with pytest.raises(ConnectFailedError):
            Transport(authority).fetch("POST", url, {}, b"", 60)
    assert server.calls == []
