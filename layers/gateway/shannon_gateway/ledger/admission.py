"""Decides whether a request may start, must wait or is rejected. No I/O and no clock.

Invariant: the balance and each key's cap cover the worst-case cost of all active reservations
except the largest. So neither is overdrawn by more than the cost of one request at any concurrency.
No weaker rule guarantees that.
"""

from dataclasses import replace
from typing import NamedTuple

from shannon_gateway import errors
from shannon_gateway.ledger.account import Account
from shannon_gateway.ledger.plan_limits import PlanLimits
from shannon_gateway.ledger.rate_window import RateLimitSlot, RateWindow
from shannon_gateway.ledger.reservation_codec import StoredReservation


class FundsCheck(NamedTuple):
    """The write condition under which the funds in `slot` (0 is the balance) admit a request."""

    slot: int
    threshold: int  # `after_worst_case` must exceed this
    # The reservation exempt from the invariant, which must still exist. None exempts the new one.
    largest_reservation_id: str | None


def check_rate_limit(window: RateWindow, now: float, limit: int) -> RateLimitSlot:
    """Return the next slot in `window`, or raise the 429 if it already has `limit` requests."""
    rate_slot = window.make_slot(int(now), limit)
    if window.total_count >= rate_slot.ceiling:
        raise errors.make_rate_limit_error(window.compute_retry_after(rate_slot.second, limit))
    return rate_slot


def is_low_on_funds(account: Account, reservation: StoredReservation) -> bool:
    """Return whether committing another request could change the decision on `reservation`."""
    if reservation.kind == "call":
        return account.available_calls < 1
    return any(
        account.compute_available_funds(slot).after_worst_case < max(1, reservation.max_tokens)
        for slot in {0, reservation.key_slot}
    )


def check_quota(
    account: Account, reservation: StoredReservation, is_billed_per_call: bool, upgrade_url: str
) -> None:
    """Raise the quota error if the balance, key cap or coder calls cannot fund `reservation`.

    The error is retryable if only other reservations cause the shortfall. A token count reserves no
    funds, but requires an account that could then send the prompt.
    """
    is_token_count = reservation.kind == "count"
    if is_billed_per_call:
        if (account.remaining_calls if is_token_count else account.available_calls) < 1:
            raise errors.make_quota_error(upgrade_url, is_retryable=account.remaining_calls > 0)
        return
    required_tokens, slots = max(1, reservation.max_tokens), sorted({0, reservation.key_slot})
    if insufficient_slots := [
        slot for slot in slots if account.get_remaining_tokens(slot) < required_tokens
    ]:
        raise _make_quota_error(account, insufficient_slots[0], upgrade_url, is_retryable=False)
    if not is_token_count and (
        insufficient_slots := [
            slot
            for slot in slots
            if account.compute_available_funds(slot).after_max_tokens < required_tokens
        ]
    ):
        raise _make_quota_error(account, insufficient_slots[0], upgrade_url, is_retryable=True)


def compute_funds_checks(
    account: Account, reservation: StoredReservation
) -> list[FundsCheck] | None:
    """Return a check for each funding slot, or None if `reservation` must wait for funds."""
    slots = sorted(_get_funding_slots(reservation))
    funds_checks = [
        funds_check
        for slot in slots
        if (funds_check := _compute_funds_check(account, reservation, slot))
    ]
    return funds_checks if len(funds_checks) == len(slots) else None


def list_waiters_ahead(
    account: Account, record_id: str, reservation: StoredReservation
) -> list[str]:
    """Return the ids of the waiters that must start before `record_id`, in arrival order.

    Skip a waiter that is blocked on a funding slot which `reservation` does not use. Also skip all
    later waiters on that slot, whatever their cost, since they are queued behind it.
    """
    ahead: list[str] = []
    own_slots, blocked_slots = _get_funding_slots(reservation), set[int]()
    for other_id in sorted(waiter_id for waiter_id in account.waiters if waiter_id < record_id):
        other = account.waiters[other_id]
        other_slots = _get_funding_slots(other) - own_slots
        blocked_slots |= {
            slot
            for slot in other_slots - blocked_slots
            if not _compute_funds_check(account, other, slot)
        }
        if not other_slots & blocked_slots:
            ahead.append(other_id)
    return ahead


def can_start(account: Account, waiter: StoredReservation, limits: PlanLimits) -> bool:
    """Return whether the concurrency limit and the worst-case invariant admit `waiter` now."""
    return (
        len(account.reservations) < limits.max_parallel
        and compute_funds_checks(account, waiter) is not None
    )


def _get_funding_slots(reservation: StoredReservation) -> set[int]:
    """Return the slots that fund `reservation`: the balance and its key, if billed by tokens."""
    return {0, reservation.key_slot} if reservation.kind == "tokens" else set()


def _compute_funds_check(
    account: Account, reservation: StoredReservation, slot: int
) -> FundsCheck | None:
    """Return the check that keeps the module's invariant for `slot`, or None if none can."""
    if slot not in account.stored_funds:  # the waiter's key was revoked, and its slot reclaimed
        return None
    if (available := account.stored_funds[slot].after_worst_case) > 0:
        return FundsCheck(slot, 0, None)
    reservations = account.get_slot_reservations(slot)
    largest_id = max(
        reservations, key=lambda record_id: reservations[record_id].worst_cost, default=None
    )
    threshold = reservation.worst_cost - reservations[largest_id].worst_cost if largest_id else 0
    return FundsCheck(slot, threshold, largest_id) if available > threshold else None


def _make_quota_error(
    account: Account, slot: int, upgrade_url: str, *, is_retryable: bool
) -> errors.ApiError:
    error = errors.make_quota_error(upgrade_url, is_retryable=is_retryable)
    if not slot:
        return error
    key = account.named_keys[slot]
    message = (
        f"Quota exceeded. The key '{key.name}' has {max(0, key.remaining_cap):,} of its "
        f"{key.monthly_tokens:,} monthly tokens left, too few for this request"
    )
    return replace(
        error, message=message + (" while other requests are running." if is_retryable else ".")
    )
