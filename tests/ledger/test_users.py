"""The owner index, and the mapping from signed-in users to accounts."""

from functools import partial
from unittest.mock import patch

import pytest

from shannon_gateway.accounts import AccountError, AccountService, Credentials
from shannon_gateway.accounts.owner_index import hash_user_identity
from tests.ledger.ledger_fixture import capture_api_error

ISSUER = "https://id.example.com"


def dump_table(ledger_fixture):
    return str(ledger_fixture.client.scan(TableName=ledger_fixture.table)["Items"])


def test_first_sign_in_creates_one_account_on_default_plan(ledger_fixture):
    accounts = ledger_fixture.accounts
    assert accounts.find_user_account(ISSUER, "ada", "ada@example.com") is None
    account_id = accounts.ensure_user_account(ISSUER, "ada", "Ada@Example.com")
    assert accounts.ensure_user_account(ISSUER, "ada", None) == account_id
    assert accounts.find_user_account(ISSUER, "ada", "new@example.com") == account_id
    assert accounts.resolve_account_id("ada@example.com") == account_id
    assert ledger_fixture.get_balance(accounts.get_main_key(account_id), "plan") == ("free",)
    assert (
        accounts.ensure_user_account("https://other.example.com", "ada", "ada@example.com")
        != account_id
    )
    assert len(accounts.list_account_ids()) == 2


def test_invitation_requires_verified_email_and_is_single_use(ledger_fixture):
    accounts = ledger_fixture.accounts
    invited = accounts.create_account("pro", email=" Ada@example.com").account_id
    with pytest.raises(AccountError, match=f"already has the account {invited}"):
        accounts.create_account("pro", email="ada@example.com")
    assert accounts.find_user_account(ISSUER, "ada", None) is None
    assert accounts.ensure_user_account(ISSUER, "ada", "ADA@example.com") == invited
    assert accounts.find_user_account(ISSUER, "another", "ada@example.com") is None
    assert accounts.list_account_ids() == [invited]


def test_linking_moves_an_account_between_users(ledger_fixture):
    accounts = ledger_fixture.accounts
    own = accounts.ensure_user_account(ISSUER, "bob", "bob@example.com")
    shared = accounts.create_account("pro", email="ada@example.com").account_id
    accounts.ensure_user_account(ISSUER, "ada", "ada@example.com")
    accounts.link_owner(shared, "bob@example.com")
    assert accounts.ensure_user_account(ISSUER, "ada", "ada@example.com") not in (shared, own)
    assert accounts.ensure_user_account(ISSUER, "bob", "bob@example.com") == shared
    assert accounts.ensure_user_account(ISSUER, "bob", None) == shared


@pytest.mark.parametrize("signed_in", [True, False])
def test_linking_revokes_previous_owners_keys_and_sessions(ledger_fixture, signed_in):
    accounts, ada = (
        ledger_fixture.accounts,
        ledger_fixture.accounts.create_account("pro", email="ada@example.com"),
    )
    if signed_in:
        accounts.ensure_user_account(ISSUER, "ada", "ada@example.com")
    session_nonce, named_key = (
        accounts.get_session_nonce(ada.account_id),
        accounts.create_key(ada.account_id, "ci"),
    )
    bob = accounts.link_owner(ada.account_id, "bob@example.com")
    for key in (ada.api_key, named_key):
        assert capture_api_error(ledger_fixture.authenticate, key).status == 401
    assert ledger_fixture.get_balance(bob, "plan") == ("pro",)
    assert accounts.get_session_nonce(ada.account_id) != session_nonce
    assert "ada@example.com" not in dump_table(ledger_fixture)


def test_linking_keeps_keys_without_a_previous_owner(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("pro")
    for _ in range(2):
        assert ledger_fixture.accounts.link_owner(ada.account_id, "ada@example.com") is None
        assert ledger_fixture.get_balance(ada, "plan") == ("pro",)


def test_interrupted_link_rotates_keys_on_retry(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("pro", email="ada@example.com")
    interrupted = patch.object(AccountService, "end_sessions", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        ledger_fixture.accounts.link_owner(ada.account_id, "bob@example.com")
    assert ledger_fixture.accounts.link_owner(ada.account_id, "bob@example.com")
    assert capture_api_error(ledger_fixture.authenticate, ada.api_key).status == 401


def test_deletion_removes_personal_data_and_keeps_ledger_records(ledger_fixture):
    accounts = ledger_fixture.accounts
    account_id = accounts.ensure_user_account(ISSUER, "ada", "ada@example.com")
    ada = Credentials(account_id, accounts.get_main_key(account_id))
    accounts.add_credit(account_id, 500, "paid")
    running, named_key = ledger_fixture.reserve(ada), accounts.create_key(account_id, "ci")
    for _ in range(2):
        accounts.delete_account(account_id)
    assert ledger_fixture.settle_and_commit(running, 1200)
    accounts.add_credit(account_id, -100, "refunded")
    for key in (ada.api_key, named_key):
        assert capture_api_error(ledger_fixture.authenticate, key).status == 401
    assert accounts.list_named_keys(account_id) == []
    stored = dump_table(ledger_fixture)
    assert "ada@" not in stored
    assert hash_user_identity(ISSUER, "ada") not in stored
    summary = accounts.get_summary(account_id)
    assert (summary["deleted"], summary["email"], summary["balance"]) == (True, None, 200)
    assert ledger_fixture.list_audit_problems() == []
    for operation in (
        accounts.get_main_key,
        accounts.rotate_key,
        partial(accounts.create_key, name="ci"),
        partial(accounts.set_suspended, suspended=False),
        partial(accounts.link_owner, email="bob@example.com"),
    ):
        with pytest.raises(AccountError, match="is deleted"):
            operation(account_id)
    assert accounts.ensure_user_account(ISSUER, "ada", "ada@example.com") != account_id


def test_key_rotation_ends_other_sessions(ledger_fixture):
    accounts, account_id = (
        ledger_fixture.accounts,
        ledger_fixture.accounts.create_account("free").account_id,
    )
    session_nonces = [accounts.get_session_nonce(account_id)]
    for end_sessions in (accounts.end_sessions, accounts.rotate_key, accounts.rotate_key):
        end_sessions(account_id)
        session_nonces.append(accounts.get_session_nonce(account_id))
    assert len(set(session_nonces)) == 4
    accounts.rotate_key(account_id, "this browser's")
    assert accounts.get_session_nonce(account_id) == "this browser's"


def test_listing_accounts_reads_no_usage_records(dynalite_ledger):
    ledger_fixture, created = dynalite_ledger, []
    for _ in range(105):
        ledger_fixture.now += 1
        created.append(ledger_fixture.accounts.create_account("free"))
    ledger_fixture.charge_request(created[0], 1)
    with ledger_fixture.trace_calls() as calls:
        listed = ledger_fixture.accounts.list_summaries()
    assert [account["account_id"] for account in listed] == [
        account.account_id for account in created
    ]
    assert [call.get("ScannedCount") for call in calls] == [105, None, None]


def test_changed_key_secret_raises_instead_of_deriving_a_wrong_key(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ada = ledger_fixture.accounts.create_account("free")
    accounts = AccountService(
        ledger_fixture.aws,
        ledger_fixture.table,
        ledger_fixture.config,
        b"another",
        clock=ledger_fixture.get_time,
    )
    with pytest.raises(AccountError, match="another key secret"):
        accounts.get_main_key(ada.account_id)
    assert accounts.rotate_key(ada.account_id).api_key == accounts.get_main_key(ada.account_id)
