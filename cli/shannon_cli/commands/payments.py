"""`payments`: configure Stripe, reconcile the ledger with it, and stop billing an account."""

from dataclasses import replace
from pathlib import Path

import click

from shannon_cli.account_access import account_argument, open_accounts
from shannon_cli.output import escape_unprintable, json_option, print_result
from shannon_cli.stripe_access import (
    create_reconciliation,
    create_reports,
    format_discrepancy,
    get_target_option,
    open_payments_context,
    read_secret,
    stop_billing,
)
from shannon_cli.target import Target, pass_target
from shannon_gateway.accounts import AccountError
from shannon_gateway.config import SecretNames, load_config
from shannon_gateway.payments import (
    WEBHOOK_PATH,
    Discrepancy,
    PaymentsContext,
    SetupStep,
    reverse_test_purchases,
    set_up_products_and_portals,
    set_up_webhook,
    verify_checkout,
)


@click.group()
def payments() -> None:
    """Sell credit and plans through Stripe. See docs/payments.md."""


@payments.command()
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A configuration that you are about to deploy.  [default: the running one]",
)
@pass_target
def setup(target: Target, config: Path | None) -> None:
    """Update Stripe's prices, portal and webhook to match the configuration. Idempotent."""
    if config:
        target = replace(target, config=load_config(config))
    if target.config.payments is None:
        raise click.ClickException(
            "The configuration has no [payments] table. Pass one that does with --config."
        )
    with open_payments_context(target, allow_emulator=False) as context:
        for step in set_up_products_and_portals(context):
            _print_step(step)
        session_id = verify_checkout(context, f"{target.url}/console/billing")
        click.echo(
            escape_unprintable(f"Verified  Checkout, with an expired session  ({session_id})")
        )
        # After the live key has worked, and before the webhook enables live payments.
        for purchase in _reverse_test_purchases(context, target):
            click.echo(escape_unprintable(f"Reversed  {format_discrepancy(purchase)}"))
        if stack := get_target_option("stack"):
            _print_step(
                _configure_webhook(
                    context, target, SecretNames.from_stack_name(stack).webhook_secret
                )
            )
        else:
            listen_command = f"stripe listen --forward-to {target.url}{WEBHOOK_PATH}"
            click.echo(f"Stripe cannot reach a sandbox. For its events, run: {listen_command}")
    if not context.live:
        click.echo("This key is for test mode: whoever can sign in can buy with a test card.")


@payments.command()
@json_option
@pass_target
def sync(target: Target, as_json: bool) -> None:
    """Apply every payment, refund and dispute that is missing from the ledger. Idempotent."""
    with open_payments_context(target) as context:
        discrepancies = create_reconciliation(context, target).find_discrepancies()
        reversed_purchases = _reverse_test_purchases(context, target)
        failures = {}
        for payment in dict.fromkeys(
            discrepancy.payment for discrepancy in discrepancies if discrepancy.payment
        ):
            try:
                context.ledger_sync.sync_payment(payment)
            except AccountError as error:  # one failure must not block the other payments
                failures[payment] = f"{payment.account_id}: {payment.id}: {error}"
    applied = [*map(_summarize_discrepancy, reversed_purchases)] + [
        _summarize_discrepancy(discrepancy)
        for discrepancy in discrepancies
        if discrepancy.payment and discrepancy.payment not in failures
    ]
    print_result(applied, as_json, empty_message="Nothing was applied.")
    if unresolved := [
        *failures.values(),
        *(
            format_discrepancy(discrepancy)
            for discrepancy in discrepancies
            if not discrepancy.payment
        ),
    ]:
        raise click.ClickException(
            "\n".join(["these need manual action", *map(escape_unprintable, unresolved)])
        )


@payments.command()
@account_argument
@pass_target
def stop(target: Target, account: str) -> None:
    """Cancel the account's subscription, and unlink its card and invoices at Stripe.

    The account keeps its credit, and its plan until the paid period ends.
    """
    with open_accounts(target) as service:
        account_id = service.resolve_account_id(account)
    if not stop_billing(target, account_id):
        click.echo(f"{account_id} has no subscription.", err=True)


def _reverse_test_purchases(context: PaymentsContext, target: Target) -> list[Discrepancy]:
    return reverse_test_purchases(context, create_reports(target)) if context.live else []


def _configure_webhook(context: PaymentsContext, target: Target, secret_name: str) -> SetupStep:
    secrets, stored_secret = (
        target.aws.get_client("secretsmanager"),
        read_secret(target, secret_name),
    )

    def store_secret(secret: str) -> None:
        if stored_secret is None:
            secrets.create_secret(Name=secret_name, SecretString=secret)
        else:
            secrets.put_secret_value(SecretId=secret_name, SecretString=secret)

    return set_up_webhook(context, target.url, stored_secret, store_secret)


def _print_step(step: SetupStep) -> None:
    click.echo(
        escape_unprintable(f"{'Made' if step.is_new else 'Kept'}  {step.description}  ({step.id})")
    )


def _summarize_discrepancy(discrepancy: Discrepancy) -> dict[str, str]:
    return {
        "account_id": discrepancy.account_id,
        "reference": discrepancy.reference,
        "found": discrepancy.problem,
    }
