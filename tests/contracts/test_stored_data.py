"""What the gateway writes to DynamoDB, SQS, S3, Stripe, cookies and its data directory."""

import hmac
import json
import re
import sqlite3
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import flask
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from shannon_gateway.events import Usage
from shannon_gateway.ledger import Ledger, Outcome, ReservationRequest
from tests.contracts.operations import (
    get_account_item,
    make_account_key,
    post_request,
    run_cli,
    run_cli_json,
    scan_table,
    wait_for_commit,
)
from tests.contracts.snapshot import assert_matches_snapshot, normalize_value, sort_by_json
from tests.payments.stripe_fixture import run_stripe_fixture
from tests.support import wait_until
from tests.support.steps import Gate, Reasoning, ToolCall

# Random, dependent on timing, or internal to the ledger: only the name and the type are compared.
MASKED_ATTRIBUTES = {"stamp", "key_nonce", "peal", "fence", "ceiling_from", "requests_ceiling"}
# Maps whose keys are times or reservation ids.
MASKED_MAPS = {"holds", "waiters", "cancels", "requests_marks", "countings_marks"}


def normalize_item(item):
    """Flatten each scalar attribute to "TYPE value"."""
    normalized = {}
    for name, attribute in item.items():
        [(type_name, value)] = attribute.items()
        if name in MASKED_MAPS:
            normalized[name] = {
                type_name: sorted({key for entry in value.values() for key in entry})
            }
        elif type_name == "M":
            normalized[name] = normalize_item(value)
        elif name in MASKED_ATTRIBUTES:
            normalized[name] = type_name
        elif name == "day":
            normalized[name] = f"{type_name} <{len(value)} digits>"
        else:
            value = re.sub(r'"[\w-]{12}"', '"<nonce>"', value) if name == "a" else value
            normalized[name] = normalize_value(f"{type_name} {value}")
    return normalized


def test_table_items_of_accounts_and_usage(make_gateway):
    gateway = make_gateway()
    client, data_directory = gateway.create_client("pro", 700), gateway.data_dir
    account_id = client.account_id

    def complete_request(request_id, **options):
        post_request(client, request_id, **options).raise_for_status()
        wait_for_commit(gateway.aws, gateway.table, account_id)

    complete_request("previous-day")
    gateway.aws.get_client("dynamodb").update_item(
        TableName=gateway.table,
        Key=make_account_key(account_id),
        UpdateExpression="ADD #day :delta",
        ExpressionAttributeNames={"#day": "day"},
        ExpressionAttributeValues={":delta": {"N": "-1"}},
    )
    limits = ["--monthly-tokens", "900000", "--models", "Qwen3.5-4B", "--expires", "2200-01-01"]
    named_key = run_cli_json(data_directory, "keys", "create", account_id, "--name", "ci", *limits)
    complete_request("named-key", api_key=named_key["api_key"], model="Qwen3.5-4B")
    complete_request("coder-call", model="shannon-coder-1")
    complete_request("truncated", path="/v1/messages", max_tokens=2)
    complete_request("token-count", path="/v1/messages/count_tokens")
    run_cli(data_directory, "accounts", "credit", account_id, "-50", "--idempotency-key", "refund")
    client.get_balance()
    user_account_id = gateway.accounts.ensure_user_account(
        "https://id.example.test", "ada", "a@example.test"
    )
    gateway.accounts.end_sessions(user_account_id)
    run_cli(data_directory, "accounts", "delete", gateway.create_client("free").account_id)
    items = scan_table(gateway.aws, gateway.table)
    assert_matches_snapshot("table_items", sort_by_json(map(normalize_item, items)))
    assert_matches_snapshot(
        "table_lookup_keys",
        sorted(item["pk"]["S"] for item in items if item["sk"]["S"] == "pointer"),
    )


def test_table_items_of_running_waiting_and_cancelled_requests(make_gateway, vllm, faults):
    gateway = make_gateway({"limits": {"max_parallel": 1}})
    client, gate = gateway.create_client(), Gate()
    vllm.queue_script("one two three", gate)

    def read_account():
        return get_account_item(gateway.aws, gateway.table, client.account_id)

    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(post_request, client, "running")
            wait_until(lambda: gate.arrival_count)
            pool.submit(post_request, client, "waiting")
            wait_until(lambda: read_account()["waiters"]["M"])
            client.http.post("/v1/requests/missing/cancel")  # creates the rate limit item
            # Until the `bell` item is written, the running request does not see its cancellation.
            faults.fail_dynamodb("error", operation="PutItem")
            client.http.post("/v1/requests/running/cancel")
            account = read_account()
            faults.clear_faults()
            client.http.post("/v1/requests/running/cancel").raise_for_status()
        finally:
            gate.open()
    items = scan_table(gateway.aws, gateway.table)
    cancel_items = [item for item in items if item["sk"]["S"] in ("bell", "counted#cancels")]
    for item in cancel_items:
        item.get("used", {})["N"] = "<count>"  # reset after one minute
    assert_matches_snapshot(
        "table_items_in_flight", sort_by_json(map(normalize_item, [account, *cancel_items]))
    )


def test_table_items_of_waivers_searches_and_grace_period(make_gateway):
    gateway = make_gateway()
    client = gateway.create_client("pro")
    now = time.time()
    ledger = Ledger(gateway.aws, gateway.table, gateway.config, clock=lambda: now)

    def reserve(request_id):
        return ledger.reserve(
            ledger.parse_api_key(client.api_key),
            ReservationRequest(request_id=request_id, model="shannon-3", endpoint="/v1/messages"),
            arrived_at=now,
            start_deadline=now + 60,
            upgrade_url="",
            is_client_disconnected=lambda: False,
        )

    reserve("expired")
    now += 90
    charged = reserve("charged")
    ledger.settle(charged, Outcome("completed", Usage(1), 30, waived_cost=10, search_cost=20))
    ledger.commit(charged)  # starts the grace period
    running = reserve("running")
    ledger.request_waiver(running, 10)
    ledger.record_waived_search(running)
    ledger.record_media_time(running, 110)
    items = [
        item
        for item in scan_table(gateway.aws, gateway.table)
        if item["sk"]["S"] in ("account", charged.record_id)
    ]
    assert_matches_snapshot(
        "table_items_waivers", sort_by_json(normalize_value(list(map(normalize_item, items))))
    )


def test_settlement_message(gateway, api_client, faults):
    api_key = gateway.accounts.create_key(api_client.account_id, "ci", None, None)
    faults.fail_dynamodb("error", operation="PutItem")
    post_request(api_client, "request-1", api_key=api_key).raise_for_status()
    calls = wait_until(lambda: [call for call in faults.calls if call.service == "sqs"])
    faults.clear_faults()
    wait_for_commit(gateway.aws, gateway.table, api_client.account_id)
    message = json.loads(calls[0].json["MessageBody"])
    message["key_nonce"] = type(message["key_nonce"]).__name__
    assert_matches_snapshot("settlement_message", normalize_value(message))


def test_stored_response_object(gateway, api_client, vllm):
    """Derive the object's name and key, and decrypt it, without the gateway's code."""
    vllm.queue_script(Reasoning("Call it."), "Checking.", ToolCall("f", {"x": 1}, "call_1"))
    tools = [{"type": "function", "name": "f", "parameters": {"type": "object"}}]
    options = {"path": "/v1/responses", "model": "shannon-3", "tools": tools}
    response = post_request(api_client, "request-1", **options).json()
    secret = response["id"].removeprefix("resp_")
    purpose = b"shannon-gateway stored response"
    derived = HKDF(SHA256(), 48, api_client.account_id.encode(), purpose).derive(secret.encode())
    object_name = f"{api_client.account_id}/{derived[32:].hex()}"
    data = (
        gateway.aws.get_client("s3").get_object(Bucket="responses", Key=object_name)["Body"].read()
    )
    header_size = offset = struct.calcsize(">BQ4I")
    version, stored_at, *lengths = struct.unpack_from(">BQ4I", data)
    sections = []
    for index, length in enumerate(lengths):
        ciphertext, offset = data[offset : offset + length], offset + length
        plaintext = AESGCM(derived[:32]).decrypt(index.to_bytes(12), ciphertext, data[:header_size])
        sections.append(json.loads(plaintext) if plaintext else None)
    assert offset == len(data)
    stored = {"format": version, "stored_at": stored_at, "sections": sections}
    assert_matches_snapshot("stored_response_object", normalize_value(stored))


def decode_session_cookie(cookie, key_secret):
    """Return the contents of `cookie`, verifying its signature and so the key derivation."""
    app = flask.Flask(__name__)
    app.secret_key = hmac.digest(key_secret, b"console cookie 2", "sha256")
    return app.session_interface.get_signing_serializer(app).loads(cookie)


def read_sqlite_schema(path):
    with closing(sqlite3.connect(path)) as database:
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        )
        return sorted(".".join(column) for column in columns)


def test_payments_session_cookie_and_data_directory(tmp_path, vllm, faults):
    with (
        run_stripe_fixture(tmp_path, vllm, faults) as stripe_fixture,
        stripe_fixture.sign_in_new_customer(),
    ):
        stripe_fixture.buy_credit()
        stripe_fixture.subscribe_to_plan()
        stripe_fixture.deliver_events()
        items = scan_table(stripe_fixture.sandbox.aws, stripe_fixture.sandbox.settings.table)
        [cookie] = stripe_fixture.visitor.cookies.values()
        stripe_fixture.store.save_state()
    data_directory = stripe_fixture.data_dir
    payment_items = [item for item in items if item["sk"]["S"] != "counted#reads"]
    assert_matches_snapshot(
        "table_items_payments", sort_by_json(map(normalize_item, payment_items))
    )

    [stripe_file] = data_directory.glob("*.json")
    stripe_state = json.loads(stripe_file.read_bytes())
    stripe_objects = [
        {key: entry[key] for key in ("object", "metadata", "lookup_key") if key in entry}
        | ({"id": entry["id"]} if entry["object"] == "product" else {})
        for entry in stripe_state["objects"].values()
        if entry.get("metadata") or entry["object"] in ("product", "price")
    ]
    assert_matches_snapshot("stripe_metadata", sort_by_json(normalize_value(stripe_objects)))

    session = decode_session_cookie(cookie, (data_directory / "key-secret").read_bytes())
    assert_matches_snapshot(
        "session_cookie", normalize_value(session | {"csrf": len(session["csrf"])})
    )

    names = [path.name for path in data_directory.iterdir()]
    layout = {
        "files": sorted(name for name in names if not name.endswith(("-wal", "-shm", ".lock"))),
        "format": (data_directory / "format").read_text(),
        stripe_file.name: {
            "keys": sorted(stripe_state),
            "private_fields": sorted(
                {
                    f"{entry['object']}.{key}"
                    for entry in stripe_state["objects"].values()
                    for key in entry
                    if key.startswith("_")
                }
            ),
        },
        **{path.name: read_sqlite_schema(path) for path in data_directory.glob("*.sqlite")},
    }
    assert_matches_snapshot("data_directory", layout)
