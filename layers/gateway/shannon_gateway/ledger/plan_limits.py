"""A plan's rate limit, concurrency limit and allowed models.

The fast-path reserve does not know the account's plan. So the account stores a copy of its limits,
with a `limits_hash` that identifies the configuration they came from.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from shannon_gateway.config import GatewayConfig, Plan

ANY_MODEL = "*"


class PlanLimits(NamedTuple):
    requests_per_minute: int
    max_parallel: int
    models: str  # from `encode_model_list`
    limits_hash: str = ""  # an empty hash disables the fast-path reserve


def hash_model_id(model: str) -> str:
    """Return an 8-digit hash of `model`, which keeps the account's stored model lists small."""
    return hashlib.sha256(model.encode()).hexdigest()[:8]


def encode_model_list(models: Iterable[str] | None) -> str:
    return ANY_MODEL if models is None else " ".join(map(hash_model_id, models))


def contains_model(models: str, model: str) -> bool:
    return models == ANY_MODEL or hash_model_id(model) in models


class PlanLimitsIndex:
    """The limits of each configured plan, and one hash over all of them."""

    def __init__(self, config: GatewayConfig) -> None:
        self._default_limits = config.limits
        self._by_plan = {name: self._resolve_limits(plan) for name, plan in config.plans.items()}
        values = {
            name: [limits.requests_per_minute, limits.max_parallel, limits.models]
            for name, limits in self._by_plan.items()
        }
        self.limits_hash = hashlib.sha256(orjson.dumps(values)).hexdigest()[:8]

    def get_limits(self, plan: str, stored_limits: PlanLimits | None = None) -> PlanLimits:
        """Return the limits of `plan`, or `stored_limits` if it is no longer configured."""
        limits = self._by_plan.get(plan) or stored_limits or self._resolve_limits(Plan())
        return limits._replace(limits_hash=self.limits_hash)

    def _resolve_limits(self, plan: Plan) -> PlanLimits:
        return PlanLimits(
            plan.requests_per_minute or self._default_limits.requests_per_minute,
            plan.max_parallel or self._default_limits.max_parallel,
            encode_model_list(plan.models),
        )
