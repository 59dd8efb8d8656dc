"""Simulates payments, refunds, disputes and renewals, and emits Stripe's events for each."""

from shannon_cli.sandbox.emulators.stripe.store import (
    InvalidRequestError,
    ObjectStore,
    StripeObject,
    generate_id,
    get_unix_time,
    make_list_object,
)

MONTH_SECONDS = 30 * 86_400
TAX_PERCENT = 20


class PaymentSimulator:
    """State transitions of Stripe objects. The caller must hold `store.lock`."""

    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self.has_managed_payments = False  # the account default, which a session can override

    def create_checkout_session(self, params: StripeObject) -> StripeObject:
        [line] = params["line_items"]
        price = line.get("price_data") or self.store.get_object("price", line["price"])
        product = self.store.get_object("product", price["product"])
        if "customer" in params:
            self.store.get_object("customer", params["customer"])
        is_managed = params.get("managed_payments", {}).get("enabled", self.has_managed_payments)
        if is_managed and not product.get("tax_code"):
            raise InvalidRequestError("Managed Payments requires a tax code on each product.")
        is_taxed = params.get("automatic_tax", {}).get("enabled", False)
        subtotal = price["unit_amount"] * line["quantity"]
        copied = ("mode", "customer", "metadata", "success_url", "cancel_url")
        return self.store.add_object(
            "checkout.session",
            f"cs_{self.store.mode}",
            **{name: params.get(name) for name in copied},
            status="open",
            payment_status="unpaid",
            currency="usd",
            amount_subtotal=subtotal,
            amount_total=_add_tax(subtotal, is_taxed),
            automatic_tax={"enabled": is_taxed},
            payment_intent=None,
            subscription=None,
            _given=params,
            _name=product["name"],
        )

    def expire_session(self, session: StripeObject) -> None:
        _require_status(session, "open")
        session["status"] = "expired"
        self.store.emit_event("checkout.session.expired", session)

    def pay_session(self, session: StripeObject, *, by_bank: bool = False) -> None:
        """Complete `session`. With `by_bank` it stays unpaid until `finish_bank_debit`."""
        _require_status(session, "open")
        session.update(status="complete", payment_status="unpaid" if by_bank else "paid")
        if session["mode"] == "subscription":
            session["subscription"] = self._create_subscription(session)["id"]
        else:
            status = "processing" if by_bank else "succeeded"
            session["payment_intent"] = self._create_payment_intent(
                session, session["amount_total"], status
            )
        self.store.emit_event("checkout.session.completed", session)

    def finish_bank_debit(self, intent: StripeObject, *, succeeds: bool = True) -> None:
        _require_status(intent, "processing")
        [session] = self.store.list_objects("checkout.session", payment_intent=intent["id"])
        intent["status"] = "succeeded" if succeeds else "requires_payment_method"
        session["payment_status"] = "paid" if succeeds else "unpaid"
        outcome = "succeeded" if succeeds else "failed"
        self.store.emit_event(f"checkout.session.async_payment_{outcome}", session)

    def get_refundable_cents(self, intent: StripeObject) -> int:
        refunds = self.store.list_objects("refund", payment_intent=intent["id"], status="succeeded")
        return int(intent["amount"] - sum(refund["amount"] for refund in refunds))

    def create_refund(self, intent: StripeObject, cents: int | None = None) -> StripeObject:
        _require_status(intent, "succeeded")
        refundable_cents = self.get_refundable_cents(intent)
        if not 0 < (cents := refundable_cents if cents is None else cents) <= refundable_cents:
            raise InvalidRequestError(f"Only ${refundable_cents / 100:,.2f} is left to refund.")
        fields = {"amount": cents, "payment_intent": intent["id"], "status": "succeeded"}
        refund = self.store.add_object("refund", "re", **fields)
        self.store.emit_event("refund.created", refund)
        return refund

    def fail_refund(self, refund: StripeObject) -> None:
        refund["status"] = "failed"
        self.store.emit_event("refund.updated", refund)
        self.store.emit_event("refund.failed", refund)

    def create_dispute(
        self, intent: StripeObject, cents: int | None = None, *, inquiry: bool = False
    ) -> StripeObject:
        _require_status(intent, "succeeded")
        dispute = self.store.add_object(
            "dispute",
            "du",
            amount=cents or intent["amount"],
            payment_intent=intent["id"],
            status="warning_needs_response" if inquiry else "needs_response",
            balance_transactions=[],
        )
        self.store.emit_event("charge.dispute.created", dispute)
        if not inquiry:
            self._move_funds(dispute, -dispute["amount"], "withdrawn")
        return dispute

    def close_dispute(self, dispute: StripeObject, *, won: bool) -> None:
        _require_status(dispute, "needs_response")
        dispute["status"] = "won" if won else "lost"
        self.store.emit_event("charge.dispute.closed", dispute)
        if won:
            self._move_funds(dispute, dispute["amount"], "reinstated")

    def change_plan(
        self, subscription: StripeObject, price: StripeObject, *, immediately: bool = False
    ) -> None:
        """Switch `subscription` to `price`.

        A downgrade waits for the renewal, unless `immediately`.
        """
        if subscription["status"] != "past_due":
            _require_status(subscription, "active")
        item = get_subscription_item(subscription)
        old, end = item["price"], item["current_period_end"]
        if price["unit_amount"] < old["unit_amount"] and not immediately:
            subscription["_next_price"] = price
            return
        item["price"], subscription["_next_price"] = dict(price), None
        remaining_fraction = (end - get_unix_time()) / MONTH_SECONDS
        lines = [
            _make_line_item(
                old, -round(old["unit_amount"] * remaining_fraction), get_unix_time(), end
            ),
            _make_line_item(
                price, round(price["unit_amount"] * remaining_fraction), get_unix_time(), end
            ),
        ]
        self.pay_invoice(self._create_invoice(subscription, lines))

    def cancel_subscription(self, subscription: StripeObject, *, immediately: bool = False) -> None:
        if immediately:
            subscription["status"] = "canceled"
        else:
            subscription["cancel_at"] = get_subscription_item(subscription)["current_period_end"]
        self._emit_subscription_event(subscription)

    def resume_subscription(self, subscription: StripeObject) -> None:
        subscription["cancel_at"] = None
        self._emit_subscription_event(subscription)

    def advance_time(self, subscription: StripeObject, seconds: int) -> None:
        """Shift `subscription`'s timestamps back by `seconds`.

        The gateway's clock cannot be moved.
        """
        item = get_subscription_item(subscription)
        item["current_period_start"] -= seconds
        item["current_period_end"] -= seconds
        subscription["cancel_at"] = subscription["cancel_at"] and item["current_period_end"]
        for invoice in self.store.list_objects("invoice", _subscription=subscription["id"]):
            invoice["created"] -= seconds
            for line in invoice["lines"]["data"]:
                line["period"] = {
                    bound: timestamp - seconds for bound, timestamp in line["period"].items()
                }

    def end_period(self, subscription: StripeObject) -> StripeObject | None:
        """End `subscription`'s period.

        Return the unpaid renewal invoice, or None if it is canceled.
        """
        item = get_subscription_item(subscription)
        self.advance_time(subscription, item["current_period_end"] - get_unix_time())
        if subscription["cancel_at"] or subscription["status"] != "active":
            self.cancel_subscription(subscription, immediately=True)
            return None
        start = item["current_period_end"]
        item.update(current_period_start=start, current_period_end=start + MONTH_SECONDS)
        item["price"], subscription["_next_price"] = (
            subscription["_next_price"] or item["price"],
            None,
        )
        self._emit_subscription_event(subscription)
        return self._create_period_invoice(subscription)

    def pay_invoice(self, invoice: StripeObject) -> None:
        invoice.update(status="paid", amount_paid=max(0, invoice["total"]))
        if cents := invoice["amount_paid"]:
            intent = self._create_payment_intent(invoice, cents, "succeeded")
            payment = {"type": "payment_intent", "payment_intent": intent}
            fields = {"invoice": invoice["id"], "status": "paid", "payment": payment}
            self.store.add_object("invoice_payment", "inpay", **fields)
        self.store.emit_event("invoice.paid", invoice)
        self._set_subscription_status(invoice, "active")

    def decline_invoice(self, invoice: StripeObject) -> None:
        self.store.emit_event("invoice.payment_failed", invoice)
        self._set_subscription_status(invoice, "past_due")

    def _set_subscription_status(self, invoice: StripeObject, status: str) -> None:
        subscription = self.store.get_object("subscription", invoice["_subscription"])
        if subscription["status"] != "canceled":
            subscription["status"] = status
            self._emit_subscription_event(subscription)

    def _emit_subscription_event(self, subscription: StripeObject) -> None:
        change = "deleted" if subscription["status"] == "canceled" else "updated"
        self.store.emit_event(f"customer.subscription.{change}", subscription)

    def _create_subscription(self, session: StripeObject) -> StripeObject:
        params, start = session["_given"], get_unix_time()
        item = {
            "id": generate_id("si"),
            "object": "subscription_item",
            "price": dict(self.store.get_object("price", params["line_items"][0]["price"])),
            "current_period_start": start,
            "current_period_end": start + MONTH_SECONDS,
        }
        subscription = self.store.add_object(
            "subscription",
            "sub",
            customer=session["customer"],
            metadata=params.get("subscription_data", {}).get("metadata", {}),
            automatic_tax=session["automatic_tax"],
            status="incomplete",
            cancel_at=None,
            cancel_at_period_end=False,
            items=make_list_object([item]),
            _next_price=None,
        )
        self.store.emit_event("customer.subscription.created", subscription)
        self.pay_invoice(self._create_period_invoice(subscription))
        return subscription

    def _create_period_invoice(self, subscription: StripeObject) -> StripeObject:
        item = get_subscription_item(subscription)
        period = item["current_period_start"], item["current_period_end"]
        return self._create_invoice(
            subscription, [_make_line_item(item["price"], item["price"]["unit_amount"], *period)]
        )

    def _create_invoice(
        self, subscription: StripeObject, lines: list[StripeObject]
    ) -> StripeObject:
        subtotal = sum(line["amount"] for line in lines)
        details = {"subscription": subscription["id"], "metadata": subscription["metadata"]}
        return self.store.add_object(
            "invoice",
            "in",
            customer=subscription["customer"],
            status="open",
            subtotal=subtotal,
            total=_add_tax(subtotal, subscription["automatic_tax"]["enabled"]),
            amount_paid=0,
            lines=make_list_object(lines),
            parent={"type": "subscription_details", "subscription_details": details},
            _subscription=subscription["id"],
            _name=self.store.get_object(
                "product", get_subscription_item(subscription)["price"]["product"]
            )["name"],
        )

    def _create_payment_intent(self, source: StripeObject, cents: int, status: str) -> str:
        fields = {"amount": cents, "customer": source["customer"], "_name": source["_name"]}
        return str(self.store.add_object("payment_intent", "pi", status=status, **fields)["id"])

    def _move_funds(self, dispute: StripeObject, cents: int, event_suffix: str) -> None:
        transaction = {"id": generate_id("txn"), "object": "balance_transaction", "amount": cents}
        dispute["balance_transactions"].append(transaction)
        self.store.emit_event(f"charge.dispute.funds_{event_suffix}", dispute)


def get_subscription_item(subscription: StripeObject) -> StripeObject:
    item: StripeObject = subscription["items"]["data"][0]
    return item


def _make_line_item(price: StripeObject, cents: int, start: int, end: int) -> StripeObject:
    details = {"price": price["id"], "product": price["product"]}
    return {
        "id": generate_id("il"),
        "object": "line_item",
        "amount": cents,
        "period": {"start": start, "end": end},
        "pricing": {"type": "price_details", "price_details": details},
        "parent": {
            "type": "subscription_item_details",
            "subscription_item_details": {"proration_details": None},
        },
    }


def _add_tax(cents: int, is_taxed: bool) -> int:
    return cents + (cents * TAX_PERCENT // 100 if is_taxed else 0)


def _require_status(stripe_object: StripeObject, status: str) -> None:
    if stripe_object["status"] != status:
        raise InvalidRequestError(
            f"This {stripe_object['object']} is {stripe_object['status']}, not {status}."
        )
