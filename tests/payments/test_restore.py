"""`restore`, between a running sandbox and a copy of its data directory."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_gateway.accounts import AccountError, AccountService
from shannon_gateway.clients import Table
from shannon_gateway.ledger.admin import LedgerAdmin
from tests.payments.stripe_fixture import TOKENS_PER_DOLLAR


class RestoreFixture:
    """The running sandbox is the old table until `switch_tables`, and the restored one after."""

    def __init__(self, gateway, directory):
        self.gateway, self.accounts = gateway, gateway.accounts
        self.backup_dir, self.old_dir = directory / "backup", directory / "old"
        self.is_switched = False

    def create_backup(self):
        for directory in (self.backup_dir, self.old_dir):
            shutil.copytree(
                self.gateway.data_dir, directory, ignore=shutil.ignore_patterns("*.sqlite*")
            )
        copy_table(self.gateway.data_dir, self.backup_dir)

    def switch_tables(self):
        """Move the sandbox's table to `old_dir`, and serve the backup's."""
        copy_table(self.gateway.data_dir, self.old_dir)
        copy_table(self.backup_dir, self.gateway.data_dir)
        self.is_switched = True

    def get_table_options(self):
        if self.is_switched:
            return "--old", self.old_dir
        copy_table(self.gateway.data_dir, self.old_dir)  # the old table keeps one name throughout
        return "--old", self.old_dir, "--restored", self.backup_dir

    def run_restore(self, *options, exit_code=0):
        tables = self.get_table_options()
        result = self.gateway.run_cli("restore", *tables, *options, "--json")
        assert result.exit_code == exit_code, result.output
        report = json.loads(result.stdout)
        self.problems = report["problems"]
        return sorted((row["kind"], row["status"]) for row in report["differences"])

    def is_key_valid(self, api_key):
        response = self.gateway.api_client.http.get(
            "/v1/balance", headers={"Authorization": f"Bearer {api_key}"}
        )
        return {200: True, 401: False}[response.status_code]


def copy_table(source_dir, destination_dir):
    with (
        closing(sqlite3.connect(DataDirectory(source_dir).database_path)) as source,
        closing(sqlite3.connect(DataDirectory(destination_dir).database_path)) as destination,
    ):
        source.backup(destination)


@pytest.fixture
def restore(make_stripe_fixture, tmp_path):
    return RestoreFixture(make_stripe_fixture({}), tmp_path)


def test_later_changes_are_carried_over_once(restore, monkeypatch):
    gateway, accounts = restore.gateway, restore.accounts
    rotated, deleted, suspended = (
        accounts.create_account("free", email=f"{name}@example.com") for name in "abc"
    )
    revoked_key = accounts.create_key(rotated.account_id, "revoked")
    restore.create_backup()
    gateway.buy_credit(25)
    gateway.deliver_events(events := gateway.store.take_events())
    assert gateway.api_client.post_chat().status_code == 200
    accounts.add_credit(gateway.account_id, -7, "correction")
    accounts.revoke_key(rotated.account_id, "revoked")
    accounts.link_owner(rotated.account_id, "next@example.com")
    main_key = accounts.get_main_key(rotated.account_id)
    named_key = accounts.create_key(rotated.account_id, "later", monthly_tokens=5)
    accounts.set_plan(rotated.account_id, "pro")
    accounts.delete_account(deleted.account_id)
    accounts.set_suspended(suspended.account_id, True)
    created = accounts.create_account("pro", credit=9, email="new@example.com")
    credit_records = gateway.list_credit_records()

    pending = restore.run_restore()
    assert {kind for kind, status in pending if status == "pending"} >= {
        *("account", "customer", "deletion", "main_key", "named_key", "owner", "plan"),
        *("revocation", "sessions", "suspension", "top_up"),
    }
    assert restore.run_restore() == pending

    def interrupt_after_write(*arguments, copy_top_up=LedgerAdmin.copy_top_up):
        copy_top_up(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LedgerAdmin, "copy_top_up", interrupt_after_write)
        assert gateway.run_cli("restore", *restore.get_table_options(), "--apply").exit_code == 1
    restore.run_restore("--apply")
    accounts.add_credit(created.account_id, 1, "during the deployment")
    restore.switch_tables()
    assert restore.run_restore("--apply") == [("top_up", "applied"), ("usage", "manual")]
    gateway.deliver_events(events)

    assert gateway.list_credit_records() == credit_records
    assert gateway.get_credit() == 25 * TOKENS_PER_DOLLAR - 7
    invalid_keys = (rotated.api_key, revoked_key, deleted.api_key, suspended.api_key)
    assert not any(map(restore.is_key_valid, invalid_keys))
    assert all(map(restore.is_key_valid, (main_key, named_key, created.api_key)))
    assert accounts.get_summary(deleted.account_id)["deleted"]
    assert accounts.get_summary(rotated.account_id)["plan"] == "pro"
    assert accounts.get_summary(created.account_id)["credit"] == 10
    assert accounts.resolve_account_id("next@example.com") == rotated.account_id
    assert accounts.resolve_account_id("new@example.com") == created.account_id
    assert gateway.run_cli("audit", "--stripe").exit_code == 0

    # Another run does not undo changes to the restored table.
    accounts.rotate_key(rotated.account_id)
    accounts.revoke_key(rotated.account_id, "later")
    accounts.set_suspended(suspended.account_id, False)
    assert restore.run_restore("--apply") == [("usage", "manual")]


def test_first_run_after_switch_revives_no_key_and_repeats_no_refund(restore):
    gateway, accounts = restore.gateway, restore.accounts
    account = accounts.create_account("free")
    restore.create_backup()
    _, intent = gateway.buy_credit(25)
    gateway.deliver_events()
    gateway.simulator.create_refund(intent, 500)
    gateway.deliver_events()
    old_table_key = accounts.rotate_key(account.account_id).api_key
    restore.switch_tables()
    assert restore.is_key_valid(account.api_key)
    gateway.simulator.create_refund(intent, 100)
    gateway.deliver_events()

    assert ("main_key", "applied") in restore.run_restore("--apply")
    assert not any(map(restore.is_key_valid, (account.api_key, old_table_key)))
    assert gateway.get_credit() == 19 * TOKENS_PER_DOLLAR
    assert restore.run_restore("--apply") == []


def test_damaged_and_skipped_items_do_not_block_the_others(restore):
    gateway, accounts = restore.gateway, restore.accounts
    damaged_id = accounts.create_account("free").account_id
    restore.create_backup()
    accounts.add_credit(damaged_id, 5, "invoice")
    accounts.add_credit(gateway.account_id, 10**9, "mistake")
    table = Table(gateway.sandbox.aws, gateway.sandbox.settings.table)
    table.put_item((damaged_id, "account"), {})

    rows = restore.run_restore("--apply", "--skip", "mistake", exit_code=1)
    assert rows == [("top_up", "applied"), ("top_up", "skipped")]
    (problem,) = restore.problems
    assert problem.startswith(f"{damaged_id}: the keys, plan and owner: an item is damaged")
    for table_options, message in (
        ((), "Give --restored"),
        (("--old", gateway.data_dir), "Expected two tables"),
        (("--old", restore.old_dir / "missing"), "missing"),
    ):
        result = gateway.run_cli("restore", *table_options)
        assert result.exit_code
        assert message in result.output
    restore.switch_tables()
    assert (accounts.get_summary(damaged_id)["credit"], gateway.get_credit()) == (5, 0)


@pytest.mark.parametrize("writer", ["webhook", "sync"])
def test_write_between_comparison_and_copy_credits_once(restore, monkeypatch, writer):
    gateway = restore.gateway
    restore.create_backup()
    _, intent = gateway.buy_credit(25)
    gateway.simulator.create_refund(intent, 500)
    gateway.deliver_events(events := gateway.store.take_events())
    restore.switch_tables()

    def write_before_copy(*arguments, copy_top_up=LedgerAdmin.copy_top_up):
        if writer == "webhook":
            gateway.deliver_events(events)
        else:
            assert gateway.run_cli("payments", "sync").exit_code == 0
        assert gateway.get_credit() == 20 * TOKENS_PER_DOLLAR
        return copy_top_up(*arguments)

    monkeypatch.setattr(LedgerAdmin, "copy_top_up", write_before_copy)
    assert ("top_up", "applied") in restore.run_restore("--apply")
    assert gateway.get_credit() == 20 * TOKENS_PER_DOLLAR
    assert len(gateway.list_credit_records()) == 2


def test_restore_between_comparison_and_write_of_sync_credits_once(restore, monkeypatch):
    gateway, rows = restore.gateway, []
    restore.create_backup()
    gateway.buy_credit(25)
    gateway.deliver_events()
    restore.switch_tables()

    def restore_before_write(*arguments, add_credit=AccountService.add_credit, **options):
        rows.extend(restore.run_restore("--apply"))
        return add_credit(*arguments, **options)

    monkeypatch.setattr(AccountService, "add_credit", restore_before_write)
    assert gateway.run_cli("payments", "sync").exit_code == 0
    assert ("top_up", "applied") in rows
    assert gateway.get_credit() == 25 * TOKENS_PER_DOLLAR


@pytest.mark.parametrize(("method", "expected_usd"), [("manual top-up", 50), ("restore", 25)])
def test_only_restore_credits_a_later_purchase_once(restore, method, expected_usd):
    gateway = restore.gateway
    restore.create_backup()
    gateway.buy_credit(25)
    gateway.deliver_events()
    restore.switch_tables()
    assert gateway.get_credit() == 0
    if method == "restore":
        restore.run_restore("--apply")
    else:
        restore.accounts.add_credit(gateway.account_id, 25 * TOKENS_PER_DOLLAR, "repeated")

    assert gateway.run_cli("payments", "sync").exit_code == 0
    assert gateway.run_cli("audit", "--stripe").exit_code == 0
    assert gateway.get_credit() == expected_usd * TOKENS_PER_DOLLAR


@pytest.mark.parametrize("has_owner_item", [True, False])
def test_deleted_account_stays_deleted(restore, has_owner_item):
    gateway, accounts = restore.gateway, restore.accounts
    account = accounts.create_account("free")
    api_keys = account.api_key, accounts.create_key(account.account_id, "named")
    if not has_owner_item:
        table = Table(gateway.sandbox.aws, gateway.sandbox.settings.table)
        table.delete_item(("directory", account.account_id))
    restore.create_backup()
    accounts.delete_account(account.account_id)
    restore.switch_tables()
    assert all(map(restore.is_key_valid, api_keys))

    assert ("deletion", "applied") in restore.run_restore("--apply")
    assert restore.run_restore("--apply") == []
    assert not any(map(restore.is_key_valid, api_keys))
    with pytest.raises(AccountError, match="is deleted"):
        accounts.rotate_key(account.account_id)
