"""`preflight` against a loopback AWS: moto, and fakes of the operations that moto lacks."""

import json
import os
import re

import boto3
import botocore.session
import pytest
from botocore.validate import validate_parameters
from click.testing import CliRunner
from moto.core.request import Request
from moto.secretsmanager.models import secretsmanager_backends
from moto.secretsmanager.responses import SecretsManagerResponse
from moto.sts.responses import TokenResponse
from werkzeug.wrappers import Response

from shannon_cli.main import main
from shannon_cli.preflight.model_call import check_model_call
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import BackendConfig
from tests.api.test_bedrock import FakeBedrock
from tests.support.gateway import write_config
from tests.support.scripted_vllm import MODEL

GPU_QUOTA = "ml.g5.2xlarge for endpoint usage"
TOTAL_QUOTA = "Number of instances across active endpoints"
IMAGE = "image server-sagemaker-cuda-v2.8.2"
READ_CALLS = {
    *("GetCallerIdentity", "GetParameter", "ListServiceQuotas", "ListAWSDefaultServiceQuotas"),
    *("BatchGetImage", "DescribeSecret", "GetSecretValue", "DescribeEndpoint"),
    *("GET /2016-08-19/account-settings", "GET /weights", "POST /openai/v1/chat/completions"),
}
SESSION = botocore.session.Session()
MOTO_HANDLERS = {"sts": TokenResponse, "secretsmanager": SecretsManagerResponse}


def make_error(code, status=400):
    return Response(json.dumps({"__type": code}), status, {"x-amzn-ErrorType": code})


def make_response(service, operation, body):
    """Return `body` as JSON, after validating it against botocore's model of `operation`."""
    shape = SESSION.get_service_model(service).operation_model(operation).output_shape
    validate_parameters(body, shape)
    return Response(json.dumps(body))


class MockAws:
    """An account that is ready for the default configuration."""

    def __init__(self):
        self.calls, self.is_denied, self.bedrock = [], False, FakeBedrock()
        self.bootstrap_version, self.concurrency, self.object_count = "30", 1000, 1
        self.quotas = {"ListServiceQuotas": {GPU_QUOTA: 1}}
        self.quotas["ListAWSDefaultServiceQuotas"] = {GPU_QUOTA: 0, TOTAL_QUOTA: 4}
        self.image_tags = {IMAGE.split()[1]}

    def __call__(self, environ, start_response):
        request = Request(environ)
        service = re.search(r"/([\w-]+)/aws4_request", request.headers["Authorization"])[1]
        operation = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        if service == "sts":
            operation = "GetCallerIdentity"
        self.calls.append(operation or f"{request.method} {request.path}")
        if self.is_denied and service != "sts":
            app = make_error("AccessDeniedException", 403)
        elif service in MOTO_HANDLERS:
            status, _, body = MOTO_HANDLERS[service].dispatch(request, request.url, request.headers)
            app = Response(body, status)
        elif service == "bedrock":
            app = self.bedrock
        else:
            app = self.handle_request(service, operation, request)
        return app(environ, start_response)

    def handle_request(self, service, operation, request):
        params = json.loads(request.get_data() or "{}")
        match service:
            case "ssm" if self.bootstrap_version:
                assert params == {"Name": "/cdk-bootstrap/hnb659fds/version"}
                body = {"Parameter": {"Value": self.bootstrap_version}}
            case "ssm":
                return make_error("ParameterNotFound")
            case "servicequotas":  # the first page is empty
                service, body = "service-quotas", {"Quotas": [], "NextToken": "2"}
                if "NextToken" in params:
                    quotas = self.quotas[operation].items()
                    body = {
                        "Quotas": [
                            {"QuotaName": n, "QuotaCode": "L-1", "Value": v} for n, v in quotas
                        ]
                    }
            case "lambda":
                names = "ConcurrentExecutions", "UnreservedConcurrentExecutions"
                operation = "GetAccountSettings"
                body = {"AccountLimit": dict.fromkeys(names, self.concurrency)}
            case "ecr":
                assert (params["registryId"], params["repositoryName"]) == ("763104351884", "vllm")
                body = {"images": [], "failures": [{"failureCode": "ImageNotFound"}]}
                if params["imageIds"][0]["imageTag"] in self.image_tags:
                    body = {"images": [{"imageId": params["imageIds"][0]}], "failures": []}
            case "s3":
                return Response(f"<R><KeyCount>{self.object_count}</KeyCount></R>")
            case "sagemaker":
                return make_error("ValidationException")
        return make_response(service, operation, body)


@pytest.fixture
def aws(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with serve_wsgi(mock := MockAws()) as url:
        for name, value in {
            "ENDPOINT_URL": url,
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "REGION": "us-east-1",
            "DEFAULT_REGION": "us-east-1",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
            "EC2_METADATA_DISABLED": "true",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield mock
    secretsmanager_backends["123456789012"]["us-east-1"].reset()


@pytest.fixture
def run_preflight(aws, tmp_path):
    def invoke_preflight(overrides=None):
        """Return the exit code and the checks by name, and assert that all calls were reads."""
        path = write_config(tmp_path / "gateway.toml", overrides or {})
        aws.calls.clear()
        arguments = ["preflight", "--config", str(path), "--json"]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert set(aws.calls) <= READ_CALLS
        checks = {check["check"]: check for check in json.loads(result.stdout)["checks"]}
        assert all(bool(check["fix"]) == (check["status"] == "failed") for check in checks.values())
        return result.exit_code, checks

    return invoke_preflight


def get_fixes(checks):
    return {name: check["fix"] for name, check in checks.items() if check["fix"]}


def test_ready_account_passes_with_one_token_per_fallback(aws, run_preflight):
    exit_code, checks = run_preflight()
    assert exit_code == 0, checks
    assert {"bootstrap", f"quota {GPU_QUOTA}", f"quota {TOTAL_QUOTA}", IMAGE} < set(checks)
    token_limits = [body["max_completion_tokens"] for _, body in aws.bedrock.calls]
    assert token_limits == [1] * sum(name.startswith("backend ") for name in checks) != []


def test_new_account_gets_a_fix_for_each_failure(aws, run_preflight, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    aws.bootstrap_version, aws.concurrency, aws.image_tags, aws.object_count = None, 10, set(), 0
    aws.quotas["ListServiceQuotas"] = {}
    aws.bedrock.error = 429, "Too many tokens per day"
    backends = {
        "small": {"weights": "s3://weights/Qwen3.5-4B"},
        "existing": {"endpoint": "missing", "context_window": 8192},
    }
    exit_code, checks = run_preflight({"backends": backends})
    expected = {
        "bootstrap": "npx aws-cdk bootstrap aws://123456789012/eu-west-3",
        f"quota {GPU_QUOTA}": "--service-code sagemaker --quota-code L-1 --desired-value 1",
        "quota Lambda concurrency": "--quota-code L-B99A9384 --desired-value 1001",
        IMAGE: "aws ecr list-images --region eu-west-3",
        "weights small": "aws s3 sync MODEL_DIRECTORY s3://weights/Qwen3.5-4B/",
        "web search": "set [search] provider",
        "scale to zero small": "min_instances = 1",
        "backend bedrock": "--service-code bedrock",
        "backend existing": "aws sagemaker list-endpoints",
    }
    assert exit_code == 1
    for name, substring in expected.items():
        assert substring in get_fixes(checks)[name]


def test_denied_calls_are_unknown(aws, run_preflight):
    aws.is_denied = True
    exit_code, checks = run_preflight({"payments": {}})
    assert checks.pop("credentials")["status"] == "passed"
    assert (exit_code, {check["status"] for check in checks.values()}) == (3, {"unknown"})


def test_secrets_are_checked_without_reading_their_values(aws, run_preflight):
    client = boto3.Session().client("secretsmanager")
    for name in ("hub-token", "brave-key"):
        client.create_secret(Name=name, SecretString="value")
    client.delete_secret(SecretId="brave-key")
    _, checks = run_preflight(
        {
            "backends": {"small": {"token_secret": "hub-token"}},
            "search": {"provider": "brave", "key_secret": "brave-key"},
            "payments": {},
        }
    )
    fixes = get_fixes(checks)
    assert checks["secret hub-token"]["status"] == "passed"
    assert "restore-secret" in fixes["secret brave-key"]
    assert "create-secret" in fixes["secret shannon-prod/stripe-key"]
    assert "payments setup" in fixes["secret shannon-prod/stripe-webhook-secret"]
    assert "GetSecretValue" not in aws.calls


def test_url_backend_is_called_for_one_token(vllm):
    """Calls the check directly, since a deployable configuration rejects a loopback URL."""
    backend = BackendConfig(url=vllm.url, model=MODEL, context_window=8192)
    token_limits = []
    vllm.respond = lambda body: token_limits.append(body["max_tokens"]) or ["Hi"]
    result = check_model_call("remote", backend, AwsClients({}), "us-east-1")
    assert (result.status, token_limits) == ("passed", [1]), result


def test_missing_credentials_stop_the_checks(aws, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    result = CliRunner().invoke(main, ["preflight"], catch_exceptions=False)
    assert (result.exit_code, aws.calls) == (1, [])
    assert "Fix: aws configure" in result.output


def test_rejected_key_gives_the_command_that_replaces_it(aws):
    boto3.Session().client("secretsmanager").create_secret(Name="key", SecretString="revoked")
    with serve_wsgi(Response(status=401)) as url:
        backend = BackendConfig(url=url, model=MODEL, key_secret="key", context_window=8192)
        result = check_model_call("remote", backend, AwsClients(boto3_only=True), "us-east-1")
    assert result.status == "failed"
    assert "put-secret-value --region us-east-1 --secret-id key" in result.fix
