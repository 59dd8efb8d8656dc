"""Validates Stripe's API key and webhook secret, and creates the Stripe client."""

import os
import re
from dataclasses import dataclass

import stripe

_API_KEY = re.compile(r"[sr]k_(test|live)_\w+", re.ASCII)
_WEBHOOK_SECRET = re.compile(r"whsec_[!-~]+")
_REQUEST_TIMEOUT_SECONDS = 10


class SetupError(Exception):
    """Payments are misconfigured. The message is for the operator, and contains no secret."""

    is_loggable = True


@dataclass(frozen=True, repr=False)
class StripeConnection:
    """One Stripe account, in test mode or in live mode."""

    client: stripe.StripeClient
    live: bool


def connect_stripe(api_key: str, url: str | None = None) -> StripeConnection:
    """Create a client for `api_key`. `url` or SHANNON_STRIPE_URL selects an emulator."""
    url = url or os.environ.get("SHANNON_STRIPE_URL")
    if not (key := _API_KEY.fullmatch(api_key.strip())):
        raise SetupError("Stripe's API key is empty, or does not start with sk_ or rk_ and a mode.")
    stripe.enable_telemetry = False
    client = stripe.StripeClient(
        key[0],
        base_addresses={"api": url} if url else None,
        max_network_retries=1,
        http_client=stripe.RequestsClient(timeout=_REQUEST_TIMEOUT_SECONDS),
    )
    return StripeConnection(client, live=key[1] == "live")


def validate_webhook_secret(secret: str) -> str:
    if not _WEBHOOK_SECRET.fullmatch(secret.strip()):
        raise SetupError("Stripe's webhook secret is empty, or does not start with whsec_.")
    return secret.strip()


def describe_error(error: Exception) -> str:
    """Describe `error` for a log, omitting its message, which may quote a customer or a key."""
    if isinstance(error, stripe.StripeError):
        details = (error.http_status, error.code, error.request_id)
        return " ".join(str(detail) for detail in (type(error).__name__, *details) if detail)
    return type(error).__name__
