"""CLI commands, HTTP requests and table reads that the contract tests share."""

import json

from click.testing import CliRunner

from shannon_cli.main import main
from tests.support import wait_until

MESSAGES = [{"role": "user", "content": "Hi"}]


def run_cli(data_directory, *arguments):
    arguments = [*arguments, "--data-dir", str(data_directory)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_cli_json(data_directory, *arguments):
    return json.loads(run_cli(data_directory, *arguments, "--json"))


def post_request(client, request_id, path="/v1/chat/completions", api_key=None, **fields):
    headers = {"x-request-id": request_id, "authorization": f"Bearer {api_key or client.api_key}"}
    body = {"input": "Hi"} if path == "/v1/responses" else {"messages": MESSAGES}
    return client.http.post(path, json=body | fields, headers=headers)


def scan_table(aws, table_name):
    pages = aws.get_client("dynamodb").get_paginator("scan").paginate(TableName=table_name)
    return [item for page in pages for item in page["Items"]]


def make_account_key(account_id):
    return {"pk": {"S": account_id}, "sk": {"S": "account"}}


def get_account_item(aws, table_name, account_id):
    key = make_account_key(account_id)
    return aws.get_client("dynamodb").get_item(TableName=table_name, Key=key)["Item"]


def wait_for_commit(aws, table_name, account_id):
    """Wait until `account_id` has no reservation: the commit follows the response."""
    wait_until(lambda: not get_account_item(aws, table_name, account_id)["holds"]["M"], 60)
