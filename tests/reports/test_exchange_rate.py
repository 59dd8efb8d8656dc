"""No configuration change alters the USD value of a stored balance, in a sandbox or on AWS."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import click
import pytest
from botocore.compat import ensure_bytes
from click.testing import CliRunner
from moto.core.request import Request
from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.responses import DynamoHandler

from shannon_cli.main import main
from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.clients.aws import AwsClients
from shannon_gateway.clients.dynamodb_table import Table, encode_number
from shannon_gateway.reports import exchange_rate
from shannon_prepare import custom_resource
from tests.support.gateway import run_gateway, write_config


def make_rate_override(rate):
    return {"billing": {"usd_per_million_balance_tokens": rate}}


@pytest.mark.parametrize("is_format_1", [False, True])
def test_sandbox_rejects_rate_change_once_records_exist(tmp_path, vllm, faults, is_format_1):
    with run_gateway(tmp_path, vllm, faults, make_rate_override(3.0)) as gateway:
        account_id = gateway.accounts.create_account("prepaid").account_id
    with run_gateway(tmp_path, vllm, faults, make_rate_override(1.0)) as gateway:
        gateway.accounts.add_credit(account_id, 25_000_000, "paid")
    if is_format_1:
        with closing(sqlite3.connect(gateway.data_dir / "table.sqlite")) as database, database:
            assert database.execute("DELETE FROM items WHERE sk = 'unit'").rowcount == 1
    for _ in range(2):
        with (
            pytest.raises(click.ClickException, match=r"is 0\.20, but .* Set it back to 1\.00"),
            run_gateway(tmp_path, vllm, faults, make_rate_override(0.2)),
        ):
            pass
    with run_gateway(tmp_path, vllm, faults, make_rate_override(1)):
        data_dir_option = ["--data-dir", str(gateway.data_dir)]
        assert "$25.00" in CliRunner().invoke(main, ["accounts", "list", *data_dir_option]).output
    write_config(gateway.data_dir / "catalog.toml", make_rate_override(0.2))
    audit = CliRunner().invoke(main, ["audit", *data_dir_option])
    assert (audit.exit_code, "Set it back to 1.00" in audit.output) == (1, True)


class FakeDeployment:
    """Fakes CloudFormation and S3 during an update of a stack deployed with the rate 1.0."""

    def __init__(self, dynamodb_url):
        self.status, self.responses, self.dynamodb_url = "UPDATE_IN_PROGRESS", [], dynamodb_url

    def __call__(self, environ, start_response):
        if environ["REQUEST_METHOD"] == "PUT":
            assert not environ.get("CONTENT_TYPE")
            self.responses.append(json.loads(environ["wsgi.input"].read()))
            return send_json_response(start_response, 200, b"")
        if environ["PATH_INFO"] == "/assets/old.toml":
            return send_json_response(
                start_response, 200, b"billing.usd_per_million_balance_tokens = 1.0"
            )
        outputs = "".join(
            f"<member><OutputKey>{key}</OutputKey><OutputValue>{value}</OutputValue></member>"
            for key, value in {"TableName": "ledger", "CatalogUrl": "s3://assets/old.toml"}.items()
        )
        stack = f"<StackStatus>{self.status}</StackStatus><Outputs>{outputs}</Outputs>"
        result = f"<DescribeStacksResult><Stacks><member>{stack}</member></Stacks>"
        return send_json_response(
            start_response, 200, f"<R>{result}</DescribeStacksResult></R>".encode()
        )

    def send_resource_event(self, rate, request_type="Update", table="ledger", is_existing="false"):
        with serve_wsgi(self) as url:
            event = dict.fromkeys(("StackId", "RequestId", "LogicalResourceId"), "id") | {
                "RequestType": request_type,
                "ResponseURL": url,
                "ResourceProperties": {"Table": table, "Rate": rate, "IsExisting": is_existing},
            }
            services = {"dynamodb": self.dynamodb_url, "cloudformation": url, "s3": url}
            custom_resource.handle_event(AwsClients(services), event)
        return self.responses[-1]["Status"], self.responses[-1].get("Reason", "")


def serve_moto_dynamodb(environ, start_response):
    """Serve moto's full DynamoDB API: neither the sandbox nor dynalite can add an index."""
    request = Request(environ)
    status, _, body = DynamoHandler.dispatch(request, request.url, request.headers)
    return send_json_response(start_response, status, ensure_bytes(body))


@pytest.fixture
def format_1_table():
    """Yield a format 1 table: it has a top-up, but no index and no stored rate."""
    dynamodb_backends.reset()
    with serve_wsgi(serve_moto_dynamodb) as url:
        aws = AwsClients({"dynamodb": url})
        key_types = {"pk": "HASH", "sk": "RANGE"}
        aws.get_client("dynamodb").create_table(
            TableName="ledger",
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[
                {"AttributeName": key, "KeyType": key_type} for key, key_type in key_types.items()
            ],
            AttributeDefinitions=[
                {"AttributeName": key, "AttributeType": "S"} for key in key_types
            ],
        )
        table = Table(aws, "ledger")
        table.put_item(("directory", "acct_1"), {"created": encode_number(0)})
        table.put_item(("acct_1", "topup#paid"), {"amount": encode_number(25_000_000)})
        yield url, aws, table


def test_deployment_with_changed_rate_fails_and_rolls_back(format_1_table):
    url, aws, table = format_1_table
    deployment = FakeDeployment(url)
    status, reason = deployment.send_resource_event("0.2", "Create")
    assert status == "FAILED"
    assert "Set it back to 1.00" in reason
    assert deployment.send_resource_event("0.2", "Delete") == ("SUCCESS", "")
    assert deployment.send_resource_event("1", "Create") == ("SUCCESS", "")
    assert deployment.send_resource_event("2")[0] == "FAILED"
    assert exchange_rate.get_stored_rate(table) == 1
    assert deployment.send_resource_event("1", table="missing")[0] == "FAILED"

    exchange_rate.store_rate(
        table, Decimal(2)
    )  # as if the table had been unused when the update began
    deployment.status = "UPDATE_ROLLBACK_IN_PROGRESS"
    assert (deployment.send_resource_event("1")[0], exchange_rate.get_stored_rate(table)) == (
        "SUCCESS",
        1,
    )

    deployment.status = "UPDATE_IN_PROGRESS"
    for _ in range(2):
        assert deployment.send_resource_event("1", is_existing="true") == ("SUCCESS", "")
    description = aws.get_client("dynamodb").describe_table(TableName="ledger")["Table"]
    assert [index["IndexName"] for index in description["GlobalSecondaryIndexes"]] == ["usage"]
