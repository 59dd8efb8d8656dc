"""Creates Stripe Checkout Sessions, with the same parameters for customers and for setup."""

from stripe.checkout import Session
from stripe.params.checkout import SessionCreateParams

from shannon_gateway.payments.context import PaymentsContext


def build_credit_params(
    context: PaymentsContext, cents: int, metadata: dict[str, str]
) -> SessionCreateParams:
    return {
        "mode": "payment",
        "line_items": [
            {
                "quantity": 1,
                "price_data": {
                    "currency": "usd",
                    "product": context.customer_store.credit_product_id,
                    "unit_amount": cents,
                    "tax_behavior": "exclusive",
                },
            }
        ],
        "metadata": metadata,
        "payment_intent_data": {"metadata": metadata},  # for the operator, in the dashboard
        "invoice_creation": {"enabled": True},
    }


def create_session(
    context: PaymentsContext, params: SessionCreateParams, customer: str | None, return_url: str
) -> Session:
    params["success_url"] = f"{return_url}?order={{CHECKOUT_SESSION_ID}}"
    params["cancel_url"] = return_url
    params["adaptive_pricing"] = {"enabled": False}  # so that every amount is in dollars
    # On by default in some accounts, where it requires tax codes and rejects our other parameters.
    params["managed_payments"] = {"enabled": False}
    if customer:
        params["customer"] = customer
    if context.config.payments and context.config.payments.automatic_tax:
        params["automatic_tax"] = {"enabled": True}
        if customer:
            params["customer_update"] = {"address": "auto"}
    return context.stripe.checkout.sessions.create(params)
