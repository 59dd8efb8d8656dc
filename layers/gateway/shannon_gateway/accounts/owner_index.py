"""Lists accounts, and maps signed-in users and emails to them.

Each account has an owner item in the `directory` partition. Pointer items map a user hash or an
email to an account id. A pointer is valid only while the owner item matches it, so no two writes
need to be atomic.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

import orjson

from shannon_gateway.accounts import api_keys
from shannon_gateway.clients import MAX_BATCH_KEYS, MAX_SORT_KEY, Item, Table, encode_number

_PARTITION = "directory"
_POINTER_SK = "pointer"


@dataclass(slots=True)
class AccountOwner:
    """The email and the user that an account belongs to, if any."""

    account_id: str
    created: int
    email: str | None = None
    user_hash: str | None = None  # None with an email set means a pending invitation
    is_unlinked: bool = False  # the owner was removed, but may still have valid keys
    is_deleted: bool = False


def hash_user_identity(issuer: str, subject: str) -> str:
    return hashlib.sha256(orjson.dumps([issuer, subject])).hexdigest()


class OwnerIndex:
    """Lists account owners, and finds one by user hash or email."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def list_owners(self) -> list[AccountOwner]:
        """Return the owner items of all accounts, oldest first."""
        owners = map(_decode_owner, self._table.query_items(_PARTITION, "acct_", MAX_SORT_KEY))
        return sorted(owners, key=lambda owner: owner.created)

    def list_ids(self) -> list[str]:
        """Return the ids of all accounts without decoding the owners, which may be damaged."""
        items = self._table.query_items(_PARTITION, "acct_", MAX_SORT_KEY)
        return [item["sk"]["S"] for item in items]

    def get_emails(self, account_ids: Collection[str] | None = None) -> dict[str, str | None]:
        """Return emails by account id for at least `account_ids`, or for all accounts if None."""
        if account_ids is None or len(account_ids) > MAX_BATCH_KEYS:  # one query reads thousands
            items = self._table.query_items(_PARTITION, "acct_", MAX_SORT_KEY)
        else:
            items = self._table.get_items([(_PARTITION, account_id) for account_id in account_ids])
        return {owner.account_id: owner.email for owner in map(_decode_owner, items)}

    def get_owner(self, account_id: str) -> AccountOwner | None:
        item = self._table.get_item((_PARTITION, account_id))
        return _decode_owner(item) if item else None

    def add_owner(self, owner: AccountOwner) -> None:
        self._table.put_if_absent((_PARTITION, owner.account_id), _encode_owner(owner))

    def find_by_email(self, email: str) -> AccountOwner | None:
        account_id = self._resolve_pointer(f"email#{email}")
        owner = self.get_owner(account_id) if account_id else None
        return owner if owner and owner.email == email else None

    def invite_owner(self, owner: AccountOwner, email: str) -> None:
        """Replace `owner` with an invitation for the next user who signs in with `email`."""
        invitation = AccountOwner(owner.account_id, owner.created, email)
        self._table.put_item((_PARTITION, owner.account_id), _encode_owner(invitation))
        self._table.put_item(
            (f"email#{email}", _POINTER_SK), {"account_id": {"S": owner.account_id}}
        )

    def unlink_owner(self, owner: AccountOwner, *, mark_deleted: bool = False) -> None:
        """Remove the email and user of `owner`.

        Delete the pointers first, since only the owner item records their keys.
        """
        self._delete_pointers(owner)
        unlinked = AccountOwner(
            owner.account_id, owner.created, is_unlinked=True, is_deleted=mark_deleted
        )
        self._table.put_item((_PARTITION, owner.account_id), _encode_owner(unlinked))

    def copy_owner(self, owner: AccountOwner, source: "OwnerIndex") -> None:
        """Store `owner`, with those of its pointers that refer to it in `source`."""
        if previous := self.get_owner(owner.account_id):
            self._delete_pointers(previous)
        for pointer_key in _get_pointer_keys(owner):
            if source._resolve_pointer(pointer_key) == owner.account_id:
                self._table.put_item(
                    (pointer_key, _POINTER_SK), {"account_id": {"S": owner.account_id}}
                )
        self._table.put_item((_PARTITION, owner.account_id), _encode_owner(owner))

    def find_by_user(self, user_hash: str, email: str | None) -> AccountOwner | None:
        """Return the owner item of `user_hash`. Accept and prefer an invitation to `email`."""
        account_id = self._resolve_pointer(f"user#{user_hash}")
        invited = self.find_by_email(email) if email else None
        if invited and (
            invited.user_hash == user_hash or self._accept_invitation(invited, user_hash)
        ):
            if invited.account_id != account_id:
                self._swap_pointer(f"user#{user_hash}", account_id, invited.account_id)
            return invited
        owner = self.get_owner(account_id) if account_id else None
        return owner if owner and owner.user_hash == user_hash else None

    def register_user(self, user_hash: str, email: str | None, now: int) -> AccountOwner:
        """Return the owner item of `user_hash`, creating it if necessary.

        Write the pointer first, so that concurrent sign-ins agree on the account id.
        """
        while True:
            if account_id := self._resolve_pointer(f"user#{user_hash}"):
                self.add_owner(AccountOwner(account_id, now, email, user_hash))
                if (owner := self.get_owner(account_id)) and owner.user_hash == user_hash:
                    break
            self._swap_pointer(f"user#{user_hash}", account_id, api_keys.generate_account_id())
        if email:
            self._swap_pointer(f"email#{email}", None, owner.account_id)
        return owner

    def _accept_invitation(self, invited: AccountOwner, user_hash: str) -> bool:
        if invited.user_hash:
            return False
        accepted = self._table.update_item(
            (_PARTITION, invited.account_id),
            UpdateExpression="SET user_name = :user",
            ConditionExpression=(
                "email = :email AND (attribute_not_exists(user_name) OR user_name = :user)"
            ),
            ExpressionAttributeValues={":user": {"S": user_hash}, ":email": {"S": invited.email}},
        )
        return accepted is not None

    def _delete_pointers(self, owner: AccountOwner) -> None:
        for pointer_key in _get_pointer_keys(owner):
            self._table.delete_item(
                (pointer_key, _POINTER_SK),
                ConditionExpression="account_id = :this",
                ExpressionAttributeValues={":this": {"S": owner.account_id}},
            )

    def _resolve_pointer(self, pointer_key: str) -> str | None:
        item = self._table.get_item((pointer_key, _POINTER_SK))
        return item["account_id"]["S"] if item else None

    def _swap_pointer(self, pointer_key: str, expected_id: str | None, new_id: str) -> None:
        """Set `pointer_key` to `new_id` if its value is `expected_id`, where None means absent."""
        key, pointer = (pointer_key, _POINTER_SK), {"account_id": {"S": new_id}}
        if expected_id is None:
            self._table.put_if_absent(key, pointer)
        else:
            self._table.put_item(
                key,
                pointer,
                ConditionExpression="account_id = :old",
                ExpressionAttributeValues={":old": {"S": expected_id}},
            )


def list_account_ids(table: Table) -> list[str]:
    """Return the ids of all accounts, oldest first, including those still being created."""
    return [owner.account_id for owner in OwnerIndex(table).list_owners()]


def _get_pointer_keys(owner: AccountOwner) -> list[str]:
    names = {"email": owner.email, "user": owner.user_hash}
    return [f"{kind}#{name}" for kind, name in names.items() if name]


def _encode_owner(owner: AccountOwner) -> Item:
    texts = {"email": owner.email, "user_name": owner.user_hash}
    flags = {"vacated": owner.is_unlinked, "deleted": owner.is_deleted}
    item: Item = {name: {"S": text} for name, text in texts.items() if text}
    item |= {name: {"BOOL": True} for name, is_set in flags.items() if is_set}
    return item | {"created": encode_number(owner.created)}


def _decode_owner(item: Item) -> AccountOwner:
    email, user_hash = (item.get(name, {}).get("S") for name in ("email", "user_name"))
    created = int(item["created"]["N"])
    return AccountOwner(
        item["sk"]["S"], created, email, user_hash, "vacated" in item, "deleted" in item
    )
