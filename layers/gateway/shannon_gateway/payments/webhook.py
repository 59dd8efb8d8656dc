"""Handles Stripe's webhook. A verified event only identifies the object to read from Stripe."""

import re
import time

import stripe

from shannon_gateway.payments.connection import validate_webhook_secret
from shannon_gateway.payments.context import PaymentsContext
from shannon_gateway.payments.stripe_reader import AccountSubscription

WEBHOOK_PATH = "/console/stripe/webhook"
EVENTS = (
    "charge.dispute.closed",
    "charge.dispute.funds_reinstated",
    "charge.dispute.funds_withdrawn",
    "checkout.session.async_payment_succeeded",
    "checkout.session.completed",
    "customer.subscription.deleted",
    "customer.subscription.updated",
    "invoice.paid",
    "refund.created",
    "refund.failed",
    "refund.updated",
)
_EVENT_ID = re.compile(rb'"id":\s*"(evt_\w{1,250})"')
_LOOKUP_INTERVAL_SECONDS = 10  # limits the Stripe calls that unauthenticated requests cause


class RejectedEventError(Exception):
    """The request is not an event of our Stripe account. Its message is safe to send back."""


class WrongSecretError(RejectedEventError):
    """An event failed verification, although Stripe confirms that its delivery is pending."""

    def __init__(self, message: str, event_id: str) -> None:
        super().__init__(message)
        self.event_id = event_id


class Webhook:
    """Call `verify_signature` first. If `handle_event` raises, respond so that Stripe retries."""

    def __init__(self, context: PaymentsContext, secret: str) -> None:
        self._context = context
        self._secret = validate_webhook_secret(secret)
        self._last_lookup_at = 0.0

    def verify_signature(self, body: bytes, signature: str | None) -> stripe.Event:
        try:
            event: stripe.Event = stripe.Webhook.construct_event(body, signature, self._secret)
        except (stripe.SignatureVerificationError, ValueError, TypeError):
            # Omit the library's message, which may reveal the end of the secret.
            message = "The signature is missing, wrong or too old."
            if signature and (event_id := self._find_pending_event_id(body)):
                raise WrongSecretError(message, event_id) from None
            raise RejectedEventError(message) from None
        if event.livemode != self._context.live:
            raise RejectedEventError(
                f"This gateway takes no {_format_mode(event.livemode)} events."
            )
        return event

    def handle_event(self, event: stripe.Event) -> None:
        if event.type not in EVENTS:
            return
        subject, stripe_reader = event.data.object, self._context.stripe_reader
        payment = None
        match subject["object"]:
            case "checkout.session":
                payment = stripe_reader.fetch_purchase(subject["id"])
            case "invoice":
                payment = stripe_reader.fetch_plan_payment(subject["id"])
            case "refund" | "dispute" if subject["payment_intent"]:
                payment = stripe_reader.find_payment_by_intent(subject["payment_intent"])
            case "subscription" if subscription := stripe_reader.fetch_subscription(subject["id"]):
                self._sync_subscription(subscription)
        if payment:
            self._context.ledger_sync.sync_payment(payment)

    def _find_pending_event_id(self, body: bytes) -> str | None:
        """Return the event id in the unverified `body` if Stripe is still delivering that event.

        Event ids are random and never shown to customers, so a forged request cannot name one.
        """
        is_throttled = 0 <= time.time() - self._last_lookup_at < _LOOKUP_INTERVAL_SECONDS
        if is_throttled or not (match := _EVENT_ID.search(body)):
            return None
        self._last_lookup_at = time.time()
        try:
            event = self._context.stripe.events.retrieve(match[1].decode())
        except stripe.StripeError:
            return None
        return event.id if event.pending_webhooks and event.type in EVENTS else None

    def _sync_subscription(self, subscription: AccountSubscription) -> None:
        """Sync the plan of `subscription`, and cancel it if a suspended account would be charged.

        A suspended account cannot open the portal to cancel. Stripe sends the event for a new
        period about an hour before it charges the card.
        """
        context = self._context
        context.ledger_sync.sync_plan(subscription.account_id, subscription.customer)
        account = context.accounts.get_summary(subscription.account_id)
        is_unpaid = (account["plan_until"] or 0) < subscription.period_end
        if account["suspended"] and is_unpaid and not subscription.has_ended:
            context.stripe.subscriptions.cancel(subscription.id)


def _format_mode(live: bool) -> str:
    return "live" if live else "test"
