"""The reserve step: turns a `ReservationRequest` into an `ActiveReservation`, or raises.

Fast path: one conditional write and no read (`account_updates.reserve_without_read`). Its condition
performs the entire admission check against counters stored in the account's item.

Slow path, if that condition fails: read the account, reconcile it, decide in `admission`, and write
conditionally (`account_updates.reserve_after_read`). Repeat until the reservation exists or the
request is rejected. A request that cannot start yet joins the FIFO wait queue in the account's
item, and polls until it can start or `start_deadline` passes.

A write can be applied although its response is lost. So success means that the record id is in
`account.reservations`, whatever the write reported. After such an ambiguous write a duplicate may
still be in flight, so `was_retried` tells the commit to fence it off.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from shannon_gateway import errors
from shannon_gateway.clients import UpdateBuilder
from shannon_gateway.ledger import account_updates, admission, reservation_codec, wait_queue
from shannon_gateway.ledger.account import Account
from shannon_gateway.ledger.authentication import AuthContext, ParsedApiKey, authenticate_key
from shannon_gateway.ledger.heartbeat import Heartbeat, is_cancelled
from shannon_gateway.ledger.rate_window import MAX_SKEW_SECONDS, RateLimitSlot, RateWindow
from shannon_gateway.ledger.reconciler import Reconciler, find_expired_leases, is_recovery_due
from shannon_gateway.ledger.repository import AccountRepository
from shannon_gateway.ledger.reservation_codec import StoredReservation
from shannon_gateway.ledger.types import ActiveReservation, ReservationRequest

QUEUE_RETRY_AFTER_SECONDS = 5

_MIN_RETRY_PERIOD_SECONDS = 10  # for conflict retries, even if `start_deadline` is earlier


@dataclass(kw_only=True)
class ReserveOperation:
    """The state of one request's reserve step, across its retries and its time in the queue."""

    repository: AccountRepository
    reconciler: Reconciler
    clock: Callable[[], float]
    sleep: Callable[[float], None]
    api_key: ParsedApiKey
    request: ReservationRequest
    arrived_at: float
    start_deadline: float
    upgrade_url: str
    is_client_disconnected: Callable[[], bool]

    def __post_init__(self) -> None:
        self._record_id = reservation_codec.generate_record_id(
            self.arrived_at, self.request.request_id
        )
        self._started_at = self.clock()
        self._recovered_count = 0
        self._has_committed_finished = False
        self._ambiguous_write_at: float | None = None  # of the first write with an unknown result
        self._may_be_queued = False
        self._remaining_requests: int | None = None  # set once the rate limit counts this request
        self._initial_commit_sequence: int | None = None  # at the first poll of the wait queue
        self._stale_waiter = "", 0.0  # the queue's head while it could start, and since when
        self._eviction_batch_size = 1  # how many waiters the next eviction removes

    def run(self, *, read_first: bool) -> ActiveReservation:
        """Return the reservation, or raise the rejection. `read_first` skips the fast path.

        Token counts always skip it, since its condition covers only the request window.
        """
        try:
            account = (
                self._read_account()
                if read_first or self.request.is_token_count
                else self._try_fast_path()
            )
            while self._record_id not in account.reservations:
                account = self._run_slow_path_step(account)
        except Exception:
            if self._may_be_queued:
                with suppress(errors.ApiError):  # on failure, later waiters evict this one
                    self.repository.update_account(
                        self.api_key.account_id, account_updates.remove_waiters([self._record_id])
                    )
            raise
        return self._make_active_reservation(account)

    def _try_fast_path(self) -> Account:
        now, limits_hash = self.clock(), self.reconciler.plan_limits.limits_hash
        reservation, model = self._make_stored_reservation(now), self.request.model
        return self._send_reserve_write(
            account_updates.reserve_without_read(
                self.api_key, self._record_id, reservation, model, limits_hash, now
            )
        )

    def _run_slow_path_step(self, account: Account) -> Account:
        """Perform the next action that `account` calls for, and return a newer snapshot.

        In order of priority: reconcile, commit finished requests if funds are low, reject, reserve,
        time out, enqueue, evict stale waiters, poll.
        """
        self._authenticate_key(account)
        current, recovered_count = self.reconciler.reconcile_account(account)
        self._recovered_count += recovered_count
        if current is not account:
            return current
        auth_context, now = self._authenticate_key(account), self.clock()
        if not self._has_committed_finished and admission.is_low_on_funds(
            account, self._make_stored_reservation(now)
        ):
            self._has_committed_finished = True
            return self.reconciler.commit_finished_reservations(account)
        reservation = self._make_stored_reservation(now)
        rate_slot = self._check_admission(auth_context, now)
        waiters_ahead = admission.list_waiters_ahead(account, self._record_id, reservation)
        if not waiters_ahead and admission.can_start(account, reservation, auth_context.limits):
            funds_checks = admission.compute_funds_checks(account, reservation) or ()
            limits = auth_context.limits
            return self._send_reserve_write(
                account_updates.reserve_after_read(
                    account, self._record_id, reservation, limits, rate_slot, funds_checks
                )
            )
        if now >= self.start_deadline:
            raise _make_queue_timeout_error()
        if self._should_enqueue(account, now):
            return self._enqueue_waiter(reservation, rate_slot)
        if self._has_stale_waiter(auth_context, waiters_ahead, now):
            return self._evict_stale_waiters(waiters_ahead, now)
        return self._poll_wait_queue(auth_context)

    def _check_admission(self, auth_context: AuthContext, now: float) -> RateLimitSlot | None:
        """Check the model, cancellation, deadline, rate limit and quota, and raise any rejection.

        Return the rate limit slot to consume, or None if enqueueing already consumed one.
        """
        account, limit = auth_context.account, auth_context.limits.requests_per_minute
        auth_context.check_model(self.request.model)
        if is_cancelled(account, self._record_id, self.request.request_id):
            raise errors.make_cancelled_error()
        if now >= self._compute_retry_deadline():
            raise _make_queue_timeout_error()
        window, rate_slot = self._get_rate_window(account), None
        if self._remaining_requests is None and self._record_id in account.waiters:
            self._remaining_requests = window.count_remaining_slots(int(now), limit)
        if self._remaining_requests is None:
            rate_slot = admission.check_rate_limit(window, now, limit)
        reservation = self._make_stored_reservation(now)
        admission.check_quota(
            account, reservation, self.request.is_billed_per_call, self.upgrade_url
        )
        return rate_slot

    def _compute_retry_deadline(self) -> float:
        """Return the Unix time from which no further reserve write may be sent."""
        deadline = max(self.start_deadline + 1, self._started_at + _MIN_RETRY_PERIOD_SECONDS)
        if self._ambiguous_write_at is None:
            return deadline
        # Once its lease expires, a reservation from the ambiguous write may have been recovered.
        # Reserving again would then reuse a record id that is already committed.
        lease_expires_at = self._make_stored_reservation(self._ambiguous_write_at).lease_expires_at
        return min(deadline, lease_expires_at - MAX_SKEW_SECONDS)

    def _send_reserve_write(self, update: UpdateBuilder) -> Account:
        """Send `update` and return the current account. Note the time of an ambiguous write."""
        sent_at = self.clock()
        try:
            result = self.repository.update_and_get_account(self.api_key.account_id, update)
        except errors.ApiError:
            # The write may have been applied, and would then reserve funds until its lease expires.
            self._ambiguous_write_at = self._ambiguous_write_at or sent_at
            if self._record_id in (account := self._read_account()).reservations:
                return account
            raise
        if result.was_retried:
            self._ambiguous_write_at = self._ambiguous_write_at or sent_at
        return result.item or self._read_account()

    def _should_enqueue(self, account: Account, now: float) -> bool:
        """Return whether this request is missing from the wait queue, or must renew its lease.

        The queue is ordered by arrival time, so an evicted waiter regains its position.
        """
        waiter = account.waiters.get(self._record_id)
        min_expiry = min(now + MAX_SKEW_SECONDS, self.start_deadline)
        return not waiter or waiter.lease_expires_at < min_expiry

    def _enqueue_waiter(
        self, waiter: StoredReservation, rate_slot: RateLimitSlot | None
    ) -> Account:
        self._may_be_queued = True
        return self._update_account(
            account_updates.enqueue_waiter(self._record_id, waiter, rate_slot)
        )

    def _evict_stale_waiters(self, waiters_ahead: list[str], now: float) -> Account:
        """Remove a batch from the front of `waiters_ahead`, and return the current account.

        The batch size quadruples each time, since an outage can leave every waiter stale.
        """
        evicted_ids = waiters_ahead[: self._eviction_batch_size]
        self._eviction_batch_size = min(4 * self._eviction_batch_size, account_updates.MAX_ENTRIES)
        self._stale_waiter = "", now  # a waiter that re-enqueues gets the full timeout again
        return self._update_account(account_updates.remove_waiters(evicted_ids))

    def _has_stale_waiter(
        self, auth_context: AuthContext, waiters_ahead: list[str], now: float
    ) -> bool:
        """Track the first of `waiters_ahead`, and return whether it has failed to start in time.

        `STALE_WAITER_TIMEOUT_SECONDS` runs from when this request first saw that it could start.
        """
        account = auth_context.account
        can_first_start = waiters_ahead and admission.can_start(
            account, account.waiters[waiters_ahead[0]], auth_context.limits
        )
        if (first_id := waiters_ahead[0] if can_first_start else "") != self._stale_waiter[0]:
            self._stale_waiter = first_id, now
        idle_seconds = now - self._stale_waiter[1]
        return bool(first_id) and idle_seconds >= wait_queue.STALE_WAITER_TIMEOUT_SECONDS

    def _poll_wait_queue(self, auth_context: AuthContext) -> Account:
        """Poll until an action is due or `start_deadline` passes, then return a consistent read.

        Polls are eventually consistent reads, which cost half as much.
        """
        while True:
            self.sleep(self._compute_poll_delay(auth_context))
            if self.is_client_disconnected():
                raise ConnectionAbortedError("the client disconnected while in the wait queue")
            if self.clock() >= self.start_deadline:
                break
            account = self.repository.get_account(auth_context.account_id, consistent=False)
            if not account or not self._should_keep_polling(auth_context, account):
                break
            auth_context = AuthContext(account, auth_context.key, auth_context.limits)
        return self._read_account()

    def _should_keep_polling(self, previous: AuthContext, account: Account) -> bool:
        """Return whether `account` shows that the slow path could still only wait."""
        now = self.clock()
        reservation = self._make_stored_reservation(now)
        if account.version != previous.account.version or self._record_id in account.cancellations:
            return False
        if self._should_enqueue(account, now) or is_recovery_due(account, now):
            return False
        try:
            auth_context = self._authenticate_key(account)
            self._check_admission(auth_context, now)
        except errors.ApiError:
            return False
        if waiters_ahead := admission.list_waiters_ahead(account, self._record_id, reservation):
            return not self._has_stale_waiter(auth_context, waiters_ahead, now)
        return not admission.can_start(account, reservation, auth_context.limits)

    def _compute_poll_delay(self, auth_context: AuthContext) -> float:
        account, now = auth_context.account, self.clock()
        if self._initial_commit_sequence is None:
            self._initial_commit_sequence = account.commit_sequence
        reservation = self._make_stored_reservation(now)
        position = len(admission.list_waiters_ahead(account, self._record_id, reservation))
        free_capacity = auth_context.limits.max_parallel - len(account.reservations)
        if self._stale_waiter[0] and position < free_capacity:
            # This request can start as soon as the waiters ahead of it have polled.
            expected_wait_seconds = now - self._stale_waiter[1]
        else:
            commit_count = max(0, account.commit_sequence - self._initial_commit_sequence)
            expected_wait_seconds = wait_queue.estimate_wait_seconds(
                position, now - self._started_at, commit_count
            )
        return min(
            wait_queue.compute_poll_delay(now, position, expected_wait_seconds),
            max(0, self.start_deadline - now),
        )

    def _make_active_reservation(self, account: Account) -> ActiveReservation:
        now = self.clock()
        limits = self.reconciler.plan_limits.get_limits(account.plan, account.limits)
        expired_count = len(find_expired_leases(account.reservations, now))
        if self._remaining_requests is None:
            self._remaining_requests = self._get_rate_window(account).count_remaining_slots(
                int(now), limits.requests_per_minute
            )
        return ActiveReservation(
            request=self.request,
            record_id=self._record_id,
            account=account,
            key=account.named_keys.get(self.api_key.key_slot),
            was_retried=self._ambiguous_write_at is not None,
            heartbeat=Heartbeat(
                self.repository, self.clock, account, self._record_id, self.request.request_id
            ),
            request_limit=limits.requests_per_minute,
            remaining_requests=self._remaining_requests,
            running_count=max(0, len(account.reservations) - expired_count - 1),
            waited_seconds=now - self._started_at if self._may_be_queued else 0,
            recovered_count=self._recovered_count,
        )

    def _make_stored_reservation(self, now: float) -> StoredReservation:
        lease_expires_at = reservation_codec.compute_lease_expiry(now, self._record_id)
        return self.request.to_stored_reservation(self.api_key.key_slot, lease_expires_at)

    def _get_rate_window(self, account: Account) -> RateWindow:
        return account.token_count_window if self.request.is_token_count else account.request_window

    def _authenticate_key(self, account: Account) -> AuthContext:
        return authenticate_key(account, self.api_key, self.reconciler.plan_limits, self.clock())

    def _update_account(self, update: UpdateBuilder) -> Account:
        result = self.repository.update_and_get_account(self.api_key.account_id, update)
        return result.item or self._read_account()

    def _read_account(self) -> Account:
        return self.reconciler.read_account(self.api_key.account_id)


def _make_queue_timeout_error() -> errors.ApiError:
    message = "The line is too long: this account has too many requests running. Please retry."
    return errors.make_unavailable_error("line", message, QUEUE_RETRY_AFTER_SECONDS)
