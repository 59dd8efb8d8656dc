"""`accounts`, `usage` and `audit`, against a running sandbox."""

import csv
import json
import shlex
import sys
import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from shannon_cli.main import main
from shannon_cli.output import print_result
from shannon_cli.progress import show_progress
from tests.ledger.ledger_fixture import DAY, LedgerFixture
from tests.support.api_client import ApiClient

HOSTED = "Qwen3.5-4B"


@pytest.fixture
def gateway(make_gateway):
    """Return a gateway with its own table, because these commands read every account."""
    return make_gateway()


@pytest.fixture
def run_cli(gateway):
    def invoke_cli(command_line, exit_code=0):
        arguments = [*shlex.split(command_line), "--data-dir", str(gateway.data_dir)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke_cli


def test_account_lifecycle(run_cli, gateway):
    created = run_cli("accounts create --credit 1,000 --email life@example.com --json")
    account_id, client = created["account_id"], ApiClient(gateway.url, created["api_key"])
    assert (client.get_balance()["plan"], client.get_balance()["credit"]) == ("free", 1000)
    assert run_cli(f"accounts show {account_id} --key --json")["api_key"] == created["api_key"]
    assert created["api_key"] not in run_cli(f"accounts show {account_id}") + run_cli(
        "accounts list"
    )
    assert run_cli("accounts set-plan life@example.com pro --json")["allowance"] == 20_000_000
    assert run_cli(f"accounts suspend {account_id} --json")["suspended"]
    assert client.post_chat().status_code == 401
    run_cli(f"accounts resume {account_id}")
    assert client.post_chat().status_code == 200
    new_key = run_cli(f"accounts rotate-key {account_id} --json")["api_key"]
    assert client.post_chat().status_code == 401
    assert gateway.http.get("/v1/balance", headers={"x-api-key": new_key}).status_code == 200
    linked = run_cli(f"accounts link {account_id} --email next@example.com --json")
    for key, status in ((new_key, 401), (linked["api_key"], 200)):
        assert gateway.http.get("/v1/balance", headers={"x-api-key": key}).status_code == status
    assert gateway.accounts.ensure_user_account("issuer", "next", "next@example.com") == account_id
    assert run_cli(f"accounts show {account_id} --json") in run_cli("accounts list --json")
    deleted = run_cli("accounts delete next@example.com --json")
    assert (deleted["deleted"], deleted["email"], deleted["credit"]) == (True, None, 1000)
    assert len(run_cli("usage --json")) == 1
    assert run_cli("audit --json")["ok"]
    client.close()


@pytest.mark.parametrize("max_date", ["9999-12-31", "9999-12-31T23:00-05:00"])
def test_maximum_expiry_date_fits_in_datetime(run_cli, api_client, max_date):
    created = run_cli(f"keys create {api_client.account_id} --name a --expires {max_date} --json")
    assert str(datetime.fromtimestamp(created["expires"], UTC)) == "9999-12-31 23:59:59+00:00"


def test_named_key_lifecycle(run_cli, gateway, api_client):
    account_id, other = api_client.account_id, gateway.create_client()
    key_options = (
        "--monthly-tokens 50,000 --models 'qwen/qwen3.5-4b, shannon-3' --expires 2999-12-31"
    )
    created = run_cli(f"keys create {account_id} --name 'nightly CI' {key_options} --json")
    named_client = ApiClient(gateway.url, created["api_key"])
    cost = named_client.post_chat(model=HOSTED).json()["usage"]["balance_tokens"]
    assert named_client.post_chat(model="shannon-1.6-lite").status_code == 403
    api_client.post_chat()
    [listed] = run_cli(f"keys list {account_id} --json")
    assert sorted(listed.pop("models")) == [HOSTED, "shannon-3"]
    assert listed == {
        "name": "nightly CI",
        "created": created["created"],
        "monthly_tokens": 50_000,
        "spent_this_month": cost,
        "expires": 32_503_680_000,  # 3000-01-01 00:00 UTC
    }
    assert created["api_key"] not in run_cli(f"keys list {account_id}")
    assert "already a key named" in run_cli(f"keys create {account_id} --name 'nightly CI'", 1)
    [record] = run_cli("usage --key 'nightly CI' --json")
    assert (record["key"], record["cost"], record["price"]["output"]) == (
        "nightly CI",
        cost,
        "0.40",
    )

    same_name_key = run_cli(
        f"keys create {other.account_id} --name 'nightly CI' --expires 2999-12-31T02:00+02 --json"
    )
    assert same_name_key["expires"] == 32_503_680_000 - DAY
    run_cli(f"keys revoke {account_id} 'nightly CI'")
    assert named_client.post_chat(model=HOSTED).status_code == 401
    assert (
        run_cli(f"keys list {account_id} --json"),
        len(run_cli(f"keys list {other.account_id} --json")),
    ) == (
        [],
        1,
    )
    by_key = run_cli(f"usage --account {account_id} --by key --json")
    assert {record["key"]: record["requests"] for record in by_key} == {"nightly CI": 1, None: 1}
    assert run_cli("audit --json")["ok"]
    named_client.close()


def test_credit_and_refund_accept_signs_and_digit_separators(run_cli, api_client):
    def add_credit(amount, key):
        result = run_cli(
            f"accounts credit {api_client.account_id} {amount} --idempotency-key {key} --json"
        )
        return result["credit"], result["repeat"]

    assert add_credit("5_000", "a") == (5000, False)
    assert add_credit("+5,000", "a") == (5000, True)
    assert add_credit("-1,200", "b") == (3800, False)
    assert add_credit("-1200", "b") == (3800, True)
    conflict = run_cli(f"accounts credit {api_client.account_id} 7 --idempotency-key a", 1)
    assert "was used for 5,000, not 7" in conflict
    assert "account's id" in run_cli("accounts credit a@example.com 7 --idempotency-key c", 2)
    assert api_client.get_balance()["credit"] == 3800
    listed = run_cli(f"accounts credits {api_client.account_id} --json")
    assert [(record["amount"], record["cause"], record["reference"]) for record in listed] == [
        (-1200, "refund", "b"),
        (5000, "top_up", "a"),
    ]
    assert "-$0.00024" in run_cli(f"accounts credits {api_client.account_id} --limit 1")


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        *(
            (f"accounts credit ID {amount} --idempotency-key k", 2, "whole balance tokens")
            for amount in ("1.000", "1,5", "0,500", "1e6", "$5")
        ),
        (
            "accounts credit ID 0 --idempotency-key k",
            1,
            "amount: expected an absolute value of 1 to",
        ),
        ("accounts credit ID 5 --idempotency-key ''", 1, "idempotency key: expected"),
        ("accounts credit ID 5", 2, "--idempotency-key"),
        ("accounts create --credit -5", 1, "credit: expected 0 to"),
        ("accounts create --plan gold", 1, "expected one of free, pro, prepaid; got 'gold'"),
        ("accounts create --email ada", 1, "expected an address"),
        ("accounts show acct_0000000000000000", 1, "there is no account acct_0"),
        ("accounts suspend 17", 1, "expected an account id"),
        ("usage --account nobody@example.com", 1, "no account has the address"),
        ("usage --day 01/02/2027", 2, "expected YYYY-MM-DD"),
        ("keys create ID --name ' '", 1, "name: expected 1 to 40 bytes"),
        ("keys create ID --name Main", 1, "stands for the main key"),
        ("keys create ID --name a --monthly-tokens 0", 1, "monthly tokens: expected 1 to"),
        ("keys create ID --name a --models shannon-3,gpt-9", 1, "got 'gpt-9'"),
        ("keys create ID --name a --models ''", 1, "got none"),
        ("keys create ID --name a --expires yesterday", 1, "has already passed"),
        ("keys create ID --name a --expires 31/12/2030", 2, "expected YYYY-MM-DD"),
        ("keys revoke ID a", 1, "there is no key named 'a'"),
        ("usage --month 2027-13", 2, "expected YYYY-MM"),
        ("usage --month 2027-01 --day today", 2, "only one of"),
        ("usage --from 2027-02-01 --to 2027-01-01", 2, "is after --to"),
        ("usage --by colour", 2, "expected account, model, day"),
    ],
)
def test_invalid_argument_is_reported_and_changes_nothing(
    run_cli, gateway, api_client, command_line, exit_code, message
):
    before = gateway.accounts.list_summaries()
    assert message in run_cli(command_line.replace("ID", api_client.account_id), exit_code)
    assert gateway.accounts.list_summaries() == before
    assert gateway.accounts.list_named_keys(api_client.account_id) == []


def test_usage_lists_totals_and_exports(run_cli, api_client, tmp_path):
    api_client.http.headers["x-request-id"] = "=cmd|calc"
    costs = [
        api_client.post_chat(model=m).json()["usage"]["balance_tokens"]
        for m in (None, HOSTED, HOSTED)
    ]
    usage_command = f"usage --account {api_client.account_id}"
    assert [record["cost"] for record in run_cli("usage --request-id '=cmd|calc' --json")] == costs[
        ::-1
    ]
    assert len(run_cli(f"{usage_command} --model qwen/qwen3.5-4b --json")) == 2
    assert run_cli(f"{usage_command} --day 2020-01-01") == "No requests found.\n"
    by_model = run_cli(f"{usage_command} --by account,model --json")
    assert [record["cost"] for record in by_model] == sorted(
        [sum(costs[1:]), costs[0]], reverse=True
    )
    assert run_cli(f"{usage_command} --limit 2").count("=cmd|calc") == 2
    run_cli(f"{usage_command} --csv {tmp_path / 'usage.csv'}")
    text = (tmp_path / "usage.csv").read_text()
    assert text == run_cli(f"{usage_command} --csv")
    records = list(csv.DictReader(text.splitlines()))
    assert [(record["request_id"], int(record["cost"])) for record in records] == [
        ("'=cmd|calc", cost) for cost in reversed(costs)
    ]
    assert run_cli(f"{usage_command} --by model --csv").startswith("model,requests,prompt_tokens")


def test_monthly_totals_list_emails_and_usd_by_descending_cost(run_cli, gateway):
    ledger_fixture = LedgerFixture(gateway.aws, gateway.table)
    ada, bob = (
        ledger_fixture.accounts.create_account("pro", email=f"{name}@example.com")
        for name in ("a", "b")
    )
    ledger_fixture.charge_request(ada, 1000)
    ledger_fixture.accounts.add_credit(bob.account_id, 10**9, "paid")
    ledger_fixture.charge_request(bob, 125_000_000)
    ledger_fixture.now += 28 * DAY
    ledger_fixture.charge_request(ada, 7)
    totals = run_cli("usage --month 2024-10 --by account --json")
    assert [(record["email"], record["usd"]) for record in totals] == [
        ("b@example.com", "25.00"),
        ("a@example.com", "0.0002"),
    ]
    assert run_cli("usage --from 2024-10-01 --to 2024-10-31 --by account --json") == totals
    assert [(record["month"], record["cost"]) for record in run_cli("usage --by month --json")] == [
        ("2024-10", 125_001_000),
        ("2024-11", 7),
    ]
    assert [record["cost"] for record in run_cli("usage --from 2024-11-01 --json")] == [7]
    assert run_cli("usage --month last --json") == []
    first = run_cli("usage --by key").splitlines()[1].split()
    assert (first[:3], first[-2:]) == ([bob.account_id, "b@example.com", "main"], ["$25.00", "0"])
    assert run_cli("usage --by account --csv").splitlines()[1].endswith(",25.00,b@example.com,0")


def test_progress_is_shown_only_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr("shannon_cli.progress.DISPLAY_DELAY_SECONDS", 0)
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda result=is_terminal: result)
        with show_progress("rows") as listener:
            time.sleep(0.11)  # tqdm draws at most ten times a second
            listener.advance(1234)
        assert ("1234 rows" in capsys.readouterr().err) == is_terminal


def test_usage_table_reports_truncation(run_cli, api_client, monkeypatch):
    monkeypatch.setattr("shannon_cli.commands.usage.MAX_TABLE_ROWS", 1)
    for has_more in (False, True):
        api_client.post_chat()
        text = run_cli(f"usage --account {api_client.account_id}")
        assert (text.count("completed"), "the newest 1" in text) == (1, has_more)


def test_audit_reports_externally_modified_account(run_cli, gateway, api_client):
    api_client.post_chat()
    assert api_client.account_id in run_cli("audit")
    ledger_fixture, balance = (
        LedgerFixture(gateway.aws, gateway.table),
        api_client.get_balance()["balance"],
    )
    ledger_fixture.increment_attributes(api_client.account_id, "account", credit=1)
    try:
        problem = f"the balance is {balance + 1:,}, but its records give {balance:,}"
        assert f"{api_client.account_id}: {problem}" in run_cli("audit", 1)
        report = run_cli(f"audit {api_client.account_id} --json", 1)
        assert (report["ok"], problem in report["accounts"][0]["problems"]) == (False, True)
    finally:
        ledger_fixture.increment_attributes(api_client.account_id, "account", credit=-1)


def test_table_is_aligned_and_escapes_control_characters(capsys):
    print_result([{"name": "a\x1b[2J\nb", "cost": 1234}, {"name": None, "cost": 5}], as_json=False)
    assert capsys.readouterr().out.splitlines() == [
        "name          cost",
        r"a\x1b[2J\nb  1,234",
        "-                5",
    ]
