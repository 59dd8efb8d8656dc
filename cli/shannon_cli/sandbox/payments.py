"""The sandbox's Stripe connection.

A real account, set by environment variables, or the emulator.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.dynamodb import TABLE
from shannon_cli.sandbox.emulators.stripe import StripeEmulator
from shannon_gateway.accounts import AccountService
from shannon_gateway.clients import AwsClients, Table
from shannon_gateway.config import GatewayConfig
from shannon_gateway.payments import (
    WEBHOOK_PATH,
    CheckoutService,
    PaymentsContext,
    SetupError,
    StripeConnection,
    connect_stripe,
    set_up_products_and_portals,
    validate_webhook_secret,
)

KEY_VARIABLE = "SHANNON_STRIPE_KEY"
WEBHOOK_VARIABLE = "SHANNON_STRIPE_WEBHOOK_SECRET"


@dataclass(frozen=True, repr=False)
class SandboxStripe:
    connection: StripeConnection
    webhook_secret: str
    emulator: StripeEmulator | None = None

    @property
    def banner_fields(self) -> dict[str, str]:
        """The fields to add to `serve`'s startup banner."""
        return {"Stripe": self.emulator.dashboard_url} if self.emulator else {}

    def create_checkout(
        self, aws: AwsClients, accounts: AccountService, config: GatewayConfig
    ) -> CheckoutService:
        context = PaymentsContext(self.connection, Table(aws, TABLE), accounts, config)
        if self.emulator:
            list(set_up_products_and_portals(context))
        return CheckoutService(context, self.webhook_secret)

    def send_events_to(self, gateway_url: str) -> None:
        if self.emulator:
            self.emulator.forward_to = gateway_url + WEBHOOK_PATH
            self.emulator.send_events()  # the pending events of an earlier run


def get_emulator_state_path(data_directory: DataDirectory) -> Path:
    return data_directory.path / "stripe.json"


@contextmanager
def run_stripe_emulator(data_directory: DataDirectory) -> Iterator[SandboxStripe]:
    with StripeEmulator(get_emulator_state_path(data_directory)).run_server() as emulator:
        connection = connect_stripe(emulator.api_key, emulator.url)
        yield SandboxStripe(connection, emulator.webhook_secret, emulator)


@contextmanager
def open_sandbox_stripe(
    data_directory: DataDirectory, *, use_emulator: bool
) -> Iterator[SandboxStripe]:
    """Yield a connection to the emulator or to Stripe. Raise `ClickException` if setup fails."""
    try:
        if use_emulator:
            with run_stripe_emulator(data_directory) as emulated_stripe:
                yield emulated_stripe
        else:
            secret = os.environ.get(WEBHOOK_VARIABLE, "")
            yield SandboxStripe(
                connect_stripe(os.environ.get(KEY_VARIABLE, "")), validate_webhook_secret(secret)
            )
    except SetupError as error:
        hint = f"Set {KEY_VARIABLE} and {WEBHOOK_VARIABLE}, or use --try-payments."
        raise click.ClickException(str(error) if use_emulator else f"{error} {hint}") from None
