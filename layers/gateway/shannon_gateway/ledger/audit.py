"""Checks an account against its records. Read-only, and exact under concurrent requests.

A record stores a `commit_sequence` from before its commit, and each commit increments the
account's. So a snapshot of the account includes exactly the records that have a lower sequence and
are in neither `reservations` nor `pending_entries`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from shannon_gateway.clients import MAX_SORT_KEY, Table
from shannon_gateway.ledger.account import Account
from shannon_gateway.ledger.records import DAY_PREFIX, TOP_UP_PREFIX
from shannon_gateway.ledger.repository import AccountRepository

_AMOUNTS_PROJECTION = {
    "ProjectionExpression": "sk, #format, epoch, model, cost, calls, amount",
    "ExpressionAttributeNames": {"#format": "format"},
}


@dataclass(slots=True)
class AuditResult:
    account_id: str
    rows: int = 0
    balance: int | None = None
    recomputed: int | None = None
    problems: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _RecordTotals:
    record_count: int = 0
    top_ups: int = 0
    calls: int = 0
    cost_by_model: Counter[str] = field(default_factory=Counter)


def audit_account(table: Table, account_id: str) -> AuditResult | None:
    """Check one account against its records. Return None if it is still being created."""
    repository = AccountRepository(table)
    try:
        if account := repository.get_account(account_id):
            totals = _sum_committed_records(repository, account)
            recomputed = account.net_grants + totals.top_ups - totals.cost_by_model.total()
            problems = list(_find_problems(repository, account, totals, recomputed))
            return AuditResult(
                account_id, totals.record_count, account.balance, recomputed, problems
            )
        has_records = any(
            repository.table.query_items(account_id, DAY_PREFIX, MAX_SORT_KEY, Limit=1)
        )
        if has_records and not repository.get_account(account_id):
            return AuditResult(
                account_id, problems=["it has records, but its account item is missing"]
            )
    except (KeyError, TypeError, ValueError) as error:
        return AuditResult(account_id, problems=[f"an item is damaged: {error!r}"])
    return None


def _sum_committed_records(repository: AccountRepository, account: Account) -> _RecordTotals:
    totals, uncommitted_ids = (
        _RecordTotals(),
        account.reservations.keys() | account.pending_entries.keys(),
    )
    for item in repository.table.query_items(
        account.id, TOP_UP_PREFIX, MAX_SORT_KEY, **_AMOUNTS_PROJECTION
    ):
        if int(item["epoch"]["N"]) >= account.commit_sequence or item["sk"]["S"] in uncommitted_ids:
            continue
        totals.record_count += 1
        if "amount" in item:
            totals.top_ups += int(item["amount"]["N"])
        else:
            totals.cost_by_model[item["model"]["S"]] += int(item["cost"]["N"])
            totals.calls += int(item["calls"]["N"])
    return totals


def _find_problems(
    repository: AccountRepository, account: Account, totals: _RecordTotals, recomputed: int
) -> Iterator[str]:
    days = repository.list_daily_totals(account)
    daily_costs: Counter[str] = Counter()
    for day in days:
        daily_costs.update(day.cost_by_model)
    comparisons = [
        ("the balance", account.balance, "records", recomputed),
        ("the count of coder calls", sum(day.calls for day in days), "records", totals.calls),
        *(
            (
                f"the daily spend on {model}",
                daily_costs[model],
                "records",
                totals.cost_by_model[model],
            )
            for model in sorted(daily_costs.keys() | totals.cost_by_model.keys())
        ),
    ]
    yield from account.find_unsafe_mismatches()
    for description, stored, source, expected in comparisons:
        if stored != expected:
            yield f"{description} is {stored:,}, but its {source} give {expected:,}"
