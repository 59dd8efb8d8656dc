"""Builds an account item in format 1, from which a simulation can start.

tests/ledger/test_upgrade.py compares it with an item that release 0.1.0 wrote.
"""

import hashlib
import secrets

from shannon_gateway.accounts.api_keys import derive_key
from shannon_gateway.clients.dynamodb_table import encode_number


def make_account_item(secret, plan_name, plan, day):
    """Return the format 1 item and the API key of a new account on `plan`."""
    account_id, nonce = f"acct_{secrets.token_hex(8)}", secrets.token_hex(16)
    key = derive_key(secret, account_id, nonce)
    tokens, calls = plan.daily_tokens, plan.daily_coder_calls
    numbers = dict.fromkeys(("epoch", "spent", "credit", "calls_spent", "held", "calls_held"), 0)
    numbers |= {"format": 1, "day": day, "requests": 0, "countings": 0}
    numbers |= dict.fromkeys(("plan_tokens", "grant", "net_grants"), tokens)
    numbers |= dict.fromkeys(("plan_calls", "calls_grant"), calls)
    strings = {"pk": account_id, "sk": "account", "plan": plan_name, "key_nonce": nonce}
    strings["key_hash"] = hashlib.sha256(key.encode()).hexdigest()
    maps = ("by_model", "holds", "requests_marks", "countings_marks")
    item = {name: encode_number(value) for name, value in numbers.items()}
    item |= {name: {"S": text} for name, text in strings.items()}
    return item | {name: {"M": {}} for name in maps} | {"suspended": {"BOOL": False}}, key
