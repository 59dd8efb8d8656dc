"""Creates an account, and changes its plan, its keys and its suspension."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shannon_gateway.accounts import api_keys
from shannon_gateway.config import GatewayConfig, Plan
from shannon_gateway.ledger.admin import Account, LedgerAdmin, NamedKey, encode_model_list, hash_key
from shannon_gateway.utc_days import get_utc_day

MAX_NAMED_KEYS = 50


class AccountError(Exception):
    """An account operation is invalid. The message is for the operator."""


@dataclass(frozen=True)
class KeySummary:
    """A named key, without its secret."""

    name: str
    created: int
    monthly_tokens: int | None
    spent_this_month: int
    models: list[str] | None  # None means all models of the plan
    expires: int | None


class AccountMutator:
    """Changes accounts safely under load. A change applies to the next request on any instance."""

    def __init__(
        self,
        ledger: LedgerAdmin,
        config: GatewayConfig,
        key_secret: bytes,
        clock: Callable[[], float],
    ) -> None:
        self._ledger = ledger
        self._config = config
        self._key_secret = key_secret
        self._clock = clock

    def get_plan(self, name: str) -> Plan:
        if name not in (plans := self._config.plans):
            raise AccountError(f"plan: expected one of {', '.join(plans)}; got {name!r}")
        return plans[name]

    def create_account(self, account_id: str, plan: str) -> Account:
        """Store a new account on `plan` unless `account_id` exists. Return it as constructed."""
        account = Account(id=account_id, plan=plan, day=get_utc_day(self._clock()))
        account = self._with_main_key(
            account.with_plan(plan, self.get_plan(plan)), api_keys.generate_nonce()
        )
        self._ledger.create_account(account)
        return account

    def read_account(self, account_id: str) -> Account:
        if not api_keys.ACCOUNT_ID.fullmatch(account_id):
            # Omit the value: it may be an API key passed by mistake.
            raise AccountError("expected an account id (acct_ and 16 hex digits)")
        if account := self._ledger.get_account(account_id):
            return account
        raise AccountError(f"there is no account {account_id}")

    def read_reconciled_account(self, account_id: str) -> Account:
        """Return the account with today's allowance and every finished request committed."""
        return self._ledger.reconcile_account(self.read_account(account_id))

    def set_plan(self, account_id: str, name: str, until: int | None = None) -> None:
        """Set the plan `name`. The default resumes at the first midnight at or after `until`."""
        plan = self.get_plan(name)
        self._update_account(account_id, lambda account: account.with_plan(name, plan, until))

    def set_suspended(self, account_id: str, suspended: bool) -> None:
        self._update_account(account_id, lambda account: replace(account, suspended=suspended))

    def derive_main_key(self, account: Account) -> str:
        if not account.key_hash:
            raise AccountError(f"{account.id} has no key")
        key = api_keys.derive_key(
            self._key_secret, account.id, account.key_nonce, account.key_brand
        )
        return _verify_key_hash(key, account.key_hash)

    def replace_main_key(self, account_id: str) -> str:
        """Replace the main key, and return the new one.

        Each attempt uses a new nonce, so a retry cannot restore a concurrently replaced key.
        """
        account = self._update_account(
            account_id, lambda current: self._with_main_key(current, api_keys.generate_nonce())
        )
        return self.derive_main_key(account)

    def create_key(
        self,
        account_id: str,
        name: str,
        monthly_tokens: int | None = None,
        models: Sequence[str] | None = None,
        expires: int | None = None,
    ) -> str:
        draft = NamedKey(
            name=name,
            created=round(self._clock(), 3),
            brand=self._config.brand.slug,
            nonce="",
            hash="",
            monthly_tokens=monthly_tokens,
            models=encode_model_list(models),
            expires=expires,
        )
        self._ledger.reclaim_key_slots(self.read_account(account_id))
        attempted_nonces: set[str] = set()
        account = self._update_account(
            account_id, lambda current: self._with_named_key(current, draft, attempted_nonces)
        )
        return self.derive_named_key(account, name)

    def derive_named_key(self, account: Account, name: str) -> str:
        slot = _find_key_slot(account, name)
        key = account.named_keys[slot]
        api_key = api_keys.derive_key(self._key_secret, account.id, key.nonce, key.brand, slot)
        return _verify_key_hash(api_key, key.hash)

    def list_named_keys(self, account_id: str) -> list[KeySummary]:
        """Return the unrevoked named keys, including expired ones, oldest first."""
        unrevoked_keys = _get_unrevoked_keys(self.read_reconciled_account(account_id)).values()
        return [
            self._summarize_key(key) for key in sorted(unrevoked_keys, key=lambda key: key.created)
        ]

    def revoke_key(self, account_id: str, name: str) -> None:
        """Revoke the named key `name`. Its running requests are not interrupted."""
        account = self.read_account(account_id)
        nonce = account.named_keys[_find_key_slot(account, name)].nonce
        self._update_account(
            account_id, lambda current: _with_keys_revoked(current, lambda key: key.nonce == nonce)
        )

    def revoke_all_keys(self, account_id: str, *, include_main: bool) -> None:
        """Revoke every named key, and with `include_main` the main key, without a replacement."""

        def revoke_keys(account: Account) -> Account:
            account = _with_keys_revoked(account, lambda _: True)
            return replace(account, key_nonce="", key_hash="") if include_main else account

        self._update_account(account_id, revoke_keys)

    def _update_account(self, account_id: str, change: Callable[[Account], Account]) -> Account:
        return self._ledger.update_account(self.read_account(account_id), change)

    def _with_main_key(self, account: Account, nonce: str) -> Account:
        brand = self._config.brand.slug
        key = api_keys.derive_key(self._key_secret, account.id, nonce, brand)
        return replace(account, key_nonce=nonce, key_hash=hash_key(key), key_brand=brand)

    def _with_named_key(
        self, account: Account, draft: NamedKey, attempted_nonces: set[str]
    ) -> Account:
        """Return `account` with `draft` added under a new nonce.

        Return it unchanged if it has a key with one of `attempted_nonces`: that write was applied
        although it reported a conflict.
        """
        unrevoked_keys = _get_unrevoked_keys(account).values()
        if any(key.nonce in attempted_nonces for key in unrevoked_keys):
            return account
        if any(key.name == draft.name for key in unrevoked_keys):
            raise AccountError(f"there is already a key named {draft.name!r}")
        if len(unrevoked_keys) >= MAX_NAMED_KEYS:
            raise AccountError(f"an account may have {MAX_NAMED_KEYS} named keys; revoke one first")
        if (slot := account.find_free_key_slot()) is None:
            raise AccountError(
                "no free key slot: revoked keys still have running requests; retry later"
            )
        attempted_nonces.add(nonce := api_keys.generate_nonce())
        api_key = api_keys.derive_key(self._key_secret, account.id, nonce, draft.brand, slot)
        key = replace(draft, nonce=nonce, hash=hash_key(api_key))
        return replace(account, named_keys=account.named_keys | {slot: key})

    def _summarize_key(self, key: NamedKey) -> KeySummary:
        return KeySummary(
            name=key.name,
            created=int(key.created),
            monthly_tokens=key.monthly_tokens,
            spent_this_month=key.spent,
            models=key.filter_models(self._config.models),
            expires=key.expires,
        )


def _get_unrevoked_keys(account: Account) -> dict[int, NamedKey]:
    return {slot: key for slot, key in account.named_keys.items() if key.hash}


def _find_key_slot(account: Account, name: str) -> int:
    for slot, key in _get_unrevoked_keys(account).items():
        if key.name == name:
            return slot
    raise AccountError(f"there is no key named {name!r}")


def _with_keys_revoked(account: Account, should_revoke: Callable[[NamedKey], bool]) -> Account:
    revoked_keys = {
        slot: replace(key, hash="")
        for slot, key in account.named_keys.items()
        if should_revoke(key)
    }
    return replace(account, named_keys=account.named_keys | revoked_keys)


def _verify_key_hash(key: str, stored_hash: str) -> str:
    if hash_key(key) != stored_hash:
        raise AccountError("the key was made with another key secret; replace it to see one")
    return key
