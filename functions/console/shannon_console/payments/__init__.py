"""The Billing page and the Stripe webhook. Imported only if gateway.toml has [payments]."""

from decimal import Decimal

import stripe
from flask import Blueprint, Response, abort, jsonify, render_template, request
from flask.typing import ResponseReturnValue

from shannon_console.context import get_context
from shannon_console.sessions import load_session_account, require_account
from shannon_gateway.accounts import AccountError
from shannon_gateway.config import PAYMENT_NOT_APPLIED, WRONG_WEBHOOK_SECRET
from shannon_gateway.conversation import JsonObject
from shannon_gateway.observability import log_failure
from shannon_gateway.payments import (
    BillingStatus,
    CheckoutService,
    OrderError,
    RejectedEventError,
    SetupError,
    WrongSecretError,
    describe_error,
)
from shannon_gateway.reports import convert_to_tokens

_UNAVAILABLE_MESSAGE = (
    "Payments are not available right now, and you were not charged. Try again later."
)

routes = Blueprint("payments", __name__, template_folder="templates")


@routes.get("/billing")
def show_billing_page() -> str:
    checkout, billing_status = _get_checkout(), None
    if account := load_session_account():
        billing_status = _fetch_billing_status(account)
        # Reload the account: fetching the billing status may have applied a payment.
        account = get_context().accounts.get_summary(account["account_id"])
    return render_template(
        "billing.html",
        account=account,
        billing_status=billing_status,
        returned_order_id=request.args.get("order"),
        payments_config=checkout.payments_config,
        purchasable_plans=checkout.context.plans_for_sale,
        is_live=checkout.context.live,
        tokens_per_dollar=convert_to_tokens(Decimal(1), get_context().config.billing),
    )


@routes.post("/billing/credit")
def buy_credit() -> Response:
    return jsonify(
        next=_get_checkout().buy_credit(
            _require_account_id(), _require_string_field("usd"), _get_return_url()
        )
    )


@routes.post("/billing/plan")
def subscribe_to_plan() -> Response:
    return jsonify(
        next=_get_checkout().subscribe(
            _require_account_id(), _require_string_field("plan"), _get_return_url()
        )
    )


@routes.post("/billing/portal")
def open_customer_portal() -> Response:
    return jsonify(
        next=_get_checkout().create_portal_session(_require_account_id(), _get_return_url())
    )


@routes.post("/stripe/webhook")
def handle_webhook() -> ResponseReturnValue:
    webhook_handler = _get_checkout().webhook
    event = webhook_handler.verify_signature(
        request.get_data(), request.headers.get("Stripe-Signature")
    )
    try:
        webhook_handler.handle_event(event)
    except Exception as error:
        _log_payment_failure(f"{PAYMENT_NOT_APPLIED} {event.id} {event.type}", error)
        return _make_error_response("The event could not be applied. Send it again."), 500
    return jsonify(received=True)


@routes.errorhandler(OrderError)
@routes.errorhandler(RejectedEventError)
def _handle_invalid_request(error: Exception) -> ResponseReturnValue:
    return _make_error_response(str(error)), 400


@routes.errorhandler(WrongSecretError)
def _handle_wrong_secret(error: WrongSecretError) -> ResponseReturnValue:
    _log_payment_failure(f"{WRONG_WEBHOOK_SECRET} {error.event_id}", error)
    return _handle_invalid_request(error)


@routes.errorhandler(stripe.StripeError)
@routes.errorhandler(SetupError)
def _handle_payment_failure(error: Exception) -> ResponseReturnValue:
    _log_payment_failure("A customer could not reach Checkout or the portal", error)
    return _make_error_response(_UNAVAILABLE_MESSAGE), 503


def _fetch_billing_status(account: JsonObject) -> BillingStatus | None:
    """Return the billing status of `account`, or None on failure so that the page still renders."""
    try:
        return _get_checkout().get_billing_status(account["account_id"])
    except (stripe.StripeError, SetupError, AccountError) as error:
        _log_payment_failure("The Billing page could not show a customer's payments", error)
        return None


def _get_checkout() -> CheckoutService:
    return get_context().checkout or abort(404)


def _require_account_id() -> str:
    return str(require_account()["account_id"])


def _require_string_field(name: str) -> str:
    body = request.get_json(silent=True)
    value = body.get(name) if isinstance(body, dict) else None
    return value if isinstance(value, str) else abort(400, f"Expected {name} to be a string.")


def _get_return_url() -> str:
    return f"{get_context().base_url}/console/billing"


def _make_error_response(message: str) -> Response:
    return jsonify(error={"message": message})


def _log_payment_failure(message: str, error: Exception) -> None:
    # Safe to log: the message of an AccountError contains only account ids and plan names.
    reason = str(error) if isinstance(error, AccountError) else describe_error(error)
    log_failure(error, f"{message}: {reason}", metric="ConsoleFailures")
