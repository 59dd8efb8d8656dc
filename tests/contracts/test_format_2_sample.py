"""Data written by commit 00e48f6 stays readable.

The sample's account has a reservation for each endpoint, a coder call, a named key and a token
count, all with expired leases. It also has a waiter, a cancellation and a pending top-up.
"""

import base64
import json
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.contracts.operations import (
    get_account_item,
    post_request,
    run_cli_json,
    wait_for_commit,
)
from tests.contracts.snapshot import assert_matches_snapshot
from tests.support.api_client import ApiClient
from tests.support.leases import end_grace_period

SAMPLE = json.loads((Path(__file__).parent / "samples/format_2.json").read_bytes())
ACCOUNT_ID = SAMPLE["account_id"]


@pytest.fixture
def sample_gateway(make_gateway):
    gateway = make_gateway()
    (gateway.data_dir / "key-secret").write_text(SAMPLE["key_secret"])  # read by the CLI
    for item in SAMPLE["items"]:
        gateway.aws.get_client("dynamodb").put_item(TableName=gateway.table, Item=item)
    return gateway


@pytest.fixture
def client(sample_gateway):
    with closing(ApiClient(sample_gateway.url, SAMPLE["api_key"])) as sample_client:
        yield sample_client


def test_table_items_are_readable_and_consistent(sample_gateway, client):
    gateway, data_directory = sample_gateway, sample_gateway.data_dir
    assert run_cli_json(data_directory, "audit")["problems"] == []
    end_grace_period(gateway, SAMPLE["api_key"])
    balance = client.get_balance()
    assert balance.pop("resets_at") > time.time()
    assert get_account_item(gateway.aws, gateway.table, ACCOUNT_ID)["holds"]["M"] == {}
    assert_matches_snapshot(
        "format_2_sample",
        {
            "balance": balance,
            "usage": client.http.get("/v1/usage").json(),
            "credits": client.http.get("/v1/credits").json(),
            "keys": run_cli_json(data_directory, "keys", "list", ACCOUNT_ID),
        },
    )

    # The key is derived again from the sample's key secret and nonce.
    account = run_cli_json(data_directory, "accounts", "show", "ada@example.test", "--key")
    assert account["api_key"] == SAMPLE["api_key"]
    assert gateway.accounts.find_user_account("https://id.example.test", "ada", None) == ACCOUNT_ID

    named_key = SAMPLE["named_api_key"]
    assert post_request(client, "main").status_code == 200
    assert post_request(client, "allowed", api_key=named_key, model="Qwen3.5-4B").status_code == 200
    assert post_request(client, "denied", api_key=named_key).status_code == 403
    wait_for_commit(gateway.aws, gateway.table, ACCOUNT_ID)
    assert run_cli_json(data_directory, "audit")["problems"] == []


def test_stored_response_is_decrypted_and_served(sample_gateway, client, monkeypatch):
    stored = SAMPLE["stored_response"]
    sample_gateway.aws.get_client("s3").put_object(
        Bucket="responses",
        Key=stored["object_name"],
        Body=base64.b64decode(stored["object_base64"]),
    )
    get_time, offset_seconds = time.time, SAMPLE["recorded_at"] - time.time()
    monkeypatch.setattr(time, "time", lambda: get_time() + offset_seconds)  # before it expires
    path = f"/v1/responses/{stored['id']}"
    assert client.http.get(path).json() == stored["response"]
    assert client.http.get(f"{path}/input_items").json() == stored["input_items"]
