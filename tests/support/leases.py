"""Lets a test recover expired reservations without waiting."""

import time

from shannon_gateway.ledger import Ledger
from shannon_gateway.ledger.reconciler import GRACE_PERIOD_SECONDS


def end_grace_period(gateway, api_key):
    """Find the account's expired leases one grace period ago, so the next read recovers them."""
    found_at = time.time() - GRACE_PERIOD_SECONDS
    ledger = Ledger(gateway.aws, gateway.table, gateway.config, clock=lambda: found_at)
    ledger.get_balance(ledger.authenticate(ledger.parse_api_key(api_key)))
