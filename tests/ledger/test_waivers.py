"""The daily limit on waived cost, for failures that a client can provoke."""

import pytest
from botocore.exceptions import ClientError

from shannon_gateway.events import Usage
from shannon_gateway.ledger import Outcome
from tests.ledger.ledger_fixture import DAY, capture_api_error


def end_with_provoked_failure(ledger_fixture, reservation, cost):
    """Request a waiver of `cost`, settle and commit. Return whether the waiver was granted."""
    is_waived = ledger_fixture.ledger.request_waiver(reservation, cost)
    outcome = Outcome("failed", Usage(), cost, waived_cost=cost, is_charged=not is_waived)
    assert ledger_fixture.ledger.settle(reservation, outcome).state == "written"
    assert ledger_fixture.ledger.commit(reservation) is None
    return is_waived


def provoke_failures(ledger_fixture, credentials, *costs, **request_fields):
    return [
        end_with_provoked_failure(
            ledger_fixture, ledger_fixture.reserve(credentials, **request_fields), cost
        )
        for cost in costs
    ]


def test_waivers_stop_at_the_daily_limit_and_resume_at_midnight(ledger_fixture):
    ledger_fixture.configure(waived_tokens_per_day=100)
    ada = ledger_fixture.accounts.create_account("prepaid", 1000)
    assert provoke_failures(ledger_fixture, ada, 60, 41, 40, 1) == [True, False, True, False]
    ledger_fixture.now += DAY
    assert provoke_failures(ledger_fixture, ada, 0, 5000, 1) == [True, True, False]
    assert ledger_fixture.get_balance(ada, "balance") == (957,)
    assert ledger_fixture.authenticate(ada).account.waiver_ids == set()
    assert ledger_fixture.list_audit_problems() == []


def test_low_balance_gets_one_waiver_and_is_then_rejected(dynalite_ledger):
    ada = dynalite_ledger.accounts.create_account("prepaid", 50)
    assert provoke_failures(dynalite_ledger, ada, 900, 900) == [True, False]
    assert capture_api_error(dynalite_ledger.reserve, ada).cause == "quota"


def test_waived_searches_are_limited_to_30_and_then_one_a_minute(ledger_fixture):
    ada, ledger = ledger_fixture.accounts.create_account("free"), ledger_fixture.ledger

    def fail_after_search():
        reservation = ledger_fixture.reserve(ada)
        try:
            ledger.check_search_limit(reservation)
            ledger.record_waived_search(reservation)
        finally:
            ledger_fixture.settle_and_commit(reservation, 0)

    for elapsed_seconds, expected_count in (0, 30), (60, 1), (DAY, 30):
        ledger_fixture.now += elapsed_seconds
        for _ in range(expected_count):
            fail_after_search()
        assert capture_api_error(fail_after_search).headers["retry-after"] == "60"


def test_unpaid_media_time_is_limited_to_one_hour_and_drains_in_real_time(ledger_fixture):
    ada, ledger = ledger_fixture.accounts.create_account("free"), ledger_fixture.ledger
    ledger_fixture.now = int(ledger_fixture.now)

    def read_attachments(unpaid_seconds):
        reservation = ledger_fixture.reserve(ada)
        try:
            ledger.check_media_limit(reservation)
            ledger.record_media_time(reservation, unpaid_seconds)
        finally:
            ledger_fixture.settle_and_commit(reservation, 0)

    # An empty bucket stores no surplus, and fractions of a second accumulate.
    for unpaid_seconds in -500, 100, -500, 3599.25, 0.25, 0.5, 49.5:
        read_attachments(unpaid_seconds)
    assert capture_api_error(read_attachments, 1).headers["retry-after"] == "50"
    ledger.check_search_limit(ledger_fixture.reserve(ada))
    ledger_fixture.now += 50
    read_attachments(1)
    assert capture_api_error(read_attachments, 1).headers["retry-after"] == "1"


def test_denied_waiver_costs_the_coder_call(dynalite_ledger):
    ada = dynalite_ledger.accounts.create_account("free")
    results = provoke_failures(dynalite_ledger, ada, 900, 900, 900, is_billed_per_call=True)
    assert results == [True, False, False]
    assert dynalite_ledger.get_balance(ada, "balance", "coder_calls") == (1000, 0)


@pytest.mark.parametrize(
    ("fault", "expected_result", "expected_total"),
    [("duplicate", True, 30), ("lost response", True, 30), ("outage", False, 0)],
)
def test_waiver_is_granted_only_if_counted_once(
    dynalite_ledger, fault, expected_result, expected_total
):
    ada = dynalite_ledger.accounts.create_account("free")
    reservation = dynalite_ledger.reserve(ada)

    def inject_fault(operation, _request, send):
        if fault != "outage":
            response = send()
            if operation == "GetItem":
                return response
        if fault == "duplicate":
            return send()
        response = {"Error": {"Code": "Denied"}, "ResponseMetadata": {"HTTPStatusCode": 400}}
        raise ClientError(response, operation)

    with dynalite_ledger.intercept_calls(inject_fault):
        assert dynalite_ledger.ledger.request_waiver(reservation, 30) is expected_result
    assert dynalite_ledger.authenticate(ada).account.waived_tokens == expected_total
