"""Leases, cancellations, and late or queued settlements."""

import threading

import pytest

from shannon_cli.sandbox.emulators.sqs import QUEUE_URL
from shannon_gateway.ledger import Outcome
from shannon_settle.batch import SettleFunction
from tests.ledger.ledger_fixture import DAY, capture_api_error
from tests.support import wait_until

MODEL = "shannon-1.6-lite"


def make_sqs_event(ledger_fixture):
    records = [
        {"messageId": index, "body": path.read_text()}
        for index, path in enumerate(ledger_fixture.list_queued_files())
    ]
    return {"Records": records}


@pytest.fixture
def ledger_with_queue(moto_ledger):
    moto_ledger.ledger = moto_ledger.create_ledger(QUEUE_URL)
    return moto_ledger


def test_balance_and_admission_include_uncommitted_records(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    first, second = (
        ledger_fixture.reserve(ada, 400),
        ledger_fixture.reserve(ada, 400, worst_cost=900),
    )
    ledger_fixture.write_usage_record(first, 30)
    assert ledger_fixture.get_balance(ada, "balance", "reserved") == (970, 400)
    ledger_fixture.write_usage_record(second, 900)
    assert capture_api_error(ledger_fixture.reserve, ada, 71).headers == {"x-should-retry": "false"}
    assert [ledger_fixture.ledger.commit(reservation) for reservation in (first, second)] == [
        None,
        None,
    ]
    assert ledger_fixture.get_balance(ada, "balance", "reserved") == (70, 0)
    assert ledger_fixture.list_audit_problems() == []


@pytest.mark.parametrize("running_seconds", [0, 44, 46, 300])
def test_killed_request_is_released_after_its_lease_and_grace_period(
    dynalite_ledger, running_seconds
):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("free")
    killed = ledger_fixture.reserve(ada, 1000, model=MODEL)
    for _ in range(0, running_seconds, 2):
        ledger_fixture.now += 2
        killed.heartbeat.poll_table()
    ledger_fixture.now += 35
    assert ledger_fixture.get_balance(ada, "reserved") == (1000,)
    ledger_fixture.now += 51
    assert ledger_fixture.get_balance(ada, "reserved") == (1000,)
    ledger_fixture.now += 45
    assert ledger_fixture.reserve(ada, 900).recovered_count == 1
    [record] = ledger_fixture.list_usage_records(ada)
    actual = [record[name] for name in ("status", "request_id", "model", "endpoint", "cost")]
    assert actual == ["expired", None, MODEL, "/v1/chat/completions", 0]


def test_fast_path_request_recovers_expired_reservations_on_commit(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.reserve(ada)
    ledger_fixture.now += 90
    ledger_fixture.charge_request(ada, 1)  # starts the grace period
    ledger_fixture.now += 46
    reservation = ledger_fixture.reserve(ada)
    assert (reservation.running_count, reservation.recovered_count) == (0, 0)
    ledger_fixture.settle_and_commit(reservation, 1)
    assert reservation.recovered_count == 1


def test_late_commit_after_lease_expiry_charges_once(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    key = ledger_fixture.mutations.create_key(ada.account_id, "ci", 500)
    reservation = ledger_fixture.reserve(key, 400)
    ledger_fixture.now += 100
    ledger_fixture.get_balance(ada)  # starts the grace period
    ledger_fixture.now += 45
    assert ledger_fixture.get_balance(ada, "reserved") == (0,)
    assert not ledger_fixture.ledger.poll_cancellation(reservation)
    for _ in range(2):
        assert ledger_fixture.settle_and_commit(reservation, 77)
    [record] = ledger_fixture.list_usage_records(ada)
    assert (record["status"], record["request_id"], record["key"]) == ("completed", "r", "ci")
    balance = ledger_fixture.get_balance(key)
    assert (balance["balance"], balance["key"]["spent_this_month"]) == (923, 77)
    assert ledger_fixture.list_audit_problems() == []


@pytest.mark.parametrize("outage_seconds", [12, 200, 3 * DAY])
def test_queued_settlement_is_applied_once(ledger_with_queue, faults, outage_seconds):
    ledger_fixture = ledger_with_queue
    ada = ledger_fixture.accounts.create_account("prepaid", 1000)
    reservation = ledger_fixture.reserve(ada, 1000)
    faults.fail_dynamodb("error", times=3)
    settlement = ledger_fixture.write_usage_record(reservation, 77)
    assert settlement.state == "queued"
    assert settlement.error.__cause__.response["Error"]["Code"] == "InternalServerError"
    assert ledger_fixture.ledger.commit(reservation) is None
    ledger_fixture.now += outage_seconds
    assert ledger_fixture.get_balance(ada, "balance") == (1000,)
    for _ in range(2):
        assert SettleFunction(ledger_fixture.create_ledger())(make_sqs_event(ledger_fixture)) == {
            "batchItemFailures": []
        }
    assert ledger_fixture.get_balance(ada, "balance", "reserved") == (923, 0)
    assert [record["status"] for record in ledger_fixture.list_usage_records(ada)] == ["completed"]
    assert ledger_fixture.list_audit_problems() == []


@pytest.mark.parametrize("outage_seconds", [56, 400])
def test_arrivals_after_an_outage_cannot_use_the_funds_of_running_requests(
    dynalite_ledger, outage_seconds
):
    ledger_fixture = dynalite_ledger
    ledger_fixture.configure(wait_seconds=1)
    ada = ledger_fixture.accounts.create_account("prepaid", 420_000)
    streams = [ledger_fixture.reserve(ada, worst_cost=100_000) for _ in range(5)]
    ledger_fixture.now += 39 + outage_seconds  # it begins just before the first renewal
    ledger_fixture.on_sleep = lambda: [stream.heartbeat.poll_table() for stream in streams]
    for _ in range(5):
        assert capture_api_error(ledger_fixture.reserve, ada, worst_cost=100_000).status == 503
    assert all(ledger_fixture.settle_and_commit(stream, 100_000) for stream in streams)
    assert ledger_fixture.get_balance(ada, "balance") == (-80_000,)


def test_waiter_gets_the_funds_of_a_killed_request(dynalite_ledger):
    ada = dynalite_ledger.accounts.create_account("free")
    dynalite_ledger.reserve(ada, worst_cost=5000)
    dynalite_ledger.now += 3600
    assert dynalite_ledger.reserve(ada, worst_cost=5000).recovered_count == 1


def test_failed_commit_is_enqueued(ledger_with_queue, faults):
    ledger_fixture = ledger_with_queue
    ada = ledger_fixture.accounts.create_account("free")
    reservation = ledger_fixture.reserve(ada)
    ledger_fixture.write_usage_record(reservation, 77)
    faults.fail_dynamodb("error", times=3)
    assert ledger_fixture.ledger.commit(reservation).cause == "ledger"
    SettleFunction(ledger_fixture.ledger)(make_sqs_event(ledger_fixture))
    assert ledger_fixture.accounts.list_summaries()[0]["balance"] == 923


def test_settle_function_reports_only_failed_messages(ledger_with_queue, faults):
    ledger_fixture = ledger_with_queue
    ada = ledger_fixture.accounts.create_account("free")
    reservation = ledger_fixture.reserve(ada)
    faults.fail_dynamodb("error", times=6)
    ledger_fixture.write_usage_record(reservation, 77)
    [valid] = make_sqs_event(ledger_fixture)["Records"]
    newer = {"messageId": "newer", "body": valid["body"].replace('"format":2', '"format":3')}
    function = SettleFunction(ledger_fixture.ledger)

    def list_failed_ids(*records):
        return [
            entry["itemIdentifier"]
            for entry in function({"Records": list(records)})["batchItemFailures"]
        ]

    assert list_failed_ids(valid, valid | {"messageId": 1}) == [0, 1]
    assert list_failed_ids({"messageId": "broken", "body": "{"}, newer, valid) == [
        "broken",
        "newer",
    ]
    assert ledger_fixture.get_balance(ada, "balance") == (923,)


def test_lost_settlement_carries_its_error(moto_ledger, faults):
    ledger_fixture = moto_ledger
    ada = ledger_fixture.accounts.create_account("free")
    reservation = ledger_fixture.reserve(ada)
    crashed = ledger_fixture.ledger.settle(reservation, Outcome("completed", None, 5))
    assert (crashed.state, type(crashed.error)) == ("lost", AttributeError)
    faults.fail_dynamodb("error")
    ledger_fixture.on_sleep = lambda: setattr(ledger_fixture, "now", ledger_fixture.now + 10)
    unwritten = ledger_fixture.write_usage_record(reservation, 5)
    assert (unwritten.state, unwritten.error.cause) == ("lost", "ledger")


def test_cancellation_affects_only_requests_with_its_id(ledger_fixture):
    ada, bob = (ledger_fixture.accounts.create_account("free") for _ in range(2))
    reservations = [
        ledger_fixture.reserve(credentials, request_id=name)
        for credentials, name in zip([ada] * 3 + [bob], "aaba", strict=True)
    ]
    assert not any(map(ledger_fixture.ledger.poll_cancellation, reservations))
    other_ledger = ledger_fixture.create_ledger()
    assert [
        other_ledger.cancel_requests(ledger_fixture.parse_api_key(ada), name) for name in "ac"
    ] == [
        2,
        0,
    ]
    reservations.append(ledger_fixture.reserve(ada, request_id="a"))
    for reservation in reservations:
        reservation.heartbeat.poll_table()
    assert list(map(ledger_fixture.ledger.poll_cancellation, reservations)) == [
        True,
        True,
        False,
        False,
        False,
    ]
    ledger_fixture.write_usage_record(reservations[2], 5)
    assert other_ledger.cancel_requests(ledger_fixture.parse_api_key(ada), "b") == 0
    ledger_fixture.settle_and_commit(reservations[0], 7, "cancelled")
    assert ledger_fixture.get_balance(ada, "balance") == (988,)


def test_cancelled_waiter_is_not_charged(ledger_fixture):
    ledger_fixture.configure(max_parallel=1)
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.reserve(ada, request_id="running")
    ledger_fixture.on_sleep = lambda: ledger_fixture.create_ledger().cancel_requests(
        ledger_fixture.parse_api_key(ada), "waiting"
    )
    assert capture_api_error(ledger_fixture.reserve, ada, request_id="waiting").cause == "cancelled"
    assert (
        ledger_fixture.authenticate(ada).account.waiters,
        ledger_fixture.list_usage_records(ada),
    ) == ({}, [])


def test_heartbeat_reads_account_item_only_after_cancel_signal(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("free")
    reservation, _ = (ledger_fixture.reserve(ada, request_id=name) for name in "ab")

    def trace_heartbeat_reads():
        with ledger_fixture.trace_calls() as calls:
            reservation.heartbeat.poll_table()
        return [call["Item"]["sk"]["S"] if "Item" in call else None for call in calls]

    assert trace_heartbeat_reads() == [None]
    ledger_fixture.ledger.cancel_requests(ledger_fixture.parse_api_key(ada), "b")
    assert (trace_heartbeat_reads(), trace_heartbeat_reads()) == (["bell", "account"], ["bell"])


def test_heartbeat_does_not_block_on_unresponsive_table(moto_ledger):
    ledger_fixture = moto_ledger
    ada = ledger_fixture.accounts.create_account("free")
    reservation, unblocked, operations = ledger_fixture.reserve(ada), threading.Event(), []
    ledger_fixture.ledger.cancel_requests(ledger_fixture.parse_api_key(ada), "r")

    def block_call(operation, _request, send):
        operations.append(operation)
        unblocked.wait()
        return send()

    with ledger_fixture.intercept_calls(block_call):
        assert [ledger_fixture.ledger.poll_cancellation(reservation) for _ in range(3)] == [
            False
        ] * 3
        assert operations == ["GetItem"]
        unblocked.set()
        wait_until(lambda: ledger_fixture.ledger.poll_cancellation(reservation))
