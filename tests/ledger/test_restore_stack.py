"""`restore --stack`, between two tables on dynalite."""

import json
import secrets
from contextlib import nullcontext

import pytest
from click.testing import CliRunner

from shannon_cli import target
from shannon_cli.main import main
from shannon_gateway.accounts import AccountService
from shannon_gateway.clients import Table
from shannon_gateway.config import load_config
from shannon_gateway.ledger.admin import LedgerAdmin
from tests.ledger.ledger_fixture import create_table
from tests.support import ROOT


class StackFixture:
    """A stack that uses the old table, and an empty restored table."""

    def __init__(self, aws):
        self.old_name, self.restored_name = names = secrets.token_hex(8), secrets.token_hex(8)
        config = load_config(ROOT / "gateway.toml")
        for name in names:
            create_table(aws.get_client("dynamodb"), name)
        self.old, self.restored = (AccountService(aws, name, config, b"secret") for name in names)
        self.target = target.Target(
            aws=aws, table=self.old_name, config=config, key_secret=b"secret", url=""
        )

    def run_restore(self, *options, restored_name=None):
        tables = ["--stack", "prod", "--restored", restored_name or self.restored_name]
        return CliRunner().invoke(main, ["restore", *tables, *options], catch_exceptions=False)


@pytest.fixture
def stack(dynalite, monkeypatch):
    fixture = StackFixture(dynalite)
    monkeypatch.setattr(target, "_open_stack_target", lambda _name: nullcontext(fixture.target))
    return fixture


def test_user_keeps_the_account_and_loses_ended_sessions(stack):
    account_id = stack.old.ensure_user_account("issuer", "ada", "ada@example.com")
    stack.old.end_sessions(account_id)
    preview = stack.run_restore()
    assert "create the account" in preview.stdout
    assert "Nothing was changed" in preview.stderr
    assert stack.restored.list_account_ids() == []

    assert stack.run_restore("--apply").exit_code == 0
    assert stack.restored.find_user_account("issuer", "ada", None) == account_id
    assert stack.restored.get_session_nonce(account_id)
    assert stack.run_restore().stdout == "No differences.\n"


def test_interrupted_creation_of_a_deleted_account_resumes(stack, monkeypatch):
    account_id = stack.old.create_account("free", credit=5).account_id
    stack.old.delete_account(account_id)

    def interrupt_creation(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LedgerAdmin, "create_account", interrupt_creation)
        assert stack.run_restore("--apply").exit_code == 1
    assert stack.run_restore("--apply").exit_code == 0
    assert stack.restored.get_summary(account_id) == stack.old.get_summary(account_id)


def test_damaged_owner_item_affects_only_its_account(stack):
    damaged_id, intact_id = (stack.old.create_account("free").account_id for _ in range(2))
    Table(stack.target.aws, stack.old_name).put_item(("directory", damaged_id), {})
    result = stack.run_restore("--apply", "--json")
    assert result.exit_code == 1
    assert {text.partition(":")[0] for text in json.loads(result.stdout)["problems"]} == {
        damaged_id
    }
    assert stack.restored.list_account_ids() == [intact_id]


def test_missing_or_unrelated_table_is_rejected(stack):
    stack.old.create_account("free")
    stack.restored.create_account("free")
    assert "have no account in common" in stack.run_restore("--apply").stderr
    assert "The table gone cannot be read" in stack.run_restore(restored_name="gone").stderr


def test_top_up_that_has_no_account_is_reported(stack):
    account_id = stack.old.create_account("free", credit=5).account_id
    result = stack.run_restore("--apply", "--skip", "account")
    assert result.exit_code == 1
    assert f"{account_id}: the top-ups: not carried over" in result.stderr
    assert "Nothing was changed" not in result.stderr
