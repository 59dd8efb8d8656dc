"""Named keys: monthly caps, model allowlists, expiry and revocation."""

import pytest

from shannon_gateway.accounts import AccountError
from shannon_gateway.accounts.mutations import MAX_NAMED_KEYS
from shannon_gateway.config import Brand
from tests.ledger.ledger_fixture import DAY, NOON, capture_api_error

MODEL = "shannon-1.6-lite"


@pytest.fixture
def ada(ledger_fixture):
    return ledger_fixture.accounts.create_account("pro")


def test_named_key_charges_the_account_in_three_calls(ledger_fixture, ada):
    key = ledger_fixture.mutations.create_key(ada.account_id, "ci", 900, [MODEL], NOON + 60)
    with ledger_fixture.trace_calls() as calls:
        ledger_fixture.charge_request(key, 70, model=MODEL)
    assert len(calls) == 3
    ledger_fixture.charge_request(ada, 5)
    assert [record["key"] for record in ledger_fixture.list_usage_records(ada)] == [None, "ci"]
    assert ledger_fixture.get_balance(ada, "balance") == (4925,)
    [listed] = ledger_fixture.mutations.list_named_keys(ada.account_id)
    assert (listed.spent_this_month, listed.models, listed.expires) == (70, [MODEL], NOON + 60)
    assert key[-48:] not in str(ledger_fixture.client.scan(TableName=ledger_fixture.table))
    assert ledger_fixture.list_audit_problems() == []


def test_monthly_cap_is_enforced_and_resets_each_month(ledger_fixture, ada):
    ledger_fixture.configure(wait_seconds=1)
    key = ledger_fixture.mutations.create_key(ada.account_id, "ci", 1000)
    first = ledger_fixture.reserve(key, 600, worst_cost=2000)
    blocked = capture_api_error(ledger_fixture.reserve, key, 401)
    assert (blocked.headers, "The key 'ci'" in blocked.message) == ({}, True)
    assert capture_api_error(ledger_fixture.reserve, key, 10, worst_cost=1000).cause == "line"
    ledger_fixture.settle_and_commit(first, 1200)
    ledger_fixture.now += 27 * DAY
    exhausted = capture_api_error(ledger_fixture.reserve, key, 1)
    assert (exhausted.code, exhausted.headers) == (
        "insufficient_quota",
        {"x-should-retry": "false"},
    )
    assert "The key 'ci' has 0 of its 1,000 monthly tokens left" in exhausted.message
    assert capture_api_error(ledger_fixture.reserve, key, is_token_count=True).cause == "quota"
    ledger_fixture.charge_request(ada, 1)
    ledger_fixture.now += DAY
    ledger_fixture.reserve(key, 1000)


def test_request_queued_on_key_cap_blocks_no_other_key(ledger_fixture, ada):
    key = ledger_fixture.mutations.create_key(ada.account_id, "ci", 1000)
    running, others = ledger_fixture.reserve(key, worst_cost=1000), []

    def reserve_concurrently():
        ledger_fixture.on_sleep = lambda: None
        others.append(ledger_fixture.reserve(ada))
        ledger_fixture.settle_and_commit(running, 5)

    ledger_fixture.on_sleep = reserve_concurrently
    assert ledger_fixture.reserve(key, worst_cost=1000).waited_seconds > 0
    assert others[0].waited_seconds == 0


@pytest.mark.parametrize("limiting_funds", ["cap", "balance"])
def test_small_queued_request_blocks_no_request_on_other_funds(dynalite_ledger, limiting_funds):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("pro")
    key, worst_cost = ledger_fixture.mutations.create_key(ada.account_id, "ci", 1000), 1000
    if limiting_funds == "balance":
        key, worst_cost = ada, 5000
    ledger_fixture.reserve(key, worst_cost=worst_cost)
    others = []

    def reserve_other_funds():
        ledger_fixture.on_sleep = lambda: None
        assert len(ledger_fixture.authenticate(ada).account.waiters) == 2
        others.append(ledger_fixture.reserve(ada, is_billed_per_call=limiting_funds == "balance"))

    def reserve_small_request():
        ledger_fixture.on_sleep = reserve_other_funds
        ledger_fixture.reserve(key)

    ledger_fixture.on_sleep = reserve_small_request
    ledger_fixture.configure(wait_seconds=10)
    assert capture_api_error(ledger_fixture.reserve, key, worst_cost=worst_cost).cause == "line"
    assert others[0].waited_seconds == 0


def test_named_key_enforces_model_allowlist_and_expiry(ledger_fixture, ada):
    key = ledger_fixture.mutations.create_key(ada.account_id, "ci", models=["a"], expires=NOON + 10)
    error = capture_api_error(ledger_fixture.reserve, key, model="b")
    assert (error.status, error.message) == (403, "The key 'ci' may not use b")
    ledger_fixture.charge_request(key, 1, model="a")
    ledger_fixture.now = NOON + 10
    assert capture_api_error(ledger_fixture.reserve, key, model="a").status == 401


def test_revoked_key_is_rejected_and_its_running_request_is_billed(ledger_fixture, ada):
    old = ledger_fixture.mutations.create_key(ada.account_id, "ci", 1000)
    running = ledger_fixture.reserve(old)
    ledger_fixture.mutations.revoke_key(ada.account_id, "ci")
    assert capture_api_error(ledger_fixture.reserve, old).status == 401
    new = ledger_fixture.mutations.create_key(ada.account_id, "ci", 1000)
    ledger_fixture.settle_and_commit(running, 70)
    assert (
        ledger_fixture.get_balance(new)["key"]["spent_this_month"],
        *ledger_fixture.get_balance(new, "balance"),
    ) == (
        0,
        4930,
    )
    ledger_fixture.now += DAY
    assert "-1-" in ledger_fixture.mutations.create_key(ada.account_id, "in the old one's slot")
    for key in (old, old.replace("-1-", "-7-"), old.replace("-1-", "-")):
        ledger_fixture.ledger = ledger_fixture.create_ledger()
        assert capture_api_error(ledger_fixture.reserve, key).status == 401
    assert ledger_fixture.list_audit_problems() == []


def test_a_named_key_cancels_only_its_own_requests(ledger_fixture, ada):
    key = ledger_fixture.mutations.create_key(ada.account_id, "ci")
    ledger_fixture.reserve(ada), ledger_fixture.reserve(key)
    assert [
        ledger_fixture.ledger.cancel_requests(ledger_fixture.parse_api_key(credentials), "r")
        for credentials in (key, ada)
    ] == [1, 2]


def test_named_key_count_is_limited_and_names_are_unique(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("pro")
    keys = [
        ledger_fixture.mutations.create_key(ada.account_id, f"key {index}", 99)
        for index in range(MAX_NAMED_KEYS)
    ]
    for name, problem in (("key 3", "already a key named"), ("more", "may have 50 named keys")):
        with pytest.raises(AccountError, match=problem):
            ledger_fixture.mutations.create_key(ada.account_id, name)
    ledger_fixture.now += 40 * DAY
    ledger_fixture.charge_request(keys[-1], 1)
    ledger_fixture.mutations.revoke_all_keys(ada.account_id, include_main=False)
    assert ledger_fixture.mutations.list_named_keys(ada.account_id) == []
    for index in range(MAX_NAMED_KEYS):  # more than there are slots
        ledger_fixture.charge_request(
            ledger_fixture.mutations.create_key(ada.account_id, f"key {index}"), 1
        )
    ledger_fixture.charge_request(ada, 1)


def test_keys_of_previous_brand_still_work_and_keep_their_prefix(ledger_fixture, ada):
    old = ledger_fixture.mutations.create_key(ada.account_id, "old")
    ledger_fixture.configure(brand=Brand(name="Acme"))
    new = ledger_fixture.mutations.create_key(ada.account_id, "new")
    account = ledger_fixture.mutations.read_account(ada.account_id)
    derived_keys = [
        ledger_fixture.mutations.derive_main_key(account),
        ledger_fixture.mutations.derive_named_key(account, "old"),
    ]
    assert (derived_keys, new[:8]) == ([ada.api_key, old], "sk-acme-")
    for key in (*derived_keys, new):
        ledger_fixture.charge_request(key, 1)
    assert ledger_fixture.mutations.replace_main_key(ada.account_id).startswith("sk-acme-")
