"""The configuration in `gateway.toml`: backends, profiles, models, prices and plans.

Some submodules are also public: `environment` for the functions' environment variables, and
`aws_validation`, `gpu_fit`, `vllm_image` and `vllm_server`, which only deployment needs and the api
function never imports.
"""

from shannon_gateway.config.backends import BackendConfig, Deployment, Vpc
from shannon_gateway.config.brand import LOGO_TYPES, Brand
from shannon_gateway.config.integrations import Console, Search
from shannon_gateway.config.limits import Limits
from shannon_gateway.config.loader import ConfigError, GatewayConfig, load_config
from shannon_gateway.config.models import MIN_ANSWER_TOKENS, Model, Price, Profile
from shannon_gateway.config.payments import (
    PAYMENT_NOT_APPLIED,
    WRONG_WEBHOOK_SECRET,
    Payments,
    SecretNames,
)
from shannon_gateway.config.plans import Billing, Plan
from shannon_gateway.config.stored_responses import StoredResponses
from shannon_gateway.config.warm_hours import DAY_MINUTES, DAY_NAMES, WEEK_MINUTES

__all__ = [
    "DAY_MINUTES",
    "DAY_NAMES",
    "LOGO_TYPES",
    "MIN_ANSWER_TOKENS",
    "PAYMENT_NOT_APPLIED",
    "WEEK_MINUTES",
    "WRONG_WEBHOOK_SECRET",
    "BackendConfig",
    "Billing",
    "Brand",
    "ConfigError",
    "Console",
    "Deployment",
    "GatewayConfig",
    "Limits",
    "Model",
    "Payments",
    "Plan",
    "Price",
    "Profile",
    "Search",
    "SecretNames",
    "StoredResponses",
    "Vpc",
    "load_config",
]
