"""Allowance, credit, debt, coder calls and plans."""

import pytest

from shannon_gateway.accounts import AccountError
from shannon_gateway.config import Plan
from shannon_gateway.events import Usage
from shannon_gateway.ledger import Outcome
from tests.ledger.ledger_fixture import DAY, NOON, PLANS, capture_api_error

BALANCE_FIELDS = ("balance", "allowance", "credit")


def test_allowance_is_spent_first_and_does_not_carry_over(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free", 500)
    ledger_fixture.charge_request(ada, 700)
    reservation = ledger_fixture.reserve(ada, max_tokens=600)
    assert ledger_fixture.get_balance(ada) == {
        "balance": 800,
        "allowance": 300,
        "credit": 500,
        "reserved": 600,
        "coder_calls": 2,
        "plan": "free",
        "resets_at": NOON + DAY // 2,
    }
    ledger_fixture.settle_and_commit(reservation, 450)
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS, "reserved") == (350, 0, 350, 0)
    ledger_fixture.now += DAY
    ledger_fixture.charge_request(ada, 1)
    ledger_fixture.now += DAY
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (1350, 1000, 350)


def test_daily_allowance_repays_debt(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.charge_request(ada, 4300)
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (-3300, 0, -3300)
    ledger_fixture.now += 3 * DAY
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (-300, 0, -300)
    assert capture_api_error(ledger_fixture.reserve, ada).code == "insufficient_quota"
    ledger_fixture.now += DAY
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (700, 700, 0)
    assert ledger_fixture.list_audit_problems() == []


def test_refund_of_spent_credit_is_deducted_once(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.accounts.add_credit(ada.account_id, -600, "refund")
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (400, 400, 0)
    ledger_fixture.charge_request(ada, 400)
    ledger_fixture.now += DAY
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (1000, 1000, 0)
    assert ledger_fixture.list_audit_problems() == []


def test_debt_persists_until_top_up_without_allowance(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("prepaid", 100)
    ledger_fixture.charge_request(ada, 130)
    ledger_fixture.now += 9 * DAY
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (-30, 0, -30)
    ledger_fixture.accounts.add_credit(ada.account_id, 100, "k")
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS) == (70, 0, 70)


def test_upgrade_applies_immediately_and_downgrade_at_midnight(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free", 50)
    ledger_fixture.charge_request(ada, 400)
    for plan in ("pro", "free", "pro", "prepaid"):
        ledger_fixture.accounts.set_plan(ada.account_id, plan)
        assert ledger_fixture.get_balance(ada, "plan", "allowance", "coder_calls") == (
            plan,
            4600,
            6,
        )
    ledger_fixture.now += DAY
    assert ledger_fixture.get_balance(ada, *BALANCE_FIELDS, "coder_calls") == (50, 0, 50, 0)
    assert ledger_fixture.list_audit_problems() == []


def test_plan_removed_from_config_keeps_its_stored_limits(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("pro")
    ledger_fixture.accounts.set_plan(ada.account_id, "free")
    ledger_fixture.configure(plans={"pro": PLANS["pro"]})
    ledger_fixture.now += DAY
    ledger_fixture.charge_request(ada, 10)
    assert ledger_fixture.get_balance(ada, "plan", "balance", "coder_calls") == ("free", 990, 2)
    ledger_fixture.configure(plans={"free": Plan(daily_tokens=70)})
    ledger_fixture.now += DAY
    assert ledger_fixture.get_balance(ada, "balance", "coder_calls") == (70, 0)


def test_plan_with_end_time_expires_at_midnight(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.accounts.set_plan(ada.account_id, "pro", until=NOON + DAY)
    ledger_fixture.charge_request(ada, 12_500)
    ledger_fixture.now += DAY + 60
    assert ledger_fixture.get_balance(ada, "plan", "balance") == ("pro", -2500)
    ledger_fixture.now += 2 * DAY
    assert ledger_fixture.get_balance(ada, "plan", "balance") == ("free", -500)
    assert ledger_fixture.list_audit_problems() == []


def test_coder_calls_cost_no_tokens_and_ignore_debt(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.charge_request(ada, 2000)
    first, second = (
        ledger_fixture.reserve(ada, max_tokens=65_536, is_billed_per_call=True) for _ in range(2)
    )
    assert capture_api_error(ledger_fixture.reserve, ada, is_billed_per_call=True).headers == {}
    ledger_fixture.settle_and_commit(first, 0, "failed")
    ledger_fixture.settle_and_commit(second, 0, "abandoned")
    assert ledger_fixture.get_balance(ada, "balance", "reserved", "coder_calls") == (-1000, 0, 1)
    ledger_fixture.charge_request(ada, 0, is_billed_per_call=True)
    assert capture_api_error(ledger_fixture.reserve, ada, is_billed_per_call=True).headers == {
        "x-should-retry": "false"
    }
    ledger_fixture.now += DAY
    assert ledger_fixture.get_balance(ada, "coder_calls") == (2,)
    assert ledger_fixture.list_audit_problems() == []


def test_coder_call_cancelled_before_generation_is_free(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.ledger.settle(
        ledger_fixture.reserve(ada, is_billed_per_call=True), Outcome("cancelled", Usage(), 0)
    )
    assert ledger_fixture.get_balance(ada, "coder_calls") == (2,)


def test_top_up_credits_once_per_idempotency_key(ledger_fixture):
    ada, bob = (ledger_fixture.accounts.create_account("prepaid", 5) for _ in range(2))
    key = "pi_3.Ωx #1"
    assert [ledger_fixture.accounts.add_credit(ada.account_id, 100, key) for _ in range(2)] == [
        True,
        False,
    ]
    with pytest.raises(AccountError, match="was used for 100, not 101"):
        ledger_fixture.accounts.add_credit(ada.account_id, 101, key)
    assert ledger_fixture.accounts.add_credit(bob.account_id, -20, key)
    assert (
        ledger_fixture.get_balance(ada, "credit"),
        ledger_fixture.get_balance(bob, "credit"),
    ) == ((105,), (-15,))
    assert ledger_fixture.list_usage_records(ada) == []


def test_large_amounts_stay_exact(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("prepaid", 10**15)
    for payment in range(10):
        ledger_fixture.accounts.add_credit(ada.account_id, 10**15, str(payment))
    ledger_fixture.charge_request(ada, 1)
    assert ledger_fixture.get_balance(ada, "balance") == (11 * 10**15 - 1,)
