"""Assembles the payment components for one gateway and one Stripe account."""

import time
from collections.abc import Callable
from decimal import Decimal
from typing import Literal

from shannon_gateway.accounts import AccountService
from shannon_gateway.clients import Table
from shannon_gateway.config import GatewayConfig
from shannon_gateway.payments.connection import StripeConnection
from shannon_gateway.payments.customer_store import CustomerStore
from shannon_gateway.payments.ledger_sync import LedgerSync
from shannon_gateway.payments.stripe_reader import StripeReader, iter_all_pages, to_metadata_dict

PortalKind = Literal["full", "no_plan_change"]


class PaymentsContext:
    """The shared dependencies of checkout, webhook, setup and audit. Construction does no I/O."""

    def __init__(
        self,
        connection: StripeConnection,
        table: Table,
        accounts: AccountService,
        config: GatewayConfig,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.stripe = connection.client.v1
        self.live = connection.live
        self.accounts = accounts
        self.config = config
        self.clock = clock
        self.customer_store = CustomerStore(table, live=connection.live)
        self.stripe_reader = StripeReader(connection, self.customer_store)
        self.ledger_sync = LedgerSync(
            self.stripe_reader, self.customer_store, accounts, config, clock
        )

    @property
    def plans_for_sale(self) -> dict[str, Decimal]:
        """The monthly USD price of each plan that has one, cheapest first."""
        plans = self.config.plans.items()
        prices = [(name, plan.monthly_usd) for name, plan in plans if plan.monthly_usd]
        return dict(sorted(prices, key=lambda pair: pair[1]))

    def find_price_id(self, plan: str) -> str | None:
        """Return the Stripe id of the configured price of `plan`, or None before setup."""
        key = self.customer_store.format_price_lookup_key(plan, self.plans_for_sale[plan])
        prices = self.stripe.prices.list({"lookup_keys": [key], "active": True})
        return next((price.id for price in prices), None)

    def expire_checkout_sessions(self, customer: str, mode: str | None = None) -> None:
        """Expire the open Checkout Sessions of `customer` with `mode`, or all if it is None."""
        sessions = self.stripe.checkout.sessions
        for session in list(iter_all_pages(sessions.list, customer=customer, status="open")):
            if mode in (None, session.mode):
                sessions.expire(session.id)

    def stop_billing(self, account_id: str) -> list[str]:
        """Cancel the account's subscriptions, detach its customer, and return the cancelled ids.

        Detaching hides the card and invoices from a later owner. Paid time on the plan is kept.
        """
        customer_ids = self.customer_store.get_customer_ids(account_id)
        if not customer_ids.current:
            return []
        self.expire_checkout_sessions(customer_ids.current)
        cancelled = [
            subscription.id
            for subscription in self.stripe_reader.list_subscriptions(customer_ids.current)
        ]
        for subscription in cancelled:
            self.stripe.subscriptions.cancel(subscription)
        self.customer_store.replace_customer(account_id, customer_ids, "")
        self.ledger_sync.sync_plan(account_id, customer_ids.current)
        return cancelled

    def find_portal_id(self, kind: PortalKind) -> str | None:
        expected_metadata = self.customer_store.build_metadata({"kind": kind})
        portals = iter_all_pages(self.stripe.billing_portal.configurations.list, active=True)
        return next(
            (
                portal.id
                for portal in portals
                if to_metadata_dict(portal.metadata) == expected_metadata
            ),
            None,
        )
