"""Account operations for the CLI and the console. The api function uses none of them.

Invalid input raises `AccountError`. A DynamoDB failure raises the 503 `ApiError`.
"""

import calendar
import re
import secrets
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date, datetime

from shannon_gateway.accounts import api_keys
from shannon_gateway.accounts.mutations import AccountError, AccountMutator
from shannon_gateway.accounts.owner_index import AccountOwner, OwnerIndex, hash_user_identity
from shannon_gateway.clients import AwsClients, Key, Table
from shannon_gateway.config import GatewayConfig
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import MAIN_KEY, Cause, TopUpRecord
from shannon_gateway.ledger.admin import Account, LedgerAdmin
from shannon_gateway.utc_days import DAY_SECONDS

MAX_AMOUNT = 10**15
MAX_TEXT_BYTES = 255
MAX_KEY_NAME_BYTES = 40
_MAX_TIMESTAMP = 253_402_300_799  # the end of the year 9999, the last that `datetime` supports
_OPENING_CREDIT_KEY = ""  # an idempotency key that no later top-up may use
_EMAIL = re.compile(r"[^\s@<>,]{1,64}@[^\s@<>,]{1,255}")


@dataclass(frozen=True)
class Credentials:
    account_id: str
    api_key: str = field(repr=False)


class AccountService:
    """Creates accounts, and changes their plans, credit, keys and owners."""

    def __init__(
        self,
        aws: AwsClients,
        table: str,
        config: GatewayConfig,
        key_secret: bytes,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._table = Table(aws, table)
        self._owner_index = OwnerIndex(self._table)
        self._ledger = LedgerAdmin(self._table, config, clock)
        self._config = config
        self._mutator = AccountMutator(self._ledger, config, key_secret, clock)
        self._clock = clock

    def create_account(self, plan: str, credit: int = 0, email: str | None = None) -> Credentials:
        self._mutator.get_plan(plan)
        if not 0 <= credit <= MAX_AMOUNT:
            raise AccountError(f"credit: expected 0 to {MAX_AMOUNT:,}; got {credit:,}")
        normalized_email = None if email is None else _validate_email(email)
        if normalized_email and (
            existing_owner := self._owner_index.find_by_email(normalized_email)
        ):
            raise AccountError(
                f"{normalized_email} already has the account {existing_owner.account_id}"
            )
        # Write the owner item first, so that listings and the audit include every account.
        self._owner_index.add_owner(
            owner := AccountOwner(api_keys.generate_account_id(), int(self._clock()))
        )
        account = self._mutator.create_account(owner.account_id, plan)
        if credit:
            self._add_top_up(account.id, _OPENING_CREDIT_KEY, credit, "opening", "")
        if normalized_email:
            self._owner_index.invite_owner(owner, normalized_email)
        return Credentials(account.id, self._mutator.derive_main_key(account))

    def list_account_ids(self) -> list[str]:
        return [account.id for _, account in self._list_accounts()]

    def list_summaries(
        self, on_progress: Callable[[int], None] = lambda _count: None
    ) -> list[JsonObject]:
        """Return all summaries, oldest first. Read-only, so expired reservations are included."""
        accounts = self._list_accounts(on_progress)
        return [
            _summarize_account(owner, self._ledger.project_to_today(account))
            for owner, account in accounts
        ]

    def get_summary(self, account_id: str) -> JsonObject:
        account = self._mutator.read_reconciled_account(account_id)
        return _summarize_account(self._get_owner(account), account)

    def resolve_account_id(self, id_or_email: str) -> str:
        """Return the id of the account that `id_or_email` identifies, or raise `AccountError`."""
        name = id_or_email.strip().lower()
        if "@" not in name:
            return self._mutator.read_account(name).id
        if owner := self._owner_index.find_by_email(_validate_email(name)):
            return owner.account_id
        raise AccountError(f"no account has the address {name}")

    def get_main_key(self, account_id: str) -> str:
        return self._mutator.derive_main_key(
            self._mutator.read_account(self._require_undeleted(account_id).account_id)
        )

    def rotate_key(self, account_id: str, session_nonce: str | None = None) -> Credentials:
        """Replace the main key. End console sessions first, so that none can read the new key.

        Sessions that have `session_nonce` stay valid.
        """
        self.end_sessions(self._require_undeleted(account_id).account_id, session_nonce)
        return Credentials(account_id, self._mutator.replace_main_key(account_id))

    def create_key(
        self,
        account_id: str,
        name: str,
        monthly_tokens: int | None = None,
        models: Sequence[str] | None = None,
        expires: date | None = None,
    ) -> str:
        """Create the named key `name`, and return the API key.

        `expires` is either the last UTC day on which it is valid, or an exact `datetime`.
        """
        self._require_undeleted(account_id)
        name = _validate_text("name", name, MAX_KEY_NAME_BYTES)
        if name.lower() == MAIN_KEY:
            raise AccountError(f"name: {MAIN_KEY!r} stands for the main key; choose another")
        if monthly_tokens is not None and not 0 < monthly_tokens <= MAX_AMOUNT:
            raise AccountError(
                f"monthly tokens: expected 1 to {MAX_AMOUNT:,}; got {monthly_tokens:,}"
            )
        model_ids = None if models is None else self._resolve_model_ids(models)
        expires_at = None if expires is None else min(_to_expiry_timestamp(expires), _MAX_TIMESTAMP)
        if expires_at is not None and expires_at <= self._clock():
            raise AccountError(f"expires: {expires} has already passed")
        return self._mutator.create_key(account_id, name, monthly_tokens, model_ids, expires_at)

    def list_named_keys(self, account_id: str) -> list[JsonObject]:
        """Return summaries of the named keys, oldest first, without their secrets."""
        return list(map(asdict, self._mutator.list_named_keys(account_id)))

    def revoke_key(self, account_id: str, name: str) -> None:
        self._mutator.revoke_key(account_id, _validate_text("name", name, MAX_KEY_NAME_BYTES))

    def set_plan(self, account_id: str, name: str, until: int | None = None) -> None:
        self._mutator.set_plan(account_id, name, until)

    def set_suspended(self, account_id: str, suspended: bool) -> None:
        if not suspended:
            self._require_undeleted(account_id)
        self._mutator.set_suspended(account_id, suspended)

    def add_credit(
        self,
        account_id: str,
        amount: int,
        idempotency_key: str,
        cause: Cause | None = None,
        reference: str | None = None,
    ) -> bool:
        """Add `amount`, which may be negative, to the credit once per `idempotency_key`.

        The customer sees `cause` and `reference`, which defaults to the key. With a `reference`, an
        `amount` of 0 records a payment that adds no credit.

        Return whether this call added it. At most one call per key returns True, and none does if
        the response to the write was lost.
        """
        if abs(amount) > MAX_AMOUNT or not (amount or reference):
            raise AccountError(
                f"amount: expected an absolute value of 1 to {MAX_AMOUNT:,}; got {amount:,}"
            )
        key = _validate_text("idempotency key", idempotency_key)
        reference = "" if reference is None else _validate_text("reference", reference)
        return self._add_top_up(account_id, key, amount, cause, reference)

    def get_top_up(self, account_id: str, idempotency_key: str) -> TopUpRecord | None:
        """Return the record that `add_credit` wrote for `idempotency_key`, or None."""
        self._mutator.read_reconciled_account(account_id)  # commits any pending entry
        return self._ledger.get_top_up(account_id, idempotency_key.strip())

    def release_reservations(self) -> None:
        """Remove the reservations of all accounts. No process may still be serving one."""
        for _, account in self._list_accounts():
            self._ledger.release_reservations(account)

    def link_owner(self, account_id: str, email: str) -> Credentials | None:
        """Assign the account to the next user who signs in with the verified `email`.

        If it had a different owner, revoke all its keys and return the new main key.
        """
        owner, normalized_email = self._require_undeleted(account_id), _validate_email(email)
        new_credentials = None
        if owner.is_unlinked or (
            (owner.email or owner.user_hash) and owner.email != normalized_email
        ):
            self._owner_index.unlink_owner(owner)  # first, so the old owner cannot read the new key
            self._mutator.revoke_all_keys(account_id, include_main=False)
            new_credentials = self.rotate_key(account_id)
        else:
            self.end_sessions(account_id)
        self._owner_index.invite_owner(owner, normalized_email)
        return new_credentials

    def delete_account(self, account_id: str) -> None:
        """Permanently remove the account's owner and keys. Keep its balance and records."""
        owner = self._get_owner(self._mutator.read_account(account_id))
        self.end_sessions(account_id)
        # Remove the email last, so that an interrupted command can be retried by email.
        self._mutator.set_suspended(account_id, True)
        self._mutator.revoke_all_keys(account_id, include_main=True)
        self._owner_index.unlink_owner(owner, mark_deleted=True)

    def get_emails(self, account_ids: Collection[str] | None = None) -> dict[str, str | None]:
        return self._owner_index.get_emails(account_ids)

    def get_session_nonce(self, account_id: str) -> str:
        """Return the nonce that a console session of `account_id` must have to be valid."""
        item = self._table.get_item(_get_session_item_key(account_id))
        return item["stamp"]["S"] if item else ""

    def end_sessions(self, account_id: str, session_nonce: str | None = None) -> None:
        """Invalidate all console sessions, except those that have the new `session_nonce`."""
        session_nonce = session_nonce or secrets.token_urlsafe(16)
        self._table.put_item(_get_session_item_key(account_id), {"stamp": {"S": session_nonce}})

    def find_user_account(
        self, issuer: str, subject: str, verified_email: str | None
    ) -> str | None:
        """Return the id of the account that the user owns or is invited to, or None."""
        owner = self._owner_index.find_by_user(
            hash_user_identity(issuer, subject), _normalize_email(verified_email)
        )
        return self._ensure_account(owner) if owner else None

    def ensure_user_account(self, issuer: str, subject: str, verified_email: str | None) -> str:
        """Return the id of the user's account, creating one on the default plan if necessary."""
        if account_id := self.find_user_account(issuer, subject, verified_email):
            return account_id
        user_hash, email = hash_user_identity(issuer, subject), _normalize_email(verified_email)
        return self._ensure_account(
            self._owner_index.register_user(user_hash, email, int(self._clock()))
        )

    def _resolve_model_ids(self, names: Sequence[str]) -> list[str]:
        ids = [self._config.model_ids_by_name.get(name.lower()) for name in names]
        if not ids or None in ids:
            actual = repr(names[ids.index(None)]) if ids else "none"
            known_ids = ", ".join(self._config.models)
            raise AccountError(f"models: expected some of {known_ids}; got {actual}")
        return list(dict.fromkeys(filter(None, ids)))

    def _ensure_account(self, owner: AccountOwner) -> str:
        if not self._ledger.get_account(owner.account_id):
            self._mutator.create_account(owner.account_id, self._config.billing.default_plan)
        return owner.account_id

    def _add_top_up(
        self, account_id: str, key: str, amount: int, cause: Cause | None, reference: str
    ) -> bool:
        account = self._mutator.read_account(account_id)
        record, is_new = self._ledger.add_top_up(account.id, key, amount, cause, reference)
        if record.amount != amount:
            raise AccountError(
                f"that idempotency key was used for {record.amount:,}, not {amount:,}"
            )
        return is_new

    def _list_accounts(
        self, on_progress: Callable[[int], None] = lambda _count: None
    ) -> list[tuple[AccountOwner, Account]]:
        owners = self._owner_index.list_owners()
        accounts = {}
        for account in self._ledger.get_accounts(owner.account_id for owner in owners):
            accounts[account.id] = account
            on_progress(1)
        return [
            (owner, accounts[owner.account_id]) for owner in owners if owner.account_id in accounts
        ]

    def _get_owner(self, account: Account) -> AccountOwner:
        return self._owner_index.get_owner(account.id) or AccountOwner(account.id, 0)

    def _require_undeleted(self, account_id: str) -> AccountOwner:
        if (owner := self._get_owner(self._mutator.read_account(account_id))).is_deleted:
            raise AccountError(f"the account {account_id} is deleted")
        return owner


def _summarize_account(owner: AccountOwner, account: Account) -> JsonObject:
    return {
        "account_id": account.id,
        "email": owner.email,
        "created": owner.created,
        "suspended": account.suspended,
        "plan_until": account.plan_until,
        "deleted": owner.is_deleted,
        **account.to_balance_summary(),
    }


def _get_session_item_key(account_id: str) -> Key:
    return f"sessions#{account_id}", "stamp"


def _validate_text(parameter: str, value: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    text = value.strip()
    if not (text.isprintable() and 0 < len(text.encode()) <= max_bytes):
        raise AccountError(f"{parameter}: expected 1 to {max_bytes} bytes of printable text")
    return text


def _to_expiry_timestamp(expires: date) -> int:
    if isinstance(expires, datetime):
        return int(expires.timestamp())
    return calendar.timegm(expires.timetuple()) + DAY_SECONDS


def _normalize_email(email: str | None) -> str | None:
    return email.strip().lower() if email else None


def _validate_email(email: str) -> str:
    normalized_email = _normalize_email(email) or ""
    if not (normalized_email.isprintable() and _EMAIL.fullmatch(normalized_email)):
        raise AccountError(f"email: expected an address such as ada@example.com; got {email!r}")
    return normalized_email
