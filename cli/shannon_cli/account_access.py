"""The account service and the argument types that the account commands share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from shannon_cli.output import escape_unprintable
from shannon_cli.target import Target
from shannon_gateway.accounts import AccountError, AccountService
from shannon_gateway.errors import ApiError

_AMOUNT_PATTERN = re.compile(r"[+-]?([0-9]{1,30}|[1-9][0-9]{0,2}([,_][0-9]{3}){1,9})")

account_argument = click.argument("account", metavar="ID")


@contextmanager
def open_accounts(target: Target) -> Iterator[AccountService]:
    """Yield the account service of `target`, and convert its errors to `ClickException`."""
    try:
        yield AccountService(target.aws, target.table, target.config, target.key_secret)
    except AccountError as error:
        raise click.ClickException(escape_unprintable(str(error))) from None
    except ApiError as error:
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        raise click.ClickException(error.message + cause) from None


def parse_token_amount(text: str) -> int:
    if not _AMOUNT_PATTERN.fullmatch(text.strip()):
        expected = "whole balance tokens, such as 5000000 or 5,000,000"
        raise click.BadParameter(f"expected {expected}; got {text!r}")
    return int(text.replace(",", ""))
