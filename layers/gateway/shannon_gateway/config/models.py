"""The `[models.ID]`, `[profiles.NAME]` and `[reasoning_budgets]` tables."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from shannon_gateway.config.base import ConfigSection, PositiveInt
from shannon_gateway.conversation import DEFAULT_MAX_TOKENS, Effort

MIN_ANSWER_TOKENS = 256  # the minimum `max_tokens` if `max_tokens_cuts` is "answer"
UsdPerMillion = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=6)]
AppliedParameter = Literal[
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
    "seed",
    "stop",
    "effort",
    "tool_choice",
    "parallel_tool_calls",
    "web_search",
]
AcceptedFeature = Literal["image", "file", "response_format"]
_TIER_DEFAULTS = {
    "needs_user_text": True,
    "text_beside_calls": False,
    "shows_usage_details": False,
    "fixes_temperature": False,
    "hides_streamed_length": False,
}


class Price(ConfigSection):
    input: UsdPerMillion
    cached_input: UsdPerMillion
    output: UsdPerMillion

    @model_validator(mode="before")
    @classmethod
    def _expand_single_price(cls, value: object) -> object:
        return value if isinstance(value, dict) else dict.fromkeys(cls.model_fields, value)

    @model_validator(mode="after")
    def _validate_cached_price(self) -> Self:
        """Require `cached_input` <= `input`, since a reservation prices the prompt at `input`."""
        if self.cached_input > self.input:
            raise ValueError(
                f"expected cached_input to be at most input ({self.input}); got {self.cached_input}"
            )
        return self


class Profile(ConfigSection):
    """The request handling rules shared by a group of models."""

    tier: bool  # True: an operator's product on any weights. False: a hosted model
    # `needs_user_text` defaults to `tier`, and the next four to `not tier`.
    needs_user_text: bool = False
    text_beside_calls: bool = True
    shows_usage_details: bool = True
    fixes_temperature: bool = True  # default to 1 instead of the weights' own temperature
    hides_streamed_length: bool = True  # only under `finish_reasons = "reference"`
    max_tokens_cuts: Literal["reply", "answer", "nothing"]
    applies: frozenset[AppliedParameter] = frozenset()
    accepts: frozenset[AcceptedFeature] = frozenset()
    random_seeds: bool = False  # if False, a missing seed is derived from the request
    default_max_tokens: PositiveInt = DEFAULT_MAX_TOKENS
    effort: Effort = "high"
    billed_by_calls: bool = False
    failure_status: Literal[500, 502] = 502

    @model_validator(mode="before")
    @classmethod
    def _apply_tier_defaults(cls, value: object) -> object:
        return _TIER_DEFAULTS | value if isinstance(value, dict) and value.get("tier") else value


class Canary(ConfigSection):
    """A second backend that serves `percent` of a model's conversations."""

    backend: str
    percent: Annotated[float, Field(ge=0, le=100)]


class Model(ConfigSection):
    profile: str
    backend: str
    price: Price
    fallbacks: tuple[str, ...] = ()
    canary: Canary | None = None
    aliases: tuple[str, ...] = ()
    adapter: str | None = None  # a LoRA adapter that the backend has loaded under this name
    display_name: str | None = None
    description: str | None = None
    system_prompt: str = ""
    max_output_tokens: PositiveInt = 65_536
    accepts: frozenset[AcceptedFeature] = frozenset()  # in addition to the profile's
    enabled: bool = True

    @property
    def primary_backends(self) -> dict[str, str]:
        """The backends that a request may try first, by configuration key."""
        return {"backend": self.backend} | (
            {"canary.backend": self.canary.backend} if self.canary else {}
        )

    @property
    def backend_references(self) -> list[tuple[str, str]]:
        """The configuration key and the name of every backend that may serve the model."""
        return [*self.primary_backends.items(), *(("fallbacks", name) for name in self.fallbacks)]


class ReasoningBudgets(ConfigSection):
    low: PositiveInt = 1024
    medium: PositiveInt = 4096
    high: PositiveInt = 16_384

    def get_budgets_by_effort(self) -> dict[Effort, int]:
        return {"off": 0, "low": self.low, "medium": self.medium, "high": self.high}
