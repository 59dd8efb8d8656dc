"""Parses an API key and authenticates it against its account. No I/O and no clock.

A key contains a brand, the account id, a named key's slot and a secret part. The account stores
only the key's SHA-256, so authentication needs no key secret.
"""

import hashlib
import hmac
import re
from dataclasses import dataclass, field

from shannon_gateway import errors
from shannon_gateway.ledger.account import MAIN_SLOT, Account, NamedKey
from shannon_gateway.ledger.plan_limits import PlanLimits, PlanLimitsIndex, contains_model

_API_KEY_PATTERN = re.compile("sk-[a-z0-9]{1,20}-([0-9a-f]{16})-(?:([1-9][0-9]?)-)?[0-9a-f]{48}")
_NAMED_KEY_HASH_DIGITS = 32  # half of the SHA-256, to keep the account's item small


@dataclass(frozen=True, slots=True)
class ParsedApiKey:
    """A well-formed API key that has not yet been authenticated against its account."""

    account_id: str
    key_slot: int
    key_hash: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class AuthContext:
    """The account, named key and plan limits of an authenticated API key."""

    account: Account
    key: NamedKey | None  # None for the main key
    limits: PlanLimits

    @property
    def account_id(self) -> str:
        return self.account.id

    def is_model_allowed(self, model: str) -> bool:
        return contains_model(self.limits.models, model) and (
            not self.key or contains_model(self.key.models, model)
        )

    def check_model(self, model: str) -> None:
        if not contains_model(self.limits.models, model):
            raise errors.make_forbidden_error(
                f"The plan '{self.account.plan}' does not include {model}"
            )
        if self.key and not contains_model(self.key.models, model):
            raise errors.make_forbidden_error(f"The key '{self.key.name}' may not use {model}")


def parse_api_key(key: str) -> ParsedApiKey:
    """Parse and hash `key`. Raise the 401 if it is malformed."""
    if not (match := _API_KEY_PATTERN.fullmatch(key)):
        raise errors.make_invalid_key_error()
    digest = hashlib.sha256(key.encode()).hexdigest()
    if match[2]:
        return ParsedApiKey(f"acct_{match[1]}", int(match[2]), digest[:_NAMED_KEY_HASH_DIGITS])
    return ParsedApiKey(f"acct_{match[1]}", MAIN_SLOT, digest)


def hash_key(key: str) -> str:
    return parse_api_key(key).key_hash


def authenticate_key(
    account: Account | None, api_key: ParsedApiKey, plan_limits: PlanLimitsIndex, now: float
) -> AuthContext:
    """Return the context of `api_key`. Raise the 401 if it is invalid, expired or suspended."""
    if not account or account.suspended:
        raise errors.make_invalid_key_error()
    key, stored_hash = None, account.key_hash
    if api_key.key_slot:
        key = account.named_keys.get(api_key.key_slot)
        stored_hash = key.hash if key and not (key.expires and key.expires <= now) else ""
    if not hmac.compare_digest(stored_hash, api_key.key_hash):
        raise errors.make_invalid_key_error()
    return AuthContext(account, key, plan_limits.get_limits(account.plan, account.limits))
