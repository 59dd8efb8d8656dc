"""The `[plans.NAME]` and `[billing]` tables: allowances and the balance token's USD rate."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from shannon_gateway.config.base import ConfigSection, NonNegativeInt, PositiveInt
from shannon_gateway.config.models import UsdPerMillion

MAX_PARALLEL = 1000


class Plan(ConfigSection):
    """A billing plan. A limit that is None defaults to the value in `[limits]`."""

    daily_tokens: NonNegativeInt = 0
    daily_coder_calls: NonNegativeInt = 0
    requests_per_minute: PositiveInt | None = None
    max_parallel: Annotated[PositiveInt, Field(le=MAX_PARALLEL)] | None = None
    models: Annotated[tuple[str, ...], Field(min_length=1)] | None = None  # by default, all
    # With `[payments]`, customers may subscribe at this price.
    monthly_usd: (
        Annotated[Decimal, Field(ge=Decimal("0.50"), le=500_000, decimal_places=2)] | None
    ) = None


class Billing(ConfigSection):
    usd_per_million_balance_tokens: Annotated[UsdPerMillion, Field(gt=0)]
    default_plan: str
    upgrade_address: str | None = None
