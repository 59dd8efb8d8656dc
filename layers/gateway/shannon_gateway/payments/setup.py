"""Creates or updates Stripe's products, prices, portals and webhook from the configuration.

Each step looks its object up by an id or metadata that we assign, so setup is idempotent, also
after an interruption. Old prices are kept, since existing subscribers still use them.
"""

import hashlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import stripe

from shannon_gateway.config import Payments
from shannon_gateway.payments import webhook
from shannon_gateway.payments.connection import SetupError
from shannon_gateway.payments.context import PaymentsContext, PortalKind
from shannon_gateway.payments.sessions import build_credit_params, create_session
from shannon_gateway.payments.stripe_reader import iter_all_pages, to_metadata_dict

MAX_PLANS = 10  # the limit of Stripe's portal


class SetupStep(NamedTuple):
    """A Stripe object that setup created or found."""

    description: str
    id: str
    is_new: bool


def set_up_products_and_portals(context: PaymentsContext) -> Iterator[SetupStep]:
    if len(context.plans_for_sale) > MAX_PLANS:
        raise SetupError(f"Stripe's portal offers at most {MAX_PLANS} plans with a monthly_usd.")
    customer_store, brand = context.customer_store, context.config.brand.name
    customer_store.create_tag()
    yield _ensure_product(context, customer_store.credit_product_id, f"{brand} credit")
    offers = []
    for plan, usd in context.plans_for_sale.items():
        product = customer_store.format_plan_product_id(plan)
        yield _ensure_product(context, product, f"{brand} {plan.capitalize()} plan")
        yield (price := _ensure_price(context, plan, usd))
        offers.append(
            {"product": product, "prices": [price.id], "adjustable_quantity": {"enabled": False}}
        )
    yield _ensure_portal(context, "full", "Portal", offers)
    yield _ensure_portal(context, "no_plan_change", "Portal without changes of plan", [])


def verify_checkout(context: PaymentsContext, return_url: str) -> str:
    """Create a Checkout Session for credit, expire it, and return its id.

    Raise `SetupError` if Stripe rejects it, since it would reject every customer's session too.
    """
    cents = (context.config.payments or Payments()).min_usd * 100
    params = build_credit_params(context, cents, {"purpose": "setup check"})
    try:
        session = create_session(context, params, None, return_url)
    except stripe.InvalidRequestError as error:
        raise SetupError(f"Stripe rejects a Checkout Session: {error.user_message}") from None
    return context.stripe.checkout.sessions.expire(session.id).id


def set_up_webhook(
    context: PaymentsContext,
    base_url: str,
    stored_secret: str | None,
    store_secret: Callable[[str], None],
) -> SetupStep:
    """Create or update the webhook endpoint for `base_url`, and delete this gateway's others.

    Stripe returns a secret only at creation. So unless an endpoint matches `stored_secret`, create
    a new one and pass its secret to `store_secret`.
    """
    endpoints = context.stripe.webhook_endpoints
    tag = context.customer_store.tag
    own_endpoints = [
        candidate
        for candidate in iter_all_pages(endpoints.list)
        if to_metadata_dict(candidate.metadata).get("gateway") == tag
    ]
    settings: Any = {"url": base_url + webhook.WEBHOOK_PATH, "enabled_events": list(webhook.EVENTS)}
    secret_hash = _hash_secret(stored_secret or "")
    endpoint = next(
        (
            candidate
            for candidate in own_endpoints
            if to_metadata_dict(candidate.metadata).get("secret") == secret_hash
        ),
        None,
    )
    is_new = endpoint is None
    if endpoint is None:
        creation_params = {
            "api_version": stripe.api_version,
            "metadata": context.customer_store.build_metadata(),
        }
        endpoint = endpoints.create(settings | creation_params)
        store_secret(secret := endpoint.secret or "")
        secret_hash = _hash_secret(secret)
    endpoints.update(
        endpoint.id, settings | {"disabled": False, "metadata": {"secret": secret_hash}}
    )
    for other in own_endpoints:
        if other.id != endpoint.id:
            endpoints.delete(other.id)
    return SetupStep(f"Webhook to {settings['url']}", endpoint.id, is_new)


def _ensure_product(context: PaymentsContext, product_id: str, name: str) -> SetupStep:
    products = context.stripe.products
    if is_new := not products.list({"ids": [product_id]}).data:
        products.create({"id": product_id, "name": name})
    else:
        products.update(product_id, {"name": name, "active": True})
    return SetupStep(name, product_id, is_new)


def _ensure_price(context: PaymentsContext, plan: str, usd: Decimal) -> SetupStep:
    description = f"${usd:,.2f} a month for {plan}"
    if price_id := context.find_price_id(plan):
        return SetupStep(description, price_id, is_new=False)
    price = context.stripe.prices.create(
        {
            "product": context.customer_store.format_plan_product_id(plan),
            "currency": "usd",
            "unit_amount": int(usd * 100),
            "recurring": {"interval": "month"},
            "tax_behavior": "exclusive",
            "lookup_key": context.customer_store.format_price_lookup_key(plan, usd),
            "transfer_lookup_key": True,  # from a price that was archived in the dashboard
        }
    )
    return SetupStep(description, price.id, is_new=True)


def _ensure_portal(
    context: PaymentsContext, kind: PortalKind, description: str, offers: list[Any]
) -> SetupStep:
    changes = {
        "enabled": True,
        "default_allowed_updates": ["price"],
        "products": offers,
        "proration_behavior": "always_invoice",  # or an upgrade would be free until the renewal
        "schedule_at_period_end": {"conditions": [{"type": "decreasing_item_amount"}]},
    }
    features: Any = {
        "customer_update": {"enabled": True, "allowed_updates": ["address", "email", "name"]},
        "invoice_history": {"enabled": True},
        "payment_method_update": {"enabled": True},
        "subscription_cancel": {"enabled": True, "mode": "at_period_end"},
        "subscription_update": changes if offers else {"enabled": False},
    }
    portals = context.stripe.billing_portal.configurations
    if portal_id := context.find_portal_id(kind):
        return SetupStep(
            description, portals.update(portal_id, {"features": features}).id, is_new=False
        )
    metadata = context.customer_store.build_metadata({"kind": kind})
    return SetupStep(
        description, portals.create({"features": features, "metadata": metadata}).id, is_new=True
    )


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode()).hexdigest()[:16]
