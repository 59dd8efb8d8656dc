"""The heartbeat of a running request: polls for cancellation and renews the lease.

A cancellation marks the request in the account's item, then writes a new nonce to the cancel
signal, a separate small item. Heartbeats poll only the signal, and read the large account item once
per new nonce.
"""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress

from shannon_gateway import errors
from shannon_gateway.clients import encode_number
from shannon_gateway.ledger import account_updates
from shannon_gateway.ledger.account import Account
from shannon_gateway.ledger.rate_window import MAX_SKEW_SECONDS
from shannon_gateway.ledger.records import get_arrival_seconds
from shannon_gateway.ledger.repository import AccountRepository
from shannon_gateway.ledger.reservation_codec import (
    StoredReservation,
    compute_lease_expiry,
    hash_request_id,
)

RENEWAL_MARGIN_SECONDS = 40  # before expiry
POLL_TIMEOUT_SECONDS = 0.5

_CANCEL_SIGNAL_SK = "bell"


def notify_cancellation(repository: AccountRepository, account_id: str, now: float) -> None:
    """Write a new nonce to the cancel signal, so that heartbeats read the account again."""
    signal = {"rung": encode_number(int(now)), "peal": {"S": secrets.token_hex(4)}}
    repository.table.put_item((account_id, _CANCEL_SIGNAL_SK), signal)


def is_cancelled(account: Account, record_id: str, request_id: str) -> bool:
    return record_id in account.cancellations and account.cancellations[
        record_id
    ] == hash_request_id(request_id)


class Heartbeat:
    """Tracks the cancellation state and the lease of one running request."""

    def __init__(
        self,
        repository: AccountRepository,
        clock: Callable[[], float],
        account: Account,
        record_id: str,
        request_id: str,
    ) -> None:
        self.account = account  # the latest snapshot
        self.is_cancelled = is_cancelled(account, record_id, request_id)
        self._repository = repository
        self._clock = clock
        self._record_id = record_id
        self._request_id = request_id
        self._signal_nonce = ""
        self._poll_thread: threading.Thread | None = None
        self._is_table_healthy = True

    def poll_cancellation(self) -> bool:
        """Start a poll unless one is in progress, and return whether the request is cancelled.

        The poll runs in a thread, so a slow table delays the response by at most
        `POLL_TIMEOUT_SECONDS`, and not at all if the previous poll failed.
        """
        if not (self.is_cancelled or (self._poll_thread and self._poll_thread.is_alive())):
            timeout_seconds = POLL_TIMEOUT_SECONDS if self._is_table_healthy else 0
            self._poll_thread = threading.Thread(target=self.poll_table, daemon=True)
            self._poll_thread.start()
            self._poll_thread.join(timeout_seconds)
        return self.is_cancelled

    def poll_table(self) -> bool:
        """Read the cancel signal and renew the lease if due. Return False if the table failed."""
        self._is_table_healthy = False
        with suppress(errors.ApiError):
            self._read_cancel_signal()
            reservation = self.account.reservations.get(self._record_id)
            if (
                reservation
                and reservation.lease_expires_at - self._clock() <= RENEWAL_MARGIN_SECONDS
            ):
                self._renew_lease(reservation)
            self._is_table_healthy = True
        return self._is_table_healthy

    def _read_cancel_signal(self) -> None:
        signal = self._repository.table.get_item((self.account.id, _CANCEL_SIGNAL_SK))
        if not signal or signal["peal"]["S"] == self._signal_nonce:
            return
        if int(signal["rung"]["N"]) >= get_arrival_seconds(self._record_id) - MAX_SKEW_SECONDS:
            self._update_snapshot(self._repository.get_account(self.account.id))
        self._signal_nonce = signal["peal"]["S"]

    def _renew_lease(self, reservation: StoredReservation) -> None:
        """Extend the lease of `reservation`, and refresh the account snapshot.

        If another process has recovered it, the request continues and is charged at settlement.
        """
        renewed = reservation._replace(
            lease_expires_at=compute_lease_expiry(self._clock(), self._record_id)
        )
        result = self._repository.update_and_get_account(
            self.account.id, account_updates.renew_lease(self._record_id, renewed)
        )
        self._update_snapshot(result.item or self._repository.get_account(self.account.id))

    def _update_snapshot(self, account: Account | None) -> None:
        if account:
            self.account = account
            self.is_cancelled |= is_cancelled(account, self._record_id, self._request_id)
