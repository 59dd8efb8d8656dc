"""The `[payments]` table, and the names of a stack's Stripe secrets."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from shannon_gateway.config.base import ConfigSection

# Logged by the console. A metric filter matches each.
PAYMENT_NOT_APPLIED = "PaymentNotApplied"
WRONG_WEBHOOK_SECRET = "WrongWebhookSecret"

# Stripe's maximum charge is $999,999.99, including tax.
WholeDollars = Annotated[int, Field(strict=True, ge=1, le=500_000)]


class Payments(ConfigSection):
    """`[payments]`, whose presence enables payments. A plan with `monthly_usd` is purchasable."""

    min_usd: WholeDollars = 5
    max_usd: WholeDollars = 1000
    suggested_usd: tuple[WholeDollars, ...] = (10, 25, 100)
    automatic_tax: bool = False

    @property
    def suggested_amounts(self) -> list[int]:
        return sorted({usd for usd in self.suggested_usd if self.min_usd <= usd <= self.max_usd})

    @model_validator(mode="after")
    def _validate_amount_range(self) -> Self:
        if self.min_usd > self.max_usd:
            raise ValueError(
                f"expected min_usd of at most max_usd ({self.max_usd}); got {self.min_usd}"
            )
        if "suggested_usd" in self.model_fields_set and {*self.suggested_usd} - {
            *self.suggested_amounts
        }:
            raise ValueError(
                f"expected suggested_usd from {self.min_usd} to {self.max_usd}; "
                f"got {list(self.suggested_usd)}"
            )
        return self


class SecretNames(NamedTuple):
    """Secrets Manager names. They are per stack, so live and test modes can coexist."""

    api_key: str
    webhook_secret: str

    @classmethod
    def from_stack_name(cls, stack_name: str) -> Self:
        return cls(f"{stack_name}/stripe-key", f"{stack_name}/stripe-webhook-secret")
