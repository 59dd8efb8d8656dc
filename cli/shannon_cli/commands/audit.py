"""`audit`: recompute every balance from its records."""

from dataclasses import asdict

import click

from shannon_cli.account_access import open_accounts
from shannon_cli.output import escape_unprintable, json_option, print_result
from shannon_cli.progress import show_progress
from shannon_cli.target import Target, pass_target
from shannon_gateway.accounts import audit_accounts, list_account_ids
from shannon_gateway.clients import Table
from shannon_gateway.ledger.admin import AuditResult
from shannon_gateway.reports import find_rate_mismatch


@click.command()
@click.argument("accounts", nargs=-1, metavar="[ID]...")
@click.option("--stripe", is_flag=True, help="Also list Stripe payments missing from the ledger.")
@json_option
@pass_target
def audit(target: Target, accounts: tuple[str, ...], stripe: bool, as_json: bool) -> None:
    """Recompute balances from their records, and fail if one differs.

    Without ID it checks every account. It is read-only, and safe to run alongside requests.
    """
    with open_accounts(target) as service:
        table = Table(target.aws, target.table)
        account_ids = list(map(service.resolve_account_id, accounts)) or list_account_ids(table)
        with show_progress("accounts", len(account_ids)) as progress_bar:
            findings = audit_accounts(table, account_ids, progress_bar.advance)
        mismatch = find_rate_mismatch(table, target.config.billing.usd_per_million_balance_tokens)
    problems = [
        f"{finding.account_id}: {problem}" for finding in findings for problem in finding.problems
    ]
    if mismatch:
        problems.append(mismatch)
    if stripe:
        from shannon_cli.stripe_access import find_stripe_discrepancies

        problems += find_stripe_discrepancies(target, account_ids if accounts else ())
    if as_json:
        serialized_findings = list(map(asdict, findings))
        print_result(
            {"ok": not problems, "accounts": serialized_findings, "problems": problems}, as_json
        )
    else:
        print_result(
            list(map(_format_finding, findings)), as_json, empty_message="No accounts yet."
        )
    if problems:
        raise click.ClickException(
            "\n".join(["the audit failed", *map(escape_unprintable, problems)])
        )


def _format_finding(finding: AuditResult) -> dict[str, object]:
    row = asdict(finding)
    return row | {"result": "DIFFERS" if row.pop("problems") else "ok"}
