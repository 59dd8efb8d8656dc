"""Customer operations: buy credit, subscribe, open the portal and get the billing status."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Literal, NamedTuple

import stripe
from stripe.checkout import Session
from stripe.params import CustomerCreateParams
from stripe.params.checkout import SessionCreateParams

from shannon_gateway.accounts import AccountService
from shannon_gateway.clients import AwsClients, Table
from shannon_gateway.config import GatewayConfig, Payments
from shannon_gateway.payments.connection import SetupError, connect_stripe
from shannon_gateway.payments.context import PaymentsContext, PortalKind
from shannon_gateway.payments.sessions import build_credit_params, create_session
from shannon_gateway.payments.stripe_reader import (
    AccountSubscription,
    iter_all_pages,
    to_metadata_dict,
)
from shannon_gateway.payments.webhook import Webhook
from shannon_gateway.reports import convert_to_tokens

_DOLLARS = re.compile(r"\$? *(([0-9]{1,9}|[1-9][0-9]{0,2}(,[0-9]{3}){1,2})(\.[0-9]{0,2})?)")
_RECENT_ORDERS = 10
_RUN_SETUP = "Run `shannon-gateway payments setup`."


OrderState = Literal["paid", "pending", "failed"]


class OrderError(Exception):
    """An order is invalid. The message is for the customer."""


class Order(NamedTuple):
    """A completed Stripe Checkout Session."""

    id: str
    created: int
    cents: int
    credit: int  # 0 for a subscription
    state: OrderState


@dataclass(frozen=True)
class BillingStatus:
    """A customer's recent orders and subscription, for the Billing page."""

    is_customer: bool = False
    orders: list[Order] = field(default_factory=list)  # newest first
    subscription: AccountSubscription | None = None


class CheckoutService:
    """Creates Checkout and portal sessions, and returns URLs that redirect to `return_url`."""

    def __init__(self, context: PaymentsContext, webhook_secret: str) -> None:
        self.context = context
        self.payments_config = context.config.payments or Payments()
        self.webhook = Webhook(context, webhook_secret)
        self._stripe = context.stripe
        self._customer_store = context.customer_store

    def buy_credit(self, account_id: str, dollars: str, return_url: str) -> str:
        usd = self._parse_amount(dollars)
        credit = convert_to_tokens(usd, self.context.config.billing)
        metadata = self._customer_store.build_metadata(
            {"account_id": account_id, "credit": str(credit)}
        )
        params = build_credit_params(self.context, int(usd * 100), metadata)
        return self._create_checkout_session(params, self._ensure_customer(account_id), return_url)

    def subscribe(self, account_id: str, plan: str, return_url: str) -> str:
        if plan not in self.context.plans_for_sale:
            raise OrderError("That plan is not for sale. Reload the page to see those that are.")
        if (price := self.context.find_price_id(plan)) is None:
            raise SetupError(f"Stripe lacks the configured price of the plan {plan}. {_RUN_SETUP}")
        customer = self._ensure_customer(account_id)
        self._reject_duplicate_subscription(account_id, customer, plan)
        metadata = self._customer_store.build_metadata({"account_id": account_id})
        params: SessionCreateParams = {
            "mode": "subscription",
            "line_items": [{"quantity": 1, "price": price}],
            "metadata": metadata,
            "subscription_data": {"metadata": metadata},
            # A bank debit takes days to clear, so the plan would expire at each renewal.
            "allowed_payment_method_types": ["card"],
        }
        return self._create_checkout_session(params, customer, return_url)

    def create_portal_session(self, account_id: str, return_url: str) -> str:
        if not (customer := self._customer_store.get_customer_ids(account_id).current):
            raise OrderError("You have bought nothing yet, so there is nothing to manage.")
        can_change_plan = all(
            map(self._can_change_plan, self.context.stripe_reader.list_subscriptions(customer))
        )
        kind: PortalKind = "full" if can_change_plan else "no_plan_change"
        if (portal := self.context.find_portal_id(kind)) is None:
            raise SetupError(f"Stripe lacks this gateway's portal. {_RUN_SETUP}")
        sessions = self._stripe.billing_portal.sessions
        return sessions.create(
            {"customer": customer, "configuration": portal, "return_url": return_url}
        ).url

    def get_billing_status(self, account_id: str) -> BillingStatus:
        """Return the billing status, after syncing paid orders whose webhook has not arrived."""
        if not (customer := self._customer_store.get_customer_ids(account_id).current):
            return BillingStatus()
        completed = iter_all_pages(
            self._stripe.checkout.sessions.list,
            customer=customer,
            status="complete",
            limit=_RECENT_ORDERS,
            expand=["data.payment_intent"],
        )
        sessions = list(islice(completed, _RECENT_ORDERS))
        stripe_reader, ledger_sync = self.context.stripe_reader, self.context.ledger_sync
        for purchase in filter(None, map(stripe_reader.parse_purchase, sessions)):
            if not ledger_sync.is_recorded(purchase):
                ledger_sync.sync_payment(purchase)
        subscriptions = stripe_reader.list_subscriptions(customer)
        if subscriptions or self.context.accounts.get_summary(account_id)["plan_until"]:
            ledger_sync.sync_plan(account_id, customer)
        own_sessions = [
            session
            for session in sessions
            if self._customer_store.parse_account_id(to_metadata_dict(session.metadata))
        ]
        return BillingStatus(
            True, list(map(_to_order, own_sessions)), next(iter(subscriptions), None)
        )

    def _parse_amount(self, dollars: str) -> Decimal:
        min_usd, max_usd = self.payments_config.min_usd, self.payments_config.max_usd
        if not (match := _DOLLARS.fullmatch(dollars.strip())):
            raise OrderError(f"Give the amount in dollars, such as {min_usd} or {min_usd}.50.")
        if not min_usd <= (usd := Decimal(match[1].replace(",", ""))) <= max_usd:
            raise OrderError(f"Choose an amount from ${min_usd:,} to ${max_usd:,}.")
        return usd

    def _create_checkout_session(
        self, params: SessionCreateParams, customer: str, return_url: str
    ) -> str:
        if self._customer_store.is_mode_disabled():  # this instance still has the test key
            raise OrderError("Payments are being set up. Try again in a few minutes.")
        return create_session(self.context, params, customer, return_url).url or return_url

    def _ensure_customer(self, account_id: str) -> str:
        customer_ids = self._customer_store.get_customer_ids(account_id)
        if customer_ids.current and self._has_customer(customer_ids.current):
            return customer_ids.current
        params = CustomerCreateParams(
            metadata=self._customer_store.build_metadata({"account_id": account_id})
        )
        if email := self.context.accounts.get_summary(account_id)["email"]:
            params["email"] = email
        self._customer_store.replace_customer(
            account_id, customer_ids, self._stripe.customers.create(params).id
        )
        return self._customer_store.get_customer_ids(
            account_id
        ).current  # a concurrent request may have stored its own

    def _has_customer(self, customer: str) -> bool:
        """Return whether `customer` exists in Stripe, where the operator may have deleted it."""
        try:
            return "deleted" not in self._stripe.customers.retrieve(customer)
        except stripe.InvalidRequestError as error:
            if error.code == "resource_missing":
                return False
            raise

    def _reject_duplicate_subscription(self, account_id: str, customer: str, plan: str) -> None:
        context, prices = self.context, self.context.plans_for_sale
        # An open Checkout Session could still be paid.
        context.expire_checkout_sessions(customer, "subscription")
        if context.stripe_reader.list_subscriptions(customer):
            raise OrderError("You already have a plan. Change it under Manage billing.")
        # A subscription that was cancelled immediately may still have paid time.
        context.ledger_sync.sync_plan(account_id, customer)
        account = context.accounts.get_summary(account_id)
        if account["plan_until"] and prices.get(account["plan"], 0) >= prices[plan]:
            raise OrderError("Your plan is still paid for. Subscribe again when it ends.")

    def _can_change_plan(self, subscription: AccountSubscription) -> bool:
        """Return False if `subscription` is overdue, or had a prorated downgrade in this period.

        If overdue, Stripe would credit time that was never paid for. After a downgrade, a customer
        could repeatedly upgrade for a minute and get a whole day's allowance each time.
        """
        this_period = {"gte": subscription.period_start}
        invoices = iter_all_pages(
            self._stripe.invoices.list, subscription=subscription.id, created=this_period
        )
        return not (subscription.is_overdue or any(invoice.subtotal < 0 for invoice in invoices))


def create_checkout_service(
    api_key: str,
    webhook_secret: str,
    aws: AwsClients,
    table: str,
    accounts: AccountService,
    config: GatewayConfig,
) -> CheckoutService:
    """Create the service. Raise `SetupError` if `api_key` or `webhook_secret` is malformed."""
    return CheckoutService(
        PaymentsContext(connect_stripe(api_key), Table(aws, table), accounts, config),
        webhook_secret,
    )


def _to_order(session: Session) -> Order:
    credit = int(to_metadata_dict(session.metadata).get("credit", 0))
    return Order(
        session.id, session.created, session.amount_total or 0, credit, _get_order_state(session)
    )


def _get_order_state(session: Session) -> OrderState:
    if session.payment_status != "unpaid":
        return "paid"
    intent = session.payment_intent
    status = intent.status if isinstance(intent, stripe.PaymentIntent) else None
    return "failed" if status in ("requires_payment_method", "canceled") else "pending"
