"""How operators' commands find a sandbox or a stack."""

import json
import subprocess
import sys
from hashlib import sha256

import boto3
import click
import pytest
from click.testing import CliRunner
from moto import mock_aws

from shannon_cli.sandbox.emulators.dynamodb import TABLE
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_cli.target import pass_target
from tests.support.gateway import write_config


@click.command()
@pass_target
def describe(target):
    table = target.aws.get_client("dynamodb").scan(TableName=target.table)
    fields = [target.url, target.key_secret.decode(), list(target.config.plans), table["Count"]]
    click.echo(json.dumps(fields))


def run_describe(*args):
    return CliRunner().invoke(describe, list(map(str, args)))


def deploy_stack(name, outputs, region=None):
    template = {
        "Resources": {"Topic": {"Type": "AWS::SNS::Topic"}},
        "Outputs": {key: {"Value": value} for key, value in outputs.items()},
    }
    cloudformation = boto3.client("cloudformation", region)
    cloudformation.create_stack(StackName=name, TemplateBody=json.dumps(template))


@mock_aws
def test_a_stack_is_found_through_its_outputs(tmp_path, local_aws, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # `mock_aws` intercepts only AWS endpoints
    # The DynamoDB client has its own transport, which `mock_aws` does not intercept.
    monkeypatch.setenv(
        "AWS_ENDPOINT_URL_DYNAMODB", local_aws.get_client("dynamodb").meta.endpoint_url
    )
    config = write_config(tmp_path / "gateway.toml", {"plans": {"team": {}}})
    boto3.client("s3").create_bucket(Bucket="assets")
    boto3.client("s3").put_object(Bucket="assets", Key="a/b.toml", Body=config.read_bytes())
    secret = boto3.client("secretsmanager").create_secret(Name="keys", SecretString="sécret")
    outputs = {"ApiUrl": "https://api.example.com", "TableName": TABLE}
    older = outputs | {"KeySecretArn": secret["ARN"], "CatalogUrl": "s3://assets/a/b.toml"}
    deploy_stack("live", older | {"SettlementQueueUrl": "https://sqs.example.com/queue"})
    plans = ["free", "pro", "prepaid", "team"]
    assert json.loads(run_describe("--stack", "live").stdout) == [
        outputs["ApiUrl"],
        "sécret",
        plans,
        0,
    ]

    deploy_stack("older", older)
    assert "Deploy this version first" in run_describe("--stack", "older").stderr
    deploy_stack("other", outputs)
    assert "no output KeySecretArn, CatalogUrl" in run_describe("--stack", "other").stderr
    assert "does not exist" in run_describe("--stack", "missing").stderr


@mock_aws
def test_aws_region_chooses_among_stacks_of_one_name(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    deploy_stack("live", {"ApiUrl": "https://api.example.com"}, "us-east-1")
    deploy_stack("live", {"TableName": TABLE}, "eu-west-1")
    assert "no output TableName" in run_describe("--stack", "live").stderr
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert "no output ApiUrl" in run_describe("--stack", "live").stderr
    assert "In eu-west-1: " in run_describe("--stack", "missing").stderr


def test_a_profile_made_by_aws_login_signs_the_calls(tmp_path, monkeypatch):
    session, signatures = "arn:aws:iam::123456789012:user/operator", []
    (tmp_path / "config").write_text(f"[default]\nlogin_session = {session}\n")
    access = dict.fromkeys(["accessKeyId", "secretAccessKey", "sessionToken"], "from-login")
    access |= {"accountId": "123456789012", "expiresAt": "2999-01-01T00:00:00Z"}
    token = dict.fromkeys(["refreshToken", "dpopKey", "clientId"], "-") | {"accessToken": access}
    (tmp_path / f"{sha256(session.encode()).hexdigest()}.json").write_text(json.dumps(token))

    def deny_access(environ, start_response):
        signatures.append(environ["HTTP_AUTHORIZATION"])
        start_response("403 Forbidden", [])
        return [b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"]

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    with serve_wsgi(deny_access) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert "AccessDenied" in run_describe("--stack", "live").stderr
    assert "Credential=from-login/" in signatures[0]


def test_sandbox_is_found_through_its_data_directory(gateway, api_client):
    url, _, _, items = json.loads(run_describe("--data-dir", gateway.data_dir).stdout)
    assert url == gateway.url
    assert items == gateway.aws.get_client("dynamodb").scan(TableName=gateway.table)["Count"] > 0


@pytest.mark.parametrize(
    ("extra", "message"), [((), "No sandbox has run in"), (("--stack", "live"), "not both")]
)
def test_invalid_target_is_rejected_and_creates_no_files(tmp_path, extra, message):
    assert message in run_describe("--data-dir", tmp_path / "typo", *extra).stderr
    assert not list(tmp_path.iterdir())


def test_help_imports_neither_the_gateway_nor_boto():
    script = (
        "import sys; from shannon_cli.main import main; main(['--help'], standalone_mode=False); "
        "assert not [name for name in sys.modules if name.startswith(('shannon_gateway', 'boto'))]"
    )
    assert b"audit" in subprocess.check_output([sys.executable, "-c", script])
