"""Authentication, reservations, the rate limit, and the DynamoDB cost of a plain request."""

import pytest

from shannon_gateway.config import ConfigError, Plan, load_config
from shannon_gateway.reports.pagination import Paginator
from tests.ledger.ledger_fixture import NOON, PLANS, capture_api_error
from tests.support.gateway import write_config


@pytest.mark.parametrize("key", ["", "sk-x", "sk-shannon-" + "0" * 16, "é" * 76, "\ud800"])
def test_malformed_key_makes_no_dynamodb_call(dynalite_ledger, key):
    with dynalite_ledger.trace_calls() as calls:
        assert capture_api_error(dynalite_ledger.authenticate, key).status == 401
    assert calls == []


def test_only_current_key_of_active_account_authenticates(ledger_fixture):
    ada, bob = (ledger_fixture.accounts.create_account("free") for _ in range(2))
    forged, unknown = ada.api_key[:28] + bob.api_key[28:], f"sk-shannon-{'0' * 16}-{'0' * 48}"
    new = ledger_fixture.accounts.rotate_key(ada.account_id)
    ledger_fixture.accounts.set_suspended(bob.account_id, True)
    for key in (forged, unknown, ada.api_key, bob.api_key):
        ledger_fixture.ledger = ledger_fixture.create_ledger()  # with no cached contention
        for action in (ledger_fixture.reserve, ledger_fixture.authenticate):
            assert capture_api_error(action, key).message == "Invalid API key"
    ledger_fixture.accounts.set_suspended(bob.account_id, False)
    for credentials in (new, bob):
        assert ledger_fixture.authenticate(credentials).account_id == credentials.account_id
        assert ledger_fixture.accounts.get_main_key(credentials.account_id) == credentials.api_key
    assert new.api_key[28:] not in str(ledger_fixture.client.scan(TableName=ledger_fixture.table))


def test_reservation_must_fit_the_unreserved_balance(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.reserve(ada, max_tokens=600)
    blocked, too_large = (
        capture_api_error(ledger_fixture.reserve, ada, tokens) for tokens in (401, 1001)
    )
    assert blocked.message == "Quota exceeded. Upgrade your plan at example.com/plan"
    assert (blocked.headers, too_large.headers) == ({}, {"x-should-retry": "false"})
    assert ledger_fixture.reserve(ada, max_tokens=400).remaining_requests == 118


@pytest.mark.parametrize(("limits", "worst_cost"), [({"max_parallel": 1}, 10), ({}, 1000)])
def test_queued_request_consumes_one_rate_limit_slot(ledger_fixture, limits, worst_cost):
    ledger_fixture.configure(**limits)
    ada = ledger_fixture.accounts.create_account("free")
    first = ledger_fixture.reserve(ada, worst_cost=worst_cost)
    running = [first]
    ledger_fixture.on_sleep = lambda: (
        ledger_fixture.now > NOON + 2
        and running
        and ledger_fixture.settle_and_commit(running.pop(), 5)
    )
    second = ledger_fixture.reserve(ada, worst_cost=worst_cost)
    assert 1.9 < second.waited_seconds < 3
    assert (first.waited_seconds, second.remaining_requests) == (0, 118)
    ledger_fixture.settle_and_commit(second, 5)
    assert ledger_fixture.reserve(ada).remaining_requests == 117


def test_queue_wait_ends_on_timeout_disconnect_or_key_rotation(ledger_fixture):
    ledger_fixture.configure(max_parallel=1, wait_seconds=3)
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.reserve(ada, max_tokens=7)
    error = capture_api_error(ledger_fixture.reserve, ada)
    assert (error.status, error.cause, error.headers) == (503, "line", {"retry-after": "5"})
    assert 3 <= ledger_fixture.now - NOON < 4.1
    with pytest.raises(ConnectionAbortedError):
        ledger_fixture.reserve(ada, is_disconnected=True)
    ledger_fixture.on_sleep = lambda: ledger_fixture.accounts.rotate_key(ada.account_id)
    assert capture_api_error(ledger_fixture.reserve, ada).status == 401
    assert ledger_fixture.accounts.get_summary(ada.account_id)["reserved"] == 7


def test_retry_after_is_the_first_second_below_the_rate_limit(ledger_fixture):
    ledger_fixture.configure(requests_per_minute=3)
    ada = ledger_fixture.accounts.create_account("free")
    for second in (0, 20, 20):
        ledger_fixture.now = NOON + second
        ledger_fixture.reserve(ada)
    for second, retry in ((20, "40"), (59.9, "1")):
        ledger_fixture.now = NOON + second
        assert capture_api_error(ledger_fixture.reserve, ada, 10**6).headers == {
            "retry-after": retry
        }
    ledger_fixture.now = NOON + 60
    assert ledger_fixture.reserve(ada).remaining_requests == 0
    assert (
        capture_api_error(ledger_fixture.reserve, ada).message == "Too many requests. Retry in 20s."
    )


def test_clock_skew_does_not_reset_the_rate_window(ledger_fixture):
    ledger_fixture.configure(requests_per_minute=2)
    ada = ledger_fixture.accounts.create_account("free")
    for second in (0, 61):
        ledger_fixture.now = NOON + second
        ledger_fixture.reserve(ada)
    ledger_fixture.now = NOON + 58
    assert capture_api_error(ledger_fixture.reserve, ada).headers == {"retry-after": "2"}


def test_token_counting_has_a_separate_rate_window(ledger_fixture):
    ledger_fixture.configure(requests_per_minute=2)
    ada = ledger_fixture.accounts.create_account("prepaid", 10)

    def count_tokens():
        reservation = ledger_fixture.reserve(ada, is_token_count=True)
        ledger_fixture.ledger.commit(reservation)
        return reservation.remaining_requests

    assert [count_tokens(), count_tokens()] == [1, 0]
    assert capture_api_error(count_tokens).headers == {"retry-after": "60"}
    assert ledger_fixture.reserve(ada).remaining_requests == 1


def test_expired_per_second_counts_are_removed_within_expression_size_limit(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    key = {"pk": {"S": ada.account_id}, "sk": {"S": "account"}}
    ledger_fixture.client.update_item(
        TableName=ledger_fixture.table,
        Key=key,
        UpdateExpression="SET requests_marks = :marks",
        ExpressionAttributeValues={
            ":marks": {"M": {str(NOON - 100 - n): {"N": "0"} for n in range(80)}}
        },
    )
    ledger_fixture.charge_request(ada, 1)
    ledger_fixture.charge_request(ada, 1)
    per_second_counts = ledger_fixture.client.get_item(TableName=ledger_fixture.table, Key=key)[
        "Item"
    ]["requests_marks"]["M"]
    assert list(per_second_counts) == [str(NOON)]


def test_token_counting_needs_positive_balance_and_concurrency_slot(ledger_fixture):
    ledger_fixture.configure(max_parallel=1, wait_seconds=1)
    ada = ledger_fixture.accounts.create_account("prepaid", 10)
    token_count = ledger_fixture.reserve(ada, is_token_count=True)
    assert capture_api_error(ledger_fixture.reserve, ada).cause == "line"
    assert capture_api_error(ledger_fixture.reserve, ada, is_token_count=True).cause == "line"
    ledger_fixture.ledger.commit(token_count)
    ledger_fixture.charge_request(ada, 10)
    error = capture_api_error(ledger_fixture.reserve, ada, is_token_count=True)
    assert (error.code, error.headers) == ("insufficient_quota", {"x-should-retry": "false"})
    assert len(ledger_fixture.list_usage_records(ada)) == 1


def test_only_the_largest_worst_case_may_exceed_available_funds(ledger_fixture):
    ledger_fixture.configure(wait_seconds=1)
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.reserve(ada, worst_cost=50_000)
    small = [ledger_fixture.reserve(ada, worst_cost=333) for _ in range(3)]
    assert [reservation.running_count for reservation in small] == [1, 2, 3]
    assert capture_api_error(ledger_fixture.reserve, ada, worst_cost=10).cause == "line"


def test_plan_sets_rate_limit_concurrency_and_models(ledger_fixture):
    small = Plan(daily_tokens=100, requests_per_minute=3, max_parallel=1, models=["a"])
    ledger_fixture.configure(plans={**PLANS, "small": small}, wait_seconds=1)
    ada = ledger_fixture.accounts.create_account("small")
    error = capture_api_error(ledger_fixture.reserve, ada, model="b")
    assert (error.status, error.message) == (403, "The plan 'small' does not include b")
    reservation = ledger_fixture.reserve(ada, model="a")
    assert (reservation.request_limit, reservation.remaining_requests) == (3, 2)
    assert capture_api_error(ledger_fixture.reserve, ada, model="a").cause == "line"
    ledger_fixture.settle_and_commit(reservation, 1)
    ledger_fixture.charge_request(ada, 1, model="a")
    assert capture_api_error(ledger_fixture.reserve, ada, model="a").cause == "flood"
    ledger_fixture.accounts.set_plan(ada.account_id, "pro")
    assert ledger_fixture.reserve(ada, model="b").remaining_requests == 116


def test_plan_with_unknown_model_is_rejected(tmp_path):
    path = write_config(tmp_path / "gateway.toml", {"plans": {"free": {"models": ["shanon-3"]}}})
    with pytest.raises(ConfigError, match=r"plans\.free\.models: expected one of .*'shanon-3'"):
        load_config(path)


def test_config_change_applies_to_the_next_request(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.charge_request(ada, 1, model="b")
    ledger_fixture.configure(plans={"free": Plan(daily_tokens=1000, models=["a"])})
    assert capture_api_error(ledger_fixture.reserve, ada, model="b").status == 403
    ledger_fixture.charge_request(ada, 1, model="a")
    ledger_fixture.configure(plans={})
    assert capture_api_error(ledger_fixture.reserve, ada, model="b").status == 403
    ledger_fixture.configure(requests_per_minute=2)
    assert capture_api_error(ledger_fixture.reserve, ada).cause == "flood"


def test_reserve_with_lost_response_leaks_no_reservation(moto_ledger, faults):
    ada = moto_ledger.accounts.create_account("free")
    faults.fail_dynamodb("lost reply", operation="UpdateItem", times=3)
    moto_ledger.charge_request(ada, 5)
    assert moto_ledger.get_balance(ada, "balance", "reserved") == (995, 0)


def test_newer_item_format_is_rejected(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.increment_attributes(ada.account_id, "account", format=1)
    error = capture_api_error(ledger_fixture.reserve, ada)
    assert (error.status, "has format 3" in error.message) == (503, True)


def test_request_call_count_and_write_units(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("pro")

    def measure_request():
        ledger_fixture.ledger = ledger_fixture.create_ledger()
        with ledger_fixture.trace_calls() as calls:
            ledger_fixture.charge_request(
                ada, 1, model="shannon-1.6-lite", request_id="0123456789ab"
            )
        units = (call.get("ConsumedCapacity", {}).get("CapacityUnits", 0) for call in calls)
        return len(calls), sum(units)

    assert measure_request() == (3, 3)
    for _ in range(130):
        ledger_fixture.now += 1
        assert measure_request()[0] == 3
    assert measure_request() == (3, 5)
    for _ in range(31):
        ledger_fixture.reserve(ada, 100, model="shannon-1.6-lite")
    assert measure_request() == (3, 7)


def test_rejected_client_causes_only_reads_afterwards(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("prepaid")
    capture_api_error(ledger_fixture.reserve, ada)
    with ledger_fixture.trace_calls() as calls:
        capture_api_error(ledger_fixture.reserve, ada)
        capture_api_error(ledger_fixture.reserve, ada.api_key[:-48] + "0" * 48)
    assert [call["operation"] for call in calls] == ["GetItem"] * 2


def test_large_read_counts_against_later_rate_windows(ledger_fixture, monkeypatch):
    monkeypatch.setattr("shannon_gateway.ledger.read_rate_limit.CALLS_PER_MINUTE", 3)
    monkeypatch.setattr("shannon_gateway.ledger.read_rate_limit.RECORDS_PER_CALL", 1)
    ada = ledger_fixture.accounts.create_account("free")
    for _ in range(6):
        ledger_fixture.charge_request(ada, 1)
    with ledger_fixture.ledger.open_metered_table(
        ledger_fixture.ledger.admit_read(ledger_fixture.parse_api_key(ada))
    ) as table:
        assert (
            len(
                Paginator(table, ledger_fixture.config.billing).get_usage_page(ada.account_id, 10)[
                    "data"
                ]
            )
            == 6
        )
    ledger_fixture.now += 60
    assert capture_api_error(
        ledger_fixture.create_ledger().admit_read, ledger_fixture.parse_api_key(ada)
    ).headers == {"retry-after": "60"}
    ledger_fixture.now += 60
    for _ in range(2):
        ledger_fixture.ledger.admit_read(ledger_fixture.parse_api_key(ada))
    assert (
        capture_api_error(
            ledger_fixture.ledger.admit_read, ledger_fixture.parse_api_key(ada)
        ).status
        == 429
    )


def test_concurrent_requests_do_not_block_plan_or_key_changes(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("free")
    updates = []

    def charge_before_update(_operation, request, send):
        if ":key_hash" in request.get("ExpressionAttributeValues", ()):
            updates.append(request)
            assert len(updates) <= 3
            ledger_fixture.charge_request(ada, 100)
        return send()

    with ledger_fixture.intercept_calls(charge_before_update):
        ledger_fixture.accounts.set_plan(ada.account_id, "pro")
        ledger_fixture.mutations.create_key(ada.account_id, "ci")
        rotated = ledger_fixture.accounts.rotate_key(ada.account_id)
    assert (
        ledger_fixture.list_audit_problems(),
        ledger_fixture.get_balance(rotated, "balance"),
    ) == ([], (4700,))
