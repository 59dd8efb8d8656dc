"""Upgrade of a table recorded from the first release, with reservations still open."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_gateway.accounts import AccountError
from tests.ledger.ledger_fixture import NOON, capture_api_error
from tests.ledger.simulation import format_1

FORMAT_1_SAMPLE = json.loads(Path(__file__).with_name("format_1.json").read_text())
ADA, BOB, EVE = (SimpleNamespace(**FORMAT_1_SAMPLE[name]) for name in ("ada", "bob", "eve"))
MODEL = "shannon-1.6-lite"
FORMAT_1_LEASE_SECONDS = 570


@pytest.fixture
def format_1_ledger(ledger_fixture):
    for item in FORMAT_1_SAMPLE["items"]:
        ledger_fixture.client.put_item(TableName=ledger_fixture.table, Item=item)
    ledger_fixture.now = NOON + 1
    return ledger_fixture


def write_uncommitted_records(ledger_fixture):
    """Store the usage records of two requests whose processes ended before they committed."""
    for item in FORMAT_1_SAMPLE["unclosed_records"]:
        ledger_fixture.client.put_item(TableName=ledger_fixture.table, Item=item)


def test_format_1_table_is_read_without_data_loss(format_1_ledger):
    assert format_1_ledger.list_audit_problems() == []
    balances = format_1_ledger.get_balance(ADA, "allowance", "credit", "reserved", "coder_calls")
    assert balances == (4960, 750, 500, 5)
    assert format_1_ledger.get_balance(BOB, "balance") == (-300,)
    assert [record["cost"] for record in format_1_ledger.list_usage_records(ADA)] == [0, 40, 5200]
    credits = format_1_ledger.reports.get_credits_page(ADA.account_id, 10)["data"]
    assert sorted(record["amount"] for record in credits) == [-100, 50, 300, 700]
    assert (
        format_1_ledger.accounts.find_user_account("https://id.example.com", "ada", None)
        == ADA.account_id
    )
    assert format_1_ledger.accounts.get_main_key(ADA.account_id) == ADA.api_key
    assert format_1_ledger.list_audit_problems() == []


def test_format_1_api_keys_and_idempotency_keys_keep_their_meaning(format_1_ledger):
    assert [
        capture_api_error(format_1_ledger.reserve, key).status
        for key in (BOB.replaced_key, EVE, BOB)
    ] == [
        401,
        401,
        429,
    ]
    assert format_1_ledger.reserve(ADA).remaining_requests == 114
    assert not format_1_ledger.accounts.add_credit(ADA.account_id, 300, "payment-1")
    assert not format_1_ledger.accounts.add_credit(ADA.account_id, 50, "payment-2")
    with pytest.raises(AccountError, match="was used for -100"):
        format_1_ledger.accounts.add_credit(ADA.account_id, 100, "refund-1")
    assert format_1_ledger.get_balance(ADA, "credit") == (750,)


@pytest.mark.parametrize("upgraded_first", [True, False])
def test_format_1_reservations_are_charged_or_expire(format_1_ledger, upgraded_first):
    reservation = format_1_ledger.reserve(ADA, 1000, model=MODEL) if upgraded_first else None
    write_uncommitted_records(format_1_ledger)
    assert format_1_ledger.list_audit_problems() == []
    format_1_ledger.settle_and_commit(
        reservation or format_1_ledger.reserve(ADA, 1000, model=MODEL), 7
    )
    assert format_1_ledger.get_balance(ADA, "balance", "reserved", "coder_calls") == (5053, 100, 4)
    format_1_ledger.now += FORMAT_1_LEASE_SECONDS
    format_1_ledger.charge_request(ADA, 3, max_tokens=5053)
    assert [
        record["model"]
        for record in format_1_ledger.list_usage_records(ADA)
        if record["status"] == "expired"
    ] == [MODEL]
    with format_1_ledger.trace_calls() as calls:
        format_1_ledger.charge_request(ADA, 1)
    assert (len(calls), format_1_ledger.list_audit_problems()) == (3, [])


def test_the_upgrade_removes_obsolete_attributes(format_1_ledger):
    format_1_ledger.get_balance(ADA)
    key = {"pk": {"S": ADA.account_id}, "sk": {"S": "account"}}
    item = format_1_ledger.client.get_item(TableName=format_1_ledger.table, Key=key)["Item"]
    assert not item.keys() & {"held", "calls_held"}


def test_an_earlier_limits_hash_is_replaced_by_one_slow_reserve(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("pro")
    ledger_fixture.charge_request(ada, 1)
    ledger_fixture.client.update_item(
        TableName=ledger_fixture.table,
        Key={"pk": {"S": ada.account_id}, "sk": {"S": "account"}},
        UpdateExpression="SET stamp = :stamp",
        ExpressionAttributeValues={":stamp": {"S": "0badcafe"}},
    )
    call_counts = []
    for _ in range(2):
        with ledger_fixture.trace_calls() as calls:
            ledger_fixture.charge_request(ada, 1)
        call_counts.append(sum(call["operation"] != "GetItem" for call in calls))
    assert (call_counts, ledger_fixture.list_audit_problems()) == ([4, 3], [])


def test_simulated_format_1_account_has_the_recorded_attributes():
    item, _ = format_1.make_account_item(
        b"", "pro", SimpleNamespace(daily_tokens=1, daily_coder_calls=1), 1
    )
    assert (
        item.keys()
        == next(
            stored for stored in FORMAT_1_SAMPLE["items"] if stored["sk"]["S"] == "account"
        ).keys()
    )


def test_format_1_data_directory_is_upgraded_when_locked(tmp_path):
    for name, text in {"format": "1\n", "url": "http://127.0.0.1:1", "key-secret": "s"}.items():
        (tmp_path / name).write_text(text)
    data_directory = DataDirectory.open_existing(tmp_path)
    with data_directory.acquire_lock():
        assert ((tmp_path / "format").read_text(), data_directory.read_key_secret()) == (
            "2\n",
            b"s",
        )
