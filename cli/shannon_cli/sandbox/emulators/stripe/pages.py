"""Minimal pages for Checkout, the billing portal and the dashboard. Each URL contains a secret."""

from collections.abc import Callable
from datetime import UTC, datetime

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from shannon_cli.sandbox.emulators.stripe.simulator import PaymentSimulator, get_subscription_item
from shannon_cli.sandbox.emulators.stripe.store import InvalidRequestError, StripeObject


def create_blueprint(
    simulator: PaymentSimulator, dashboard_path: str, send_events: Callable[[], None]
) -> Blueprint:
    blueprint, pages = Blueprint("pages", __name__), _Pages(simulator, send_events)
    for path, view in (
        ("/checkout/<session_id>", pages.show_checkout),
        ("/portal/<session_id>", pages.show_portal),
        (dashboard_path, pages.show_dashboard),
    ):
        blueprint.add_url_rule(path, view_func=view, methods=["GET", "POST"])
    blueprint.add_app_template_filter(lambda cents: f"${cents / 100:,.2f}", "usd")
    blueprint.add_app_template_filter(
        lambda timestamp: datetime.fromtimestamp(timestamp, UTC).date(), "date"
    )
    blueprint.add_app_template_global(get_subscription_item)
    blueprint.register_error_handler(
        InvalidRequestError, lambda error: (render_template("base.html", error=error), 400)
    )
    return blueprint


class _Pages:
    """The page views.

    A form posts `do`, an action's name, and `to`, the id of its target object.
    """

    def __init__(self, simulator: PaymentSimulator, send_events: Callable[[], None]) -> None:
        self._simulator = simulator
        self._store = simulator.store
        self._send_events = send_events

    def show_checkout(self, session_id: str) -> ResponseReturnValue:
        session = self._store.get_object("checkout.session", session_id)
        success_url = session["success_url"].replace("{CHECKOUT_SESSION_ID}", session_id)
        return self._handle_page("checkout.html", success_url, checkout=session)

    def show_portal(self, session_id: str) -> ResponseReturnValue:
        session = self._store.get_object("billing_portal.session", session_id)
        features = self._store.objects[session["configuration"]]["features"]
        offers = features["subscription_update"].get("products", [])
        prices = [self._store.objects[price] for offer in offers for price in offer["prices"]]
        return self._handle_page("portal.html", request.path, portal=session, prices=prices)

    def show_dashboard(self) -> ResponseReturnValue:
        return self._handle_page("dashboard.html", request.path)

    def _handle_page(
        self, template: str, redirect_url: str, **variables: object
    ) -> ResponseReturnValue:
        if request.method != "POST":
            with self._store.lock:
                return render_template(
                    template, store=self._store, simulator=self._simulator, **variables
                )
        with self._store.begin_transaction():
            self._apply_action(request.form["do"], self._store.objects[request.form["to"]])
        self._send_events()  # Stripe's Checkout also waits for the webhook before it redirects
        return redirect(redirect_url, 303)

    def _apply_action(self, action: str, stripe_object: StripeObject) -> None:
        simulator = self._simulator
        actions: dict[str, Callable[[], object]] = {
            "pay": lambda: simulator.pay_session(stripe_object),
            "pay by bank": lambda: simulator.pay_session(stripe_object, by_bank=True),
            "clear": lambda: simulator.finish_bank_debit(stripe_object),
            "bounce": lambda: simulator.finish_bank_debit(stripe_object, succeeds=False),
            "refund": lambda: simulator.create_refund(stripe_object),
            "refund half": lambda: simulator.create_refund(
                stripe_object, stripe_object["amount"] // 2
            ),
            "dispute": lambda: simulator.create_dispute(stripe_object),
            "win": lambda: simulator.close_dispute(stripe_object, won=True),
            "lose": lambda: simulator.close_dispute(stripe_object, won=False),
            "change": lambda: simulator.change_plan(
                stripe_object, self._store.objects[request.form["price"]]
            ),
            "cancel": lambda: simulator.cancel_subscription(stripe_object),
            "resume": lambda: simulator.resume_subscription(stripe_object),
            "renew": lambda: self._end_period(stripe_object, simulator.pay_invoice),
            "decline": lambda: self._end_period(stripe_object, simulator.decline_invoice),
            "pay invoice": lambda: simulator.pay_invoice(stripe_object),
        }
        actions[action]()

    def _end_period(
        self, subscription: StripeObject, charge: Callable[[StripeObject], None]
    ) -> None:
        if invoice := self._simulator.end_period(subscription):
            charge(invoice)
