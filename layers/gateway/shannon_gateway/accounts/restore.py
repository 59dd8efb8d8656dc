"""Compares an account's keys, plan, owner and sessions in an old table and in a restored one.

Both tables may have changed since the restore point, so this is a three-way merge. Its base is the
*baseline*: hashes of the old table's values at the last run, stored in the restored table. A value
is carried over only if it changed in the old table alone. In a conflict, no key stays valid and no
suspension is lifted. The old table is only read.
"""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Literal, NamedTuple

import orjson

from shannon_gateway.accounts.mutations import AccountError
from shannon_gateway.accounts.owner_index import AccountOwner, OwnerIndex
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.clients import Table
from shannon_gateway.config import GatewayConfig
from shannon_gateway.ledger.admin import Account, LedgerAdmin, NamedKey
from shannon_gateway.utc_days import get_utc_day

_Hashes = dict[str, str]  # by field name
_NAMED_KEY_PREFIX = "key:"


class Difference(NamedTuple):
    """Something that the restored table lacks. `apply` is idempotent, or None if it is manual."""

    kind: str
    reference: str
    detail: str
    apply: Callable[[], object] | None = None


@dataclass(frozen=True)
class LedgerTable:
    """One of the two tables, with the services that access it."""

    table: Table
    accounts: AccountService
    ledger: LedgerAdmin

    @property
    def owners(self) -> OwnerIndex:
        return OwnerIndex(self.table)


class AccountMerge:
    """The merge of one account. Construction reads both tables, and writes nothing.

    `is_live` means that the restored table serves requests. Without a baseline, every difference is
    then a conflict, since either table may have the later value.
    """

    def __init__(
        self,
        account_id: str,
        old: LedgerTable,
        restored: LedgerTable,
        config: GatewayConfig,
        *,
        old_name: str,
        is_live: bool,
        now: float,
    ) -> None:
        self._id, self._old, self._restored, self._config = account_id, old, restored, config
        self._today, self._is_live = get_utc_day(now), is_live
        self._old_account, self._old_owner, self._old_hashes = _read_state(old, account_id)
        self._account, self._owner, self._hashes = _read_state(restored, account_id)
        self._baseline_key = (f"restore#{_hash_value(old_name)}", account_id)
        item = restored.table.get_item(self._baseline_key)
        self._stored_baseline: _Hashes | None = orjson.loads(item["hashes"]["S"]) if item else None
        self._baseline = self._stored_baseline
        is_unchanged = not self._account or (
            not is_live
            and self._old_account is not None
            and self._account.commit_sequence <= self._old_account.commit_sequence
        )
        if self._baseline is None and is_unchanged:
            self._baseline = self._hashes

    @property
    def is_missing_from_old_table(self) -> bool:
        """Whether the old table has lost the item of an account that predates the switch."""
        existed = self._old_owner is not None or not self._is_live
        return existed and self._account is not None and self._old_account is None

    def save_initial_baseline(self) -> None:
        """Store the base before the first change, so that an interrupted run can resume."""
        if self._baseline is not None:
            self._save_baseline(self._baseline)

    def save_final_baseline(self) -> None:
        """Mark the old table's current values as merged."""
        if self._old_account:
            self._save_baseline(self._old_hashes)

    def find_differences(self) -> Iterator[Difference]:
        """Yield the differences in the order in which they must be applied."""
        old, account, accounts = self._old_account, self._account, self._restored.accounts
        if old is None or (account and self._owner and self._owner.is_deleted):
            return
        if self._compare_field("sessions") != "keep":
            end_sessions = partial(accounts.end_sessions, self._id)
            yield Difference("sessions", "", "end the console sessions", end_sessions)
        if account is None:
            yield Difference("account", "", "create the account", partial(self._create, old))
        elif not (self._old_owner and self._old_owner.is_deleted):
            yield from self._compare_owner()
            yield from self._compare_main_key(old, account)
            yield from self._compare_named_keys(old, account)
            yield from self._compare_plan(old)
            action = self._compare_field("suspended")
            if action == "carry" or (action == "conflict" and old.suspended):
                detail = "suspend the account" if old.suspended else "resume the account"
                apply = partial(accounts.set_suspended, self._id, old.suspended)
                yield Difference("suspension", "", detail, apply)

    def _compare_field(self, name: str) -> Literal["keep", "carry", "conflict"]:
        old_hash, restored_hash = self._old_hashes.get(name), self._hashes.get(name)
        if old_hash == restored_hash:
            return "keep"
        if self._baseline is None:
            return "conflict"
        if old_hash == self._baseline.get(name):
            return "keep"
        return "carry" if restored_hash == self._baseline.get(name) else "conflict"

    def _compare_owner(self) -> Iterator[Difference]:
        if not (owner := self._old_owner) or (action := self._compare_field("owner")) == "keep":
            return
        email = owner.email or "no address"
        if action == "carry" or self._owner is None:
            yield Difference("owner", "", f"set the owner to {email}", self._copy_owner)
        else:
            yield Difference("owner", "", f"conflict: the old table's owner has {email}")

    def _compare_main_key(self, old: Account, account: Account) -> Iterator[Difference]:
        def copy_key(current: Account) -> Account:
            if current.key_hash != account.key_hash:  # replaced since the comparison
                return current
            return replace(
                current, key_nonce=old.key_nonce, key_hash=old.key_hash, key_brand=old.key_brand
            )

        if (action := self._compare_field("main_key")) == "carry":
            yield Difference("main_key", "", "use its replacement", partial(self._update, copy_key))
        elif action == "conflict":
            rotate_key = partial(self._restored.accounts.rotate_key, self._id)
            yield Difference("main_key", "", "conflict: replace it with a new key", rotate_key)

    def _compare_named_keys(self, old: Account, account: Account) -> Iterator[Difference]:
        remaining_keys = {}
        for slot, key in account.named_keys.items():
            if key.hash and self._compare_field(_NAMED_KEY_PREFIX + key.nonce) != "keep":
                revoke_key = partial(self._update, partial(_with_key_revoked, key.nonce))
                yield Difference("revocation", key.name, "revoke the key", revoke_key)
            elif key.hash:
                remaining_keys[slot] = key.name
        # `accounts link` replaces the main key. The previous owner's keys must not follow.
        has_same_holder = self._hashes["main_key"] in (
            self._old_hashes["main_key"],
            (self._baseline or {}).get("main_key"),
        )
        for slot, key in old.named_keys.items():
            action = self._compare_field(_NAMED_KEY_PREFIX + key.nonce)
            if not key.hash or action == "keep":
                continue
            is_available = slot not in remaining_keys and key.name not in remaining_keys.values()
            if action == "carry" and is_available and has_same_holder:
                add_key = partial(self._add_named_key, slot, key)
                yield Difference("named_key", key.name, "add the key", add_key)
            else:
                yield Difference("named_key", key.name, "conflict: create the key again")

    def _compare_plan(self, old: Account) -> Iterator[Difference]:
        if (action := self._compare_field("plan")) == "keep":
            return
        if action == "carry" and old.plan in self._config.plans:
            apply = partial(self._restored.accounts.set_plan, self._id, old.plan, old.plan_until)
            yield Difference("plan", old.plan, "set the plan", apply)
        else:
            yield Difference("plan", old.plan, "conflict: the old table has this plan")

    def _create(self, old: Account) -> None:
        """Create the account with the keys and plan of `old`, today's allowance and no credit."""
        self._copy_owner()  # first, so that listings and the audit include the account
        self._restored.ledger.create_account(
            Account(
                id=old.id,
                key_nonce=old.key_nonce,
                key_hash=old.key_hash,
                key_brand=old.key_brand,
                named_keys={
                    slot: replace(key, spent=0) for slot, key in old.named_keys.items() if key.hash
                },
                suspended=old.suspended,
                plan=old.plan,
                plan_until=old.plan_until,
                plan_tokens=old.plan_tokens,
                plan_calls=old.plan_calls,
                day=self._today,
                grant=old.plan_tokens,
                net_grants=old.plan_tokens,
                calls_grant=old.plan_calls,
            )
        )

    def _copy_owner(self) -> None:
        owner = self._old_owner or AccountOwner(self._id, 0)
        self._restored.owners.copy_owner(owner, self._old.owners)

    def _add_named_key(self, slot: int, key: NamedKey) -> None:
        if not self._restored.ledger.insert_named_key(self._id, slot, replace(key, spent=0)):
            raise AccountError(
                f"the slot of the key {key.name!r} is in use; run again in three minutes"
            )

    def _update(self, change: Callable[[Account], Account]) -> None:
        assert self._account
        self._restored.ledger.update_account(
            self._restored.ledger.get_account(self._id) or self._account, change
        )

    def _save_baseline(self, hashes: _Hashes) -> None:
        if hashes != self._stored_baseline:
            item = {"hashes": {"S": orjson.dumps(hashes).decode()}}
            self._restored.table.put_item(self._baseline_key, item)
            self._stored_baseline = hashes


def find_deletion(account_id: str, old: LedgerTable, restored: LedgerTable) -> Iterator[Difference]:
    """Yield the account's deletion. It is permanent, so it needs no baseline or account item."""
    old_owner, owner = old.owners.get_owner(account_id), restored.owners.get_owner(account_id)
    is_pending = old_owner and old_owner.is_deleted and not (owner and owner.is_deleted)
    if is_pending and restored.ledger.get_account(account_id):
        delete_account = partial(restored.accounts.delete_account, account_id)
        yield Difference("deletion", "", "delete the account", delete_account)


def _read_state(
    source: LedgerTable, account_id: str
) -> tuple[Account | None, AccountOwner | None, _Hashes]:
    """Return the account as of today, its owner, and the hash of each merged field."""
    owner = source.owners.get_owner(account_id)
    values: dict[str, object] = {"sessions": source.accounts.get_session_nonce(account_id)}
    if account := source.ledger.get_account(account_id):
        account = source.ledger.project_to_today(account)
        values |= {
            "owner": owner and astuple(owner),
            "main_key": account.key_hash,
            "suspended": account.suspended,
            "plan": (account.plan, account.plan_until),
        }
        values |= {
            _NAMED_KEY_PREFIX + key.nonce: True for key in account.named_keys.values() if key.hash
        }
    return account, owner, {name: _hash_value(value) for name, value in values.items()}


def _hash_value(value: object) -> str:
    return sha256(orjson.dumps(value)).hexdigest()[:16]


def _with_key_revoked(nonce: str, account: Account) -> Account:
    named_keys = {
        slot: replace(key, hash="") if key.nonce == nonce else key
        for slot, key in account.named_keys.items()
    }
    return replace(account, named_keys=named_keys)
