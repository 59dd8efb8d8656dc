"""Exact conversion between balance tokens and USD. `exchange_rate` keeps the rate fixed."""

import math
from decimal import Context, Decimal
from fractions import Fraction

from shannon_gateway.config import Billing

_MILLION = 10**6
_EXACT_CONTEXT = Context(prec=60)


def convert_to_usd(tokens: int, billing: Billing) -> Decimal:
    return _EXACT_CONTEXT.divide(
        _EXACT_CONTEXT.multiply(tokens, billing.usd_per_million_balance_tokens), _MILLION
    )


def convert_to_tokens(dollars: Decimal, billing: Billing) -> int:
    """Convert `dollars` to balance tokens, rounding up in the customer's favour."""
    rate = Fraction(billing.usd_per_million_balance_tokens)
    return math.ceil(Fraction(dollars) * _MILLION / rate)


def format_usd(dollars: Decimal) -> str:
    """Format `dollars` without rounding, with at least two decimal places."""
    whole, _, fraction = f"{dollars:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"
