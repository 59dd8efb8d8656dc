"""Prevents a configuration change from altering the USD value of stored balances.

Balances are stored in tokens, and `gateway.toml` sets the USD value of a million. The table stores
that rate too. A configuration with a different rate is rejected at sandbox startup or during
deployment, so requests need not check it.
"""

import tomllib
from collections.abc import Callable
from decimal import Decimal

from shannon_gateway.accounts import list_account_ids
from shannon_gateway.clients import Table
from shannon_gateway.ledger import RecordQueries
from shannon_gateway.reports.currency import format_usd

_RATE_ITEM_KEY = ("ledger", "unit")
_RATE_ATTRIBUTE = "usd_per_million_balance_tokens"


class ExchangeRateError(Exception):
    """The configured rate differs from the stored one. The message is for the operator."""


def get_stored_rate(table: Table) -> Decimal | None:
    item = table.get_item(_RATE_ITEM_KEY)
    return Decimal(item[_RATE_ATTRIBUTE]["N"]) if item else None


def store_rate(table: Table, rate: Decimal) -> None:
    table.put_item(_RATE_ITEM_KEY, {_RATE_ATTRIBUTE: {"N": f"{rate:f}"}})


def enforce_rate(
    table: Table, configured_rate: Decimal, read_previous_config: Callable[[], bytes | None]
) -> None:
    """Store `configured_rate`, or raise `ExchangeRateError` if records exist at another rate.

    A format 1 table stores no rate, so take it from the result of `read_previous_config`.
    """
    if (rate := get_stored_rate(table)) is None:
        store_rate(table, rate := _parse_rate(read_previous_config()) or configured_rate)
    if rate == configured_rate:
        return
    if _is_in_use(table):
        raise ExchangeRateError(_describe_mismatch(rate, configured_rate))
    store_rate(table, configured_rate)


def find_rate_mismatch(table: Table, configured_rate: Decimal) -> str | None:
    """Return an error message if the table stores a rate other than `configured_rate`."""
    rate = get_stored_rate(table)
    return _describe_mismatch(rate, configured_rate) if rate and rate != configured_rate else None


def _describe_mismatch(stored_rate: Decimal, configured_rate: Decimal) -> str:
    return (
        f"billing.{_RATE_ATTRIBUTE} is {format_usd(configured_rate)}, but the stored balances"
        f" and costs were counted at {format_usd(stored_rate)}, and an edit may not change what"
        f" they are worth. Set it back to {format_usd(stored_rate)}. To charge more or less, edit"
        " the models' prices."
    )


def _parse_rate(config_toml: bytes | None) -> Decimal | None:
    """Return the rate in `config_toml`, without validating keys that may since have changed."""
    if config_toml is None:
        return None
    return Decimal(str(tomllib.loads(config_toml.decode("utf-8-sig"))["billing"][_RATE_ATTRIBUTE]))


def _is_in_use(table: Table) -> bool:
    """Return whether any account has a top-up or a usage record."""
    return any(map(RecordQueries(table).has_records, list_account_ids(table)))
