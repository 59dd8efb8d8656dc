"""`accounts`: create accounts and change their plans, credit and keys."""

import sys
from dataclasses import asdict

import click

from shannon_cli.account_access import account_argument, open_accounts, parse_token_amount
from shannon_cli.output import escape_unprintable, json_option, print_result
from shannon_cli.progress import show_progress
from shannon_cli.target import Target, pass_target
from shannon_gateway.accounts import AccountService
from shannon_gateway.conversation import JsonObject
from shannon_gateway.reports import ReportService, convert_to_usd, format_usd


@click.group()
def accounts() -> None:
    """Create and manage accounts. ID is an account's id, or its linked email address."""


@accounts.command()
@click.option("--plan", metavar="NAME", help="Default: billing.default_plan.")
@click.option(
    "--credit", type=parse_token_amount, default="0", metavar="N", help="Balance tokens of credit."
)
@click.option("--email", metavar="ADDRESS", help="The user who signs in with it gets the account.")
@json_option
@pass_target
def create(target: Target, plan: str | None, credit: int, email: str | None, as_json: bool) -> None:
    """Create an account and print its API key."""
    with open_accounts(target) as service:
        plan = target.config.billing.default_plan if plan is None else plan
        created = service.create_account(plan, credit, email)
        print_result(
            asdict(created) | _get_account_summary(target, service, created.account_id), as_json
        )


@accounts.command("list")
@json_option
@pass_target
def list_(target: Target, as_json: bool) -> None:
    """List every account with its balance."""
    with open_accounts(target) as service, show_progress("accounts") as progress_bar:
        summaries = [
            _add_credit_usd(target, summary)
            for summary in service.list_summaries(progress_bar.advance)
        ]
    if not as_json:
        summaries = [
            {name: value for name, value in summary.items() if name != "resets_at"}
            for summary in summaries
        ]
    print_result(
        summaries, as_json, empty_message="No accounts yet. Create one with `accounts create`."
    )


@accounts.command("show")
@account_argument
@click.option("--key", "with_key", is_flag=True, help="Print its API key too.")
@json_option
@pass_target
def show_(target: Target, account: str, with_key: bool, as_json: bool) -> None:
    """Show one account."""
    with open_accounts(target) as service:
        account_id = service.resolve_account_id(account)
        key = {"api_key": service.get_main_key(account_id)} if with_key else {}
        print_result(_get_account_summary(target, service, account_id) | key, as_json)


@accounts.command("set-plan")
@account_argument
@click.argument("plan")
@json_option
@pass_target
def set_plan(target: Target, account: str, plan: str, as_json: bool) -> None:
    """Change the plan. A larger allowance applies at once, a smaller one at midnight UTC."""
    with open_accounts(target) as service:
        service.set_plan(account_id := service.resolve_account_id(account), plan)
        print_result(_get_account_summary(target, service, account_id), as_json)


@accounts.command()
@account_argument
@json_option
@pass_target
def suspend(target: Target, account: str, as_json: bool) -> None:
    """Reject the account's keys, starting with the next request."""
    with open_accounts(target) as service:
        service.set_suspended(account_id := service.resolve_account_id(account), True)
        print_result(_get_account_summary(target, service, account_id), as_json)


@accounts.command()
@account_argument
@json_option
@pass_target
def resume(target: Target, account: str, as_json: bool) -> None:
    """Accept a suspended account's keys again."""
    with open_accounts(target) as service:
        service.set_suspended(account_id := service.resolve_account_id(account), False)
        print_result(_get_account_summary(target, service, account_id), as_json)


# Without this setting, click would parse a negative amount as an option.
@accounts.command(context_settings={"ignore_unknown_options": True})
@account_argument
@click.argument("amount", type=parse_token_amount)
@click.option(
    "--idempotency-key",
    required=True,
    metavar="KEY",
    help="Identifies this payment. A retry with the same key has no effect.",
)
@json_option
@pass_target
def credit(target: Target, account: str, amount: int, idempotency_key: str, as_json: bool) -> None:
    """Add AMOUNT balance tokens of credit. A negative AMOUNT deducts credit."""
    if "@" in account:  # an email can move to another account, where a retry would apply again
        raise click.BadParameter("ID must be the account's id; `accounts show ADDRESS` prints it")
    with open_accounts(target) as service:
        is_new = service.add_credit(
            account_id := service.resolve_account_id(account), amount, idempotency_key
        )
        print_result(
            _get_account_summary(target, service, account_id)
            | {"amount": amount, "repeat": not is_new},
            as_json,
        )


@accounts.command("credits")
@account_argument
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@json_option
@pass_target
def credits_(target: Target, account: str, limit: int | None, as_json: bool) -> None:
    """List the account's top-ups and refunds, newest first."""
    billing = target.config.billing
    with open_accounts(target) as service:
        account_id = service.resolve_account_id(account)
        service.get_summary(account_id)  # completes a top-up whose process crashed
        credit_entries = ReportService(target.aws, target.table, billing).list_credits(
            account_id, limit
        )
    print_result(credit_entries, as_json, empty_message="No top-ups or refunds yet.")


@accounts.command("rotate-key")
@account_argument
@json_option
@pass_target
def rotate_key(target: Target, account: str, as_json: bool) -> None:
    """Replace the main key. The old key is rejected, starting with the next request."""
    with open_accounts(target) as service:
        print_result(asdict(service.rotate_key(service.resolve_account_id(account))), as_json)


@accounts.command()
@account_argument
@click.option("--email", required=True, metavar="ADDRESS", help="The user's verified email.")
@json_option
@pass_target
def link(target: Target, account: str, email: str, as_json: bool) -> None:
    """Assign the account to the user who next signs in to the console with this email address.

    If the account belonged to another user, this replaces its main key, revokes its named keys and
    cancels its subscription.
    """
    with open_accounts(target) as service:
        new_credentials = service.link_owner(
            account_id := service.resolve_account_id(account), email
        )
        key = {"api_key": new_credentials.api_key} if new_credentials else {}
        print_result(
            _get_account_summary(target, service, account_id)
            | {"keys_replaced": bool(new_credentials)}
            | key,
            as_json,
        )
        if new_credentials:
            _stop_billing(target, account_id)


@accounts.command()
@account_argument
@click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt on a terminal.")
@json_option
@pass_target
def delete(target: Target, account: str, yes: bool, as_json: bool) -> None:
    """Permanently remove the email, user, keys and subscription. The balance and usage remain."""
    with open_accounts(target) as service:
        summary = _get_account_summary(
            target, service, account_id := service.resolve_account_id(account)
        )
        if not yes and sys.stdin.isatty():
            owner = escape_unprintable(summary["email"] or "no address")
            question = (
                f"Delete {account_id} ({owner}), which has ${summary['credit_usd']} of credit?"
            )
            click.confirm(question, abort=True, err=True)
        _stop_billing(target, account_id)
        service.delete_account(account_id)
        print_result(_get_account_summary(target, service, account_id), as_json)


def _stop_billing(target: Target, account_id: str) -> None:
    from shannon_cli.stripe_access import stop_billing  # Stripe's library is slow to import

    stop_billing(target, account_id)


def _get_account_summary(target: Target, service: AccountService, account_id: str) -> JsonObject:
    return _add_credit_usd(target, service.get_summary(account_id))


def _add_credit_usd(target: Target, summary: JsonObject) -> JsonObject:
    return summary | {
        "credit_usd": format_usd(convert_to_usd(summary["credit"], target.config.billing))
    }
