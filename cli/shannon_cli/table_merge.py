"""Runs the comparisons of `restore` over every account, and audits the result."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

import click

from shannon_cli.target import Target
from shannon_gateway.accounts import (
    AccountError,
    AccountMerge,
    AccountService,
    Difference,
    LedgerTable,
    audit_accounts,
    find_deletion,
)
from shannon_gateway.clients import Table
from shannon_gateway.errors import ApiError
from shannon_gateway.ledger import RecordQueries
from shannon_gateway.ledger.admin import LedgerAdmin
from shannon_gateway.payments import compare_customers, compare_payment_setup, compare_top_ups
from shannon_gateway.reports import find_rate_mismatch

_PARALLEL_ACCOUNTS = 8
_Status = Literal["pending", "applied", "skipped", "manual"]


@dataclass(frozen=True)
class Row:
    account_id: str | None
    kind: str
    reference: str
    detail: str
    status: _Status


class TableMerge:
    """One run of `restore`. A damaged item stops only the comparison that reads it."""

    def __init__(
        self, old: Target, restored: Target, *, is_live: bool, skip: Collection[str]
    ) -> None:
        self._old, self._restored = _open_table(old), _open_table(restored)
        self._old_name, self._restored_name = old.table_id, restored.table_id
        self._config, self._is_live, self._skip = restored.config, is_live, set(skip)
        self._problems: list[str] = []

    def run_merge(self, *, should_apply: bool) -> tuple[list[Row], list[str]]:
        """Return the differences and the problems. Write only if `should_apply`."""
        old_ids = self._list_account_ids(self._old, self._old_name)
        restored_ids = self._list_account_ids(self._restored, self._restored_name)
        if old_ids and restored_ids and set(old_ids).isdisjoint(restored_ids):
            raise click.ClickException(
                f"Expected two copies of one table, but {self._old_name} and "
                f"{self._restored_name} have no account in common."
            )
        account_ids = list(dict.fromkeys(restored_ids + old_ids))
        rows = self._process(None, compare_payment_setup(self._old, self._restored), should_apply)
        with ThreadPoolExecutor(_PARALLEL_ACCOUNTS) as pool:
            for account_rows in pool.map(partial(self._merge_account, should_apply), account_ids):
                rows += account_rows
        if should_apply:
            for finding in audit_accounts(self._restored.table, account_ids):
                self._problems += (f"{finding.account_id}: {text}" for text in finding.problems)
        return rows, sorted(self._problems)

    def _list_account_ids(self, source: LedgerTable, name: str) -> list[str]:
        try:
            rate = self._config.billing.usd_per_million_balance_tokens
            if mismatch := find_rate_mismatch(source.table, rate):
                raise click.ClickException(f"{name}: {mismatch}")
            with self._report_damage(f"{name}: the list of accounts"):
                return source.owners.list_ids()
        except ApiError as error:
            raise click.ClickException(
                f"The table {name} cannot be read: {error.__cause__ or error.message}\n"
                'If it is gone, see "Restoring" in docs/deploying.md.'
            ) from None
        return []

    def _merge_account(self, should_apply: bool, account_id: str) -> list[Row]:
        rows: list[Row] = []
        with self._report_damage(f"{account_id}: the deletion"):
            deletion = find_deletion(account_id, self._old, self._restored)
            rows += self._process(account_id, deletion, should_apply)
        with self._report_damage(f"{account_id}: the keys, plan and owner"):
            rows += self._merge_state(account_id, should_apply)
        comparisons: dict[str, Callable[[str, LedgerTable, LedgerTable], Iterator[Difference]]] = {
            "the Stripe customer": compare_customers,
            "the top-ups": compare_top_ups,
            "the usage": _compare_usage,
        }
        for subject, compare in comparisons.items():
            with self._report_damage(f"{account_id}: {subject}"):
                differences = compare(account_id, self._old, self._restored)
                can_apply = should_apply and bool(self._restored.ledger.get_account(account_id))
                subject_rows = self._process(account_id, differences, can_apply)
                rows += subject_rows
                if should_apply and any(row.status == "pending" for row in subject_rows):
                    raise AccountError("not carried over; the restored table lacks the account")
        return rows

    def _merge_state(self, account_id: str, should_apply: bool) -> list[Row]:
        merge = AccountMerge(
            account_id,
            self._old,
            self._restored,
            self._config,
            old_name=self._old_name,
            is_live=self._is_live,
            now=time.time(),
        )
        if merge.is_missing_from_old_table:
            self._problems.append(f"{account_id}: the old table lacks the account's item")
        differences = list(merge.find_differences())
        if should_apply and differences:
            merge.save_initial_baseline()
        rows = self._process(account_id, differences, should_apply)
        if should_apply:
            merge.save_final_baseline()
        return rows

    def _process(
        self, account_id: str | None, differences: Iterable[Difference], should_apply: bool
    ) -> list[Row]:
        rows = []
        for kind, reference, detail, apply in differences:
            status: _Status = "pending"
            if self._skip & {account_id, kind, reference}:
                status = "skipped"
            elif apply is None:
                status = "manual"
            elif should_apply:
                apply()
                status = "applied"
            rows.append(Row(account_id, kind, reference, detail, status))
        return rows

    @contextmanager
    def _report_damage(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError) as error:
            self._problems.append(f"{subject}: an item is damaged: {error!r}")
        except AccountError as error:
            self._problems.append(f"{subject}: {error}")


def _open_table(target: Target) -> LedgerTable:
    table = Table(target.aws, target.table)
    accounts = AccountService(target.aws, target.table, target.config, target.key_secret)
    return LedgerTable(table, accounts, LedgerAdmin(table, target.config, time.time))


def _compare_usage(
    account_id: str, old: LedgerTable, restored: LedgerTable
) -> Iterator[Difference]:
    """Yield the usage that `restored` lacks. Charging it today would ignore its day's allowance."""
    costs = RecordQueries(old.table).get_usage_costs(account_id)
    if missing_ids := costs.keys() - RecordQueries(restored.table).get_usage_costs(account_id):
        cost = sum(costs[record_id] for record_id in missing_ids)
        yield Difference("usage", "", f"not charged: requests {len(missing_ids):,}, cost {cost:,}")
