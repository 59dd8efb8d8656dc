"""Runs the ledger's audit over many accounts in parallel."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from shannon_gateway.clients import Table
from shannon_gateway.ledger.admin import AuditResult, audit_account

_PARALLEL_ACCOUNTS = 8


def audit_accounts(
    table: Table,
    account_ids: Iterable[str],
    on_progress: Callable[[int], None] = lambda _count: None,
) -> list[AuditResult]:
    """Audit `account_ids`, calling `on_progress(1)` after each. Omit those still being created."""
    results = []
    with ThreadPoolExecutor(_PARALLEL_ACCOUNTS) as pool:
        for result in pool.map(partial(audit_account, table), account_ids):
            on_progress(1)
            results.append(result)
    return [finding for finding in results if finding]
