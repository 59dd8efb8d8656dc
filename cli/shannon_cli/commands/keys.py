"""`keys`: an account's named keys, which share its balance."""

from datetime import date

import click

from shannon_cli import dates
from shannon_cli.account_access import open_accounts, parse_token_amount
from shannon_cli.output import json_option, print_result
from shannon_cli.target import Target, pass_target

account_argument = click.argument("account")


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


@click.group()
def keys() -> None:
    """Manage named keys. ACCOUNT is an account's id, or its linked email address."""


@keys.command()
@account_argument
@click.option("--name", required=True, metavar="N", help="Stored in the key's usage records.")
@click.option(
    "--monthly-tokens",
    type=parse_token_amount,
    metavar="T",
    help="The key's spending limit per UTC calendar month, in balance tokens.",
)
@click.option(
    "--models",
    type=_parse_names,
    multiple=True,
    metavar="A,B",
    help="The only models that it may call.",
)
@click.option(
    "--expires",
    type=dates.parse_day_or_datetime,
    metavar="DATE",
    help="The last UTC day on which it works, as YYYY-MM-DD, or a time: 2030-01-31T17:00Z.",
)
@json_option
@pass_target
def create(
    target: Target,
    account: str,
    name: str,
    monthly_tokens: int | None,
    models: tuple[list[str], ...],
    expires: date | None,
    as_json: bool,
) -> None:
    """Create a named key and print it."""
    allowed_models = [model for model_list in models for model in model_list] if models else None
    with open_accounts(target) as service:
        account_id = service.resolve_account_id(account)
        api_key = service.create_key(account_id, name, monthly_tokens, allowed_models, expires)
        key_summary = next(
            (
                summary
                for summary in service.list_named_keys(account_id)
                if summary["name"] == name.strip()
            ),
            {},
        )
    print_result({"account_id": account_id, "api_key": api_key, **key_summary}, as_json)


@keys.command("list")
@account_argument
@json_option
@pass_target
def list_(target: Target, account: str, as_json: bool) -> None:
    """List the named keys, with each one's spend this month. No secret is printed."""
    with open_accounts(target) as service:
        key_summaries = service.list_named_keys(service.resolve_account_id(account))
    print_result(
        key_summaries, as_json, empty_message="No named keys yet. Create one with `keys create`."
    )


@keys.command()
@account_argument
@click.argument("name")
@json_option
@pass_target
def revoke(target: Target, account: str, name: str, as_json: bool) -> None:
    """Reject the key, starting with the next request. Its usage records remain."""
    with open_accounts(target) as service:
        service.revoke_key(account_id := service.resolve_account_id(account), name)
    print_result({"account_id": account_id, "name": name, "revoked": True}, as_json)
