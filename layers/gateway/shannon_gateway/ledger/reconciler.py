"""Account maintenance, performed by any process that reads the account. No background job runs.

Any process may commit a reservation that has a usage record or an expired lease, commit a pending
entry, roll the day over or upgrade the item's format. Each step is safe under concurrency, and if
interrupted.

A lease also expires when the table is unavailable, although its request is still running or its
charge is in SQS. So the first process that finds an expired lease only starts a grace period, with
a write that proves the table available. The reservation is recovered if it outlasts that period.
"""

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from shannon_gateway import errors
from shannon_gateway.clients import FORMAT, UpdateBuilder
from shannon_gateway.config import GatewayConfig
from shannon_gateway.events import Usage
from shannon_gateway.ledger import account_updates
from shannon_gateway.ledger.account import Account, PendingEntry
from shannon_gateway.ledger.plan_limits import PlanLimitsIndex
from shannon_gateway.ledger.records import LedgerRecord, TopUpRecord, UsageRecord
from shannon_gateway.ledger.repository import AccountRepository
from shannon_gateway.ledger.reservation_codec import StoredReservation, compute_model_code
from shannon_gateway.utc_days import DAY_SECONDS, get_utc_day

# Covers one SQS redelivery (30 s) and clock skew (10 s). Below the default `wait_seconds`, so that
# a request that waits for a dead process's funds gets them.
GRACE_PERIOD_SECONDS = 45


class Reconciler:
    """Brings accounts up to date. The only code that commits another process's reservation."""

    def __init__(
        self, repository: AccountRepository, config: GatewayConfig, clock: Callable[[], float]
    ) -> None:
        self.plan_limits = PlanLimitsIndex(config)
        self._repository = repository
        self._config = config
        self._clock = clock

    def read_account(self, account_id: str) -> Account:
        """Return a consistent read of `account_id`. Raise the 401 if it does not exist."""
        if (account := self._repository.get_account(account_id)) is None:
            raise errors.make_invalid_key_error()
        return account

    def reconcile_account(self, account: Account) -> tuple[Account, int]:
        """Run all due maintenance. Return the account and the count of recovered reservations.

        If no maintenance was due, return the same `account` object.
        """
        recovered_count, read_started_at = 0, -math.inf
        while True:
            now = self._clock()
            if account.format < FORMAT:
                self.rewrite_account(account, account)
            elif account.pending_entries:
                self._commit_pending_entries(account)
            elif _find_recoverable_reservations(account, now):
                # A lease that expired after the read started may have been renewed since.
                recovered_count += self.recover_reservations(
                    account, _find_recoverable_reservations(account, read_started_at)
                )
            elif _should_start_grace_period(account, now):
                self._repository.update_account(account.id, account_updates.start_grace_period(now))
            elif expired_waiter_ids := find_expired_leases(account.waiters, now):
                self.remove_waiters(account.id, expired_waiter_ids)
            elif (projected := self.project_to_today(account)) is not account or any(
                account.find_counter_mismatches()
            ):
                if rewritten := self.rewrite_account(account, projected):
                    account = rewritten
                    continue
            else:
                return account, recovered_count
            read_started_at = self._clock()
            account = self.read_account(account.id)

    def commit_finished_reservations(
        self, account: Account, only_ids: Collection[str] | None = None
    ) -> Account:
        """Reconcile `account`, commit its reservations that have a usage record, and return it.

        `only_ids` restricts the reservations to check. A record is written before the response's
        last event and committed just after, so the stored balance can lag a finished response.
        """
        account = self.reconcile_account(account)[0]
        record_ids = [
            record_id
            for record_id in account.reservations
            if only_ids is None or record_id in only_ids
        ]
        records = {
            record.id: record
            for record in self._repository.get_usage_records(account.id, record_ids)
        }
        while finished_ids := records.keys() & account.reservations:
            self._commit_until_conflict(account, finished_ids, lambda record_id: records[record_id])
            account = self.reconcile_account(self.read_account(account.id))[0]
        return account

    def project_to_today(self, account: Account) -> Account:
        """Return `account` rolled over to today, without writing.

        After `plan_until` it gets the default plan. A removed plan keeps its last allowances.
        """
        today, plans = get_utc_day(self._clock()), self._config.plans
        if account.plan_until and account.day < today and account.plan_until <= today * DAY_SECONDS:
            last_day = math.ceil(account.plan_until / DAY_SECONDS) - 1
            account = account.roll_over_to_day(last_day, plans.get(account.plan))
            account = replace(account, plan=self._config.billing.default_plan, plan_until=None)
        return account.roll_over_to_day(today, plans.get(account.plan))

    def recover_reservations(self, account: Account, record_ids: Collection[str]) -> int:
        """Commit the reservations `record_ids`, and return the count, excluding token counts.

        One that has no usage record gets a free `expired` record. Some may remain after a conflict.
        """
        if token_count_ids := [
            record_id for record_id in record_ids if account.reservations[record_id].kind == "count"
        ]:
            self._repository.update_account(
                account.id,
                account_updates.release_token_counts(
                    token_count_ids[: account_updates.MAX_ENTRIES]
                ),
            )
        return self._commit_until_conflict(
            account,
            {*record_ids} - {*token_count_ids},
            lambda record_id: self._repository.write_usage_record(
                account.id, self._make_expired_record(account, record_id)
            ),
        )

    def remove_waiters(self, account_id: str, record_ids: Sequence[str]) -> None:
        """Remove `record_ids` from the wait queue, with as few writes as the size limit allows."""
        for start in range(0, len(record_ids), account_updates.MAX_ENTRIES):
            batch = record_ids[start : start + account_updates.MAX_ENTRIES]
            self._repository.update_account(account_id, account_updates.remove_waiters(batch))

    def record_and_commit(self, account: Account, record: UsageRecord) -> bool:
        """Write `record` if absent, and commit its reservation. Return False on conflict."""
        return self._commit_foreign_reservation(
            account, self._repository.write_usage_record(account.id, record)
        )

    def apply_entry_once(
        self, account_id: str, make_entry: Callable[[Account], PendingEntry]
    ) -> tuple[LedgerRecord, bool]:
        """Apply the record from `make_entry` to the balance, unless its id was already applied.

        Return the stored record, and whether this call added it. An `expired` record is replaced.
        """
        is_new = False
        while True:
            # Read the account before the record. In the opposite order, a concurrent entry could be
            # committed between the two reads, and this call would apply it again.
            account = self.reconcile_account(self.read_account(account_id))[0]
            entry = make_entry(account)
            record = self._repository.get_record(account_id, entry.record.id)
            if isinstance(record, TopUpRecord) or (record and record.status != "expired"):
                break
            is_new = self._repository.update_account(
                account_id, account_updates.add_pending_entry(account, entry)
            )
        # Another process may have written the record and not yet committed it.
        if record.commit_sequence >= account.commit_sequence:
            self.reconcile_account(self.read_account(account_id))
        return record, is_new

    def update_keys_and_plan(self, account: Account, updated: Account) -> Account | None:
        """Store the keys and plan of `updated`. Return the new account, or None on conflict."""
        return self._try_update(
            account,
            account_updates.update_keys_and_plan(account, self._with_plan_limits(account, updated)),
        )

    def rewrite_account(self, account: Account, updated: Account) -> Account | None:
        """Overwrite `account` with `updated`. Return None if a reserve or commit intervened."""
        is_rollover = updated.day != account.day
        if is_rollover and account.cost_by_model:
            self._repository.save_daily_totals(account)
        update = account_updates.rewrite_account(
            self._with_plan_limits(account, updated), is_rollover=is_rollover
        )
        return self._try_update(account, update)

    def _commit_until_conflict(
        self,
        account: Account,
        record_ids: Collection[str],
        get_record: Callable[[str], UsageRecord],
    ) -> int:
        """Commit the reservations `record_ids` in random order, and return how many succeeded.

        Stop at one that another process has committed: it may have committed many more by now.
        """
        for commit_count, record_id in enumerate(self._shuffle_ids(record_ids)):
            if not self._commit_foreign_reservation(account, get_record(record_id)):
                return commit_count
        return len(record_ids)

    def _shuffle_ids(self, record_ids: Collection[str]) -> list[str]:
        """Return `record_ids` shuffled, so that concurrent processes divide the work.

        The clock is the seed, which keeps simulations reproducible.
        """
        return random.Random(self._clock()).sample(sorted(record_ids), len(record_ids))

    def _with_plan_limits(self, account: Account, updated: Account) -> Account:
        """Return `updated` with its plan's limits, if the plan changed or it has no limits.

        An empty `limits_hash` disables the fast path, since the stored rate ceiling is outdated.
        """
        if account.limits and updated.plan == account.plan:
            return updated
        return replace(
            updated, limits=self.plan_limits.get_limits(updated.plan)._replace(limits_hash="")
        )

    def _try_update(self, account: Account, update: UpdateBuilder) -> Account | None:
        result = self._repository.update_and_get_account(account.id, update)
        return result.item if result.succeeded else None

    def _commit_foreign_reservation(self, account: Account, record: UsageRecord) -> bool:
        """Commit another process's reservation. Return False if the condition failed.

        Set the fencing timestamp first, and increment `version`: only the owner knows whether a
        delayed duplicate of its reserve write could still recreate `record.id`.
        """
        self._repository.update_account(
            account.id, account_updates.set_fencing_timestamp(record.id)
        )
        update = account_updates.commit_reservation(
            account, account.reservations[record.id], record, self._clock(), increment_version=True
        )
        return self._repository.update_account(account.id, update)

    def _commit_pending_entries(self, account: Account) -> None:
        for entry in account.pending_entries.values():
            record = replace(entry.record, commit_sequence=account.commit_sequence)
            if isinstance(record, TopUpRecord) and not record.created:  # format 1 stored no time
                record.created = int(self._clock())
            self._repository.write_pending_record(account.id, record)
            self._repository.update_account(account.id, account_updates.commit_pending_entry(entry))

    def _make_expired_record(self, account: Account, record_id: str) -> UsageRecord:
        reservation = account.reservations[record_id]
        models = [
            name
            for name in self._config.models
            if compute_model_code(name) == reservation.model_code
        ]
        return UsageRecord(
            id=record_id,
            commit_sequence=account.commit_sequence,
            request_id=None,
            model=models[0] if len(models) == 1 else "unknown",
            endpoint=reservation.endpoint,
            status="expired",
            usage=Usage(),
            cost=0,
            calls=0,
            key=account.named_keys[reservation.key_slot].name if reservation.key_slot else None,
        )


def is_recovery_due(account: Account, now: float) -> bool:
    """Return whether `reconcile_account` would act on an expired lease of `account`."""
    return _should_start_grace_period(account, now) or bool(
        _find_recoverable_reservations(account, now)
    )


def _should_start_grace_period(account: Account, now: float) -> bool:
    """Return whether a lease has expired, and no earlier grace period is still in use."""
    return bool(find_expired_leases(account.reservations, now)) and not find_expired_leases(
        account.reservations, account.expiry_seen_at
    )


def _find_recoverable_reservations(account: Account, now: float) -> list[str]:
    """Return the expired reservations whose grace period has ended, or that need none.

    A token count reserves no funds, and a format 1 lease outlasts its process.
    """
    has_grace_ended = now >= account.expiry_seen_at + GRACE_PERIOD_SECONDS
    return [
        record_id
        for record_id in find_expired_leases(account.reservations, now)
        if (reservation := account.reservations[record_id]).kind == "count"
        or reservation.is_format_1
        or (has_grace_ended and reservation.lease_expires_at <= account.expiry_seen_at)
    ]


def find_expired_leases(reservations: dict[str, StoredReservation], now: float) -> list[str]:
    return [
        record_id
        for record_id, reservation in reservations.items()
        if reservation.lease_expires_at <= now
    ]
