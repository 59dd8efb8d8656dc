"""Account administration: plans, credit, API keys, owners and sessions."""

from shannon_gateway.accounts.bulk_audit import audit_accounts
from shannon_gateway.accounts.mutations import MAX_NAMED_KEYS, AccountError
from shannon_gateway.accounts.owner_index import list_account_ids
from shannon_gateway.accounts.restore import AccountMerge, Difference, LedgerTable, find_deletion
from shannon_gateway.accounts.service import AccountService, Credentials

__all__ = [
    "MAX_NAMED_KEYS",
    "AccountError",
    "AccountMerge",
    "AccountService",
    "Credentials",
    "Difference",
    "LedgerTable",
    "audit_accounts",
    "find_deletion",
    "list_account_ids",
]
