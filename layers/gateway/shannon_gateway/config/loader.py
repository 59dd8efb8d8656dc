"""Loads `gateway.toml` and validates the references between its tables."""

import tomllib
from collections.abc import Collection
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from shannon_gateway.config.backends import BackendConfig, Deployment
from shannon_gateway.config.base import ConfigSection
from shannon_gateway.config.brand import Brand
from shannon_gateway.config.integrations import Console, Search
from shannon_gateway.config.limits import Limits
from shannon_gateway.config.models import Model, Profile, ReasoningBudgets
from shannon_gateway.config.payments import Payments
from shannon_gateway.config.plans import Billing, Plan
from shannon_gateway.config.stored_responses import StoredResponses


class ConfigError(Exception):
    """An invalid `gateway.toml`. The message is shown to the operator."""


class GatewayConfig(ConfigSection):
    format: Literal[1]
    default_model: str
    finish_reasons: Literal["true", "reference"] = "true"
    billing: Billing
    plans: dict[str, Plan]
    backends: dict[str, BackendConfig]
    profiles: dict[str, Profile]
    models: dict[str, Model]
    limits: Limits = Field(default={}, validate_default=True)
    reasoning_budgets: ReasoningBudgets = Field(default={}, validate_default=True)
    deployment: Deployment = Field(default={}, validate_default=True)
    brand: Brand = Field(default={}, validate_default=True)
    console: Console = Field(default={}, validate_default=True)
    stored_responses: StoredResponses = Field(default={}, validate_default=True)
    search: Search = Field(default={}, validate_default=True)
    payments: Payments | None = None

    def get_published_models(self, endpoints: Collection[str]) -> dict[str, Model]:
        """Return the enabled models whose backend is available, by id.

        `endpoints` names the backends deployed on SageMaker. URL and Bedrock backends always count
        as available.
        """
        available = {name for name, b in self.backends.items() if b.url or b.bedrock}.union(
            endpoints
        )
        return {
            model_id: model
            for model_id, model in self.models.items()
            if model.enabled and model.backend in available
        }

    @cached_property
    def model_ids_by_name(self) -> dict[str, str]:
        """Map each lower-cased model id and alias to the canonical model id."""
        return {
            name.lower(): model_id
            for model_id, model in self.models.items()
            for name in (model_id, *model.aliases)
        }

    def get_accepted_features(self, model: Model) -> frozenset[str]:
        return model.accepts | self.profiles[model.profile].accepts

    def calculate_cost(self, model: Model, *, uncached: int, cached: int, output: int) -> int:
        """Return the cost of these token counts on `model` in balance tokens, rounded up once."""
        price = model.price
        usd = uncached * price.input + cached * price.cached_input + output * price.output
        return self._convert_to_balance_tokens(usd)

    @property
    def search_cost(self) -> int:
        """The price of one web search in balance tokens, rounded up."""
        return self._convert_to_balance_tokens(self.search.price_usd * 10**6)

    def _convert_to_balance_tokens(self, micro_usd: Decimal) -> int:
        quotient, remainder = divmod(micro_usd, self.billing.usd_per_million_balance_tokens)
        return int(quotient) + (remainder > Decimal(0))

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        enabled = [model_id for model_id, model in self.models.items() if model.enabled]
        _validate_reference("default_model", self.default_model, enabled)
        _validate_reference("billing.default_plan", self.billing.default_plan, self.plans)
        for name, plan in self.plans.items():
            for model_id in plan.models or ():
                _validate_reference(
                    f"{_format_key_path(('plans', name))}.models", model_id, self.models
                )
        owners: dict[str, str] = {}
        for model_id, model in self.models.items():
            key = _format_key_path(("models", model_id))
            _validate_reference(f"{key}.profile", model.profile, self.profiles)
            for field, name in model.backend_references:
                _validate_reference(f"{key}.{field}", name, self.backends)
            if model.canary and model.canary.backend == model.backend:
                raise ValueError(
                    f"{key}.canary.backend: expected a backend other than '{model.backend}'"
                )
            for name in (model_id, *model.aliases):
                if (owner := owners.setdefault(name.lower(), model_id)) != model_id:
                    raise ValueError(f"{key}: expected a unique name, but {owner} has '{name}'")
        return self


def load_config(path: Path) -> GatewayConfig:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return GatewayConfig.model_validate(tables, context={"directory": path.parent})
    except ValidationError as error:
        messages = dict.fromkeys(
            f"{path}: {_format_validation_error(detail)}" for detail in error.errors()
        )
        raise ConfigError("\n".join(messages)) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: expected UTF-8; save the file in that encoding") from None
    except (ValueError, RecursionError, OSError) as error:  # tomllib raises the first two
        raise ConfigError(f"{path}: {error}") from None


def _validate_reference(key: str, name: str, valid_names: Collection[str]) -> None:
    if name not in valid_names:
        raise ValueError(f"{key}: expected one of {', '.join(valid_names)}; got '{name}'")


def _format_key_path(location: tuple[str | int, ...]) -> str:
    keys = (key for key in location if isinstance(key, str))
    return ".".join(f'"{key}"' if "." in key else key for key in keys)


def _format_validation_error(detail: ErrorDetails) -> str:
    match detail["type"]:
        case "missing":
            expected = "expected a value, but the key is missing"
        case "extra_forbidden":
            expected = "unknown key"
        case "value_error":
            expected = str(detail["ctx"]["error"])
        case _:
            expected = detail["msg"].replace("Input should be", "expected")
            expected += f"; got {detail['input']!r}"
    return f"{key}: {expected}" if (key := _format_key_path(detail["loc"])) else expected
