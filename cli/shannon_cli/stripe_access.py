"""Connects a command to its target's Stripe account. Import it lazily: `stripe` loads slowly."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click
import stripe

from shannon_cli.account_access import open_accounts
from shannon_cli.sandbox.data_directory import DataDirectory, get_default_data_dir
from shannon_cli.target import Target
from shannon_gateway.clients import SecretError, Table
from shannon_gateway.config import SecretNames
from shannon_gateway.payments import (
    Discrepancy,
    PaymentsContext,
    SetupError,
    StripeConnection,
    StripeReconciliation,
    connect_stripe,
    find_test_purchases,
    has_stripe_customer,
)
from shannon_gateway.reports import ReportService


def stop_billing(target: Target, account_id: str) -> bool:
    """Stop billing `account_id`, and return whether a subscription was cancelled.

    Stripe is not called for an account that has no Stripe customer.
    """
    table = Table(target.aws, target.table)
    if not has_stripe_customer(table, account_id):
        return False
    try:
        with open_payments_context(target) as context:
            cancelled = context.stop_billing(account_id)
    except click.ClickException as error:
        hint = f"Stripe may still bill {account_id}. To end that: payments stop {account_id}"
        raise click.ClickException(f"{error.message}\n{hint}") from None
    for subscription in cancelled:
        click.echo(f"Cancelled the subscription {subscription} at Stripe.", err=True)
    return bool(cancelled)


def find_stripe_discrepancies(target: Target, account_ids: Sequence[str]) -> list[str]:
    """Return a message for each discrepancy between Stripe and the ledger. No ids means all."""
    with open_payments_context(target) as context:
        reconciliation = create_reconciliation(context, target)
        discrepancies = reconciliation.find_discrepancies(account_ids)
        if context.live:
            discrepancies += find_test_purchases(context, create_reports(target), account_ids)
    mode = "live" if context.live else "test"
    click.echo(
        f"Stripe's {mode} payments compared: {reconciliation.count_payments(account_ids):,}",
        err=True,
    )
    return list(map(format_discrepancy, discrepancies))


def create_reconciliation(context: PaymentsContext, target: Target) -> StripeReconciliation:
    return StripeReconciliation(context, create_reports(target))


def create_reports(target: Target) -> ReportService:
    return ReportService(target.aws, target.table, target.config.billing)


@contextmanager
def open_payments_context(
    target: Target, *, allow_emulator: bool = True
) -> Iterator[PaymentsContext]:
    try:
        with (
            _connect_stripe(target, allow_emulator) as connection,
            open_accounts(target) as accounts,
        ):
            context = PaymentsContext(
                connection, Table(target.aws, target.table), accounts, target.config
            )
            if context.customer_store.is_mode_disabled():
                raise SetupError(
                    "Stripe's API key is for test mode, but this gateway has gone live. "
                    "Use the live key, or a separate stack for test mode."
                )
            yield context
    except SetupError as error:
        raise click.ClickException(str(error)) from None
    except stripe.StripeError as error:
        raise click.ClickException(f"Stripe: {error.user_message}") from None


@contextmanager
def _connect_stripe(target: Target, allow_emulator: bool) -> Iterator[StripeConnection]:
    if stack := get_target_option("stack"):
        name = SecretNames.from_stack_name(stack).api_key
        if (key := read_secret(target, name)) is None:
            raise SetupError(f"Put Stripe's API key in Secrets Manager, under the name {name}.")
        yield connect_stripe(key)
        return
    from shannon_cli.sandbox.payments import (
        KEY_VARIABLE,
        get_emulator_state_path,
        run_stripe_emulator,
    )

    data_directory = DataDirectory(Path(get_target_option("data_dir") or get_default_data_dir()))
    if key := os.environ.get(KEY_VARIABLE):
        yield connect_stripe(key)
    elif allow_emulator and get_emulator_state_path(data_directory).exists():
        with run_stripe_emulator(data_directory) as sandbox_stripe:
            yield sandbox_stripe.connection
    else:
        raise SetupError(f"Set {KEY_VARIABLE}. (`serve --try-payments` needs no key or set-up.)")


def read_secret(target: Target, name: str) -> str | None:
    try:
        return target.aws.get_secret(name)
    except SecretError as error:
        if error.code == "ResourceNotFoundException":
            return None
        raise


def get_target_option(name: str) -> str:
    """Return the value of `pass_target`'s option `name`, or "" if it is not set."""
    return str(click.get_current_context().params[name] or "")


def format_discrepancy(discrepancy: Discrepancy) -> str:
    return f"{discrepancy.account_id}: {discrepancy.reference} {discrepancy.problem}"
