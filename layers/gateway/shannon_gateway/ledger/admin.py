"""The ledger's public interface for account administration: the writes that no request makes.

It is separate from the package's `__init__` so that the api function's cold start omits it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from shannon_gateway.clients import Table
from shannon_gateway.config import GatewayConfig
from shannon_gateway.ledger.account import Account, NamedKey, PendingEntry
from shannon_gateway.ledger.audit import AuditResult, audit_account
from shannon_gateway.ledger.authentication import hash_key
from shannon_gateway.ledger.plan_limits import encode_model_list
from shannon_gateway.ledger.reconciler import Reconciler
from shannon_gateway.ledger.records import TOP_UP_PREFIX, Cause, TopUpRecord, infer_top_up_cause
from shannon_gateway.ledger.repository import AccountRepository

__all__ = [
    "Account",
    "AuditResult",
    "LedgerAdmin",
    "NamedKey",
    "audit_account",
    "encode_model_list",
    "hash_key",
]


class LedgerAdmin:
    """Reads and changes accounts through the write protocol. The caller validates the values."""

    def __init__(self, table: Table, config: GatewayConfig, clock: Callable[[], float]) -> None:
        self._repository = AccountRepository(table)
        self._reconciler = Reconciler(self._repository, config, clock)
        self._clock = clock

    def get_account(self, account_id: str) -> Account | None:
        return self._repository.get_account(account_id)

    def get_accounts(self, account_ids: Iterable[str]) -> Iterator[Account]:
        """Yield the accounts that exist, in no particular order."""
        return self._repository.get_accounts(account_ids)

    def create_account(self, account: Account) -> None:
        """Store `account` with its plan's limits, unless its id already exists."""
        self._repository.create_account(
            replace(account, limits=self._reconciler.plan_limits.get_limits(account.plan))
        )

    def reconcile_account(self, account: Account) -> Account:
        """Return `account` with today's allowance and every finished request committed."""
        return self._reconciler.commit_finished_reservations(account)

    def project_to_today(self, account: Account) -> Account:
        """Return `account` with today's plan and allowance, without writing."""
        return self._reconciler.project_to_today(account)

    def update_account(self, account: Account, change: Callable[[Account], Account]) -> Account:
        """Apply `change` to the keys, plan or suspension, and return the updated account.

        `change` is called again, on a new read, after each conflict.
        """
        while True:
            account = self._reconciler.reconcile_account(account)[0]
            if (modified := change(account)) == account:
                return account
            if updated := self._reconciler.update_keys_and_plan(account, modified):
                return updated
            account = self._reconciler.read_account(account.id)

    def reclaim_key_slots(self, account: Account) -> None:
        """Free the slots of revoked keys if no slot is free. The daily rollover also does so."""
        while (
            account := self._reconciler.commit_finished_reservations(account)
        ).find_free_key_slot() is None:
            if self._reconciler.rewrite_account(
                account, replace(account, named_keys=account.get_keys_in_use())
            ):
                return
            account = self._reconciler.read_account(account.id)

    def add_top_up(
        self,
        account_id: str,
        idempotency_key: str,
        amount: int,
        cause: Cause | None = None,
        reference: str = "",
    ) -> tuple[TopUpRecord, bool]:
        """Credit `amount` once per `idempotency_key`.

        Return that key's record, which may be an earlier one, and whether this call created it.
        """
        cause = cause or infer_top_up_cause(idempotency_key, amount)
        record_id, created = TOP_UP_PREFIX + idempotency_key, int(self._clock())
        entry = PendingEntry(TopUpRecord(record_id, 0, amount, created, cause, reference))
        record, is_new = self._reconciler.apply_entry_once(account_id, lambda _: entry)
        assert isinstance(record, TopUpRecord)
        return record, is_new

    def copy_top_up(self, account_id: str, record: TopUpRecord) -> TopUpRecord:
        """Apply another table's `record` unless its id exists, and return the stored record."""
        stored, _ = self._reconciler.apply_entry_once(account_id, lambda _: PendingEntry(record))
        assert isinstance(stored, TopUpRecord)
        return stored

    def insert_named_key(self, account_id: str, slot: int, key: NamedKey) -> bool:
        """Store another table's `key` in `slot`. Return False if a different key is using it."""
        while True:
            account = self.reconcile_account(self._reconciler.read_account(account_id))
            if slot in (keys := account.get_keys_in_use()):
                return keys[slot].nonce == key.nonce
            updated = replace(account, named_keys=keys | {slot: key})
            if self._reconciler.rewrite_account(account, updated):
                return True

    def get_top_up(self, account_id: str, idempotency_key: str) -> TopUpRecord | None:
        record = self._repository.get_record(account_id, TOP_UP_PREFIX + idempotency_key)
        return record if isinstance(record, TopUpRecord) else None

    def release_reservations(self, account: Account) -> None:
        """Remove all reservations and waiters of `account`. No process may still be serving one."""
        if account.reservations or account.waiters or account.pending_entries:
            latest = account = self._reconciler.reconcile_account(account)[0]
            while record_ids := latest.reservations.keys() & account.reservations:
                self._reconciler.recover_reservations(latest, record_ids)
                latest = self._reconciler.read_account(account.id)
            self._reconciler.remove_waiters(account.id, list(account.waiters))
