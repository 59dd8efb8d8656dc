"""Rejects a configuration that changes the exchange rate, as the prepare function does on AWS."""

import click

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_gateway import reports
from shannon_gateway.clients import Table
from shannon_gateway.config import GatewayConfig


def enforce_exchange_rate(
    table: Table, config: GatewayConfig, data_directory: DataDirectory
) -> None:
    def read_previous_config() -> bytes | None:
        return (
            data_directory.config_path.read_bytes() if data_directory.config_path.exists() else None
        )

    try:
        reports.enforce_rate(
            table, config.billing.usd_per_million_balance_tokens, read_previous_config
        )
    except reports.ExchangeRateError as error:
        hint = "To start afresh at the new rate, give another --data-dir."
        raise click.ClickException(f"{error} {hint}") from None
