"""Credit and plans, sold through Stripe. See docs/payments.md.

Stripe is the source of truth, and a webhook only identifies the object to read. `stripe_reader`
reads its current state, `entitlements` computes what the ledger lacks, and `ledger_sync` writes
that. So the order and the number of webhooks cannot matter, and the audit is the same comparison
without the writes. Importing this package imports `stripe`, which is slow.
"""

from shannon_gateway.payments.checkout import (
    BillingStatus,
    CheckoutService,
    OrderError,
    create_checkout_service,
)
from shannon_gateway.payments.connection import (
    SetupError,
    StripeConnection,
    connect_stripe,
    describe_error,
    validate_webhook_secret,
)
from shannon_gateway.payments.context import PaymentsContext
from shannon_gateway.payments.customer_store import has_stripe_customer
from shannon_gateway.payments.go_live import find_test_purchases, reverse_test_purchases
from shannon_gateway.payments.reconciliation import Discrepancy, StripeReconciliation
from shannon_gateway.payments.restore import (
    compare_customers,
    compare_payment_setup,
    compare_top_ups,
)
from shannon_gateway.payments.setup import (
    SetupStep,
    set_up_products_and_portals,
    set_up_webhook,
    verify_checkout,
)
from shannon_gateway.payments.webhook import WEBHOOK_PATH, RejectedEventError, WrongSecretError

__all__ = [
    "WEBHOOK_PATH",
    "BillingStatus",
    "CheckoutService",
    "Discrepancy",
    "OrderError",
    "PaymentsContext",
    "RejectedEventError",
    "SetupError",
    "SetupStep",
    "StripeConnection",
    "StripeReconciliation",
    "WrongSecretError",
    "compare_customers",
    "compare_payment_setup",
    "compare_top_ups",
    "connect_stripe",
    "create_checkout_service",
    "describe_error",
    "find_test_purchases",
    "has_stripe_customer",
    "reverse_test_purchases",
    "set_up_products_and_portals",
    "set_up_webhook",
    "validate_webhook_secret",
    "verify_checkout",
]
