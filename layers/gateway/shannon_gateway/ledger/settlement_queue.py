"""The SQS message for a usage record whose write or commit failed, and how it is applied."""

from dataclasses import dataclass
from typing import Self

import orjson

from shannon_gateway.clients import FORMAT
from shannon_gateway.ledger.account import Account, PendingEntry
from shannon_gateway.ledger.reconciler import Reconciler
from shannon_gateway.ledger.record_codec import decode_usage_record, encode_record
from shannon_gateway.ledger.records import UsageRecord


@dataclass(frozen=True)
class SettlementMessage:
    """A usage record and the account to charge. It contains no API key and no prompt."""

    account_id: str
    record: UsageRecord
    key_nonce: str | None  # identifies a named key, whose name and slot can be reused

    def to_json(self) -> str:
        record = encode_record(self.record) | {"sk": {"S": self.record.id}}
        fields = {"account_id": self.account_id, "row": record, "key_nonce": self.key_nonce}
        return orjson.dumps({"format": FORMAT, **fields}).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        message = orjson.loads(text)
        if message["format"] > FORMAT:
            raise ValueError(
                f"settlement message format: expected at most {FORMAT}; got {message['format']};"
                " upgrade the gateway"
            )
        return cls(message["account_id"], decode_usage_record(message["row"]), message["key_nonce"])

    def apply_to_ledger(self, reconciler: Reconciler) -> None:
        """Write and charge the record exactly once, however often or late this is called."""
        account = reconciler.read_account(self.account_id)
        if self.record.id in account.reservations:
            reconciler.record_and_commit(account, self.record)
        # If the reservation was recovered at no cost, charge the record as a pending entry.
        reconciler.apply_entry_once(self.account_id, self._make_pending_entry)

    def _make_pending_entry(self, account: Account) -> PendingEntry:
        slots = (slot for slot, key in account.named_keys.items() if key.nonce == self.key_nonce)
        return PendingEntry(self.record, next(slots, 0))
