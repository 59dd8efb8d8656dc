"""Generates account ids and API keys. The ledger parses and authenticates the keys.

A key's secret part is an HMAC of a stored nonce. With the key secret a key can be derived again;
the table alone reveals no key.
"""

import hmac
import re
import secrets

ACCOUNT_ID = re.compile("acct_[0-9a-f]{16}")


def generate_account_id() -> str:
    return f"acct_{secrets.token_hex(8)}"


def generate_nonce() -> str:
    return secrets.token_urlsafe(9)


def derive_key(
    secret: bytes, account_id: str, nonce: str, brand: str = "shannon", slot: int = 0
) -> str:
    """Return the API key for `nonce`. A `slot` of 0 means the main key."""
    secret_part = hmac.digest(secret, f"{account_id} {nonce}".encode(), "sha256")[:24].hex()
    slot_prefix = f"{slot}-" if slot else ""
    return f"sk-{brand}-{account_id.removeprefix('acct_')}-{slot_prefix}{secret_part}"
