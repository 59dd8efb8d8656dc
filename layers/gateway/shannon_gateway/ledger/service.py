"""The ledger's interface for requests. A billed request makes three writes:

1. `reserve`, before the model: a conditional update checks the API key, the limits and the funds,
   and adds a leased reservation to the account (see the `reserve` module). While the request runs,
   `poll_cancellation` renews the lease.
2. `settle`, before the response's last event: writes the usage record, which fixes the cost. If the
   table fails, the record goes to SQS instead (see `settlement_queue`).
3. `commit`, after the response: removes the reservation and charges the record's cost in one
   update. It is conditional on the reservation existing, so it charges at most once.

Any other process can complete step 3 (see `reconciler`): from the usage record if one exists, or at
no cost once the lease and its grace period have expired.

A request that fails in a way that a client can provoke also calls `request_waiver`, before step 2.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from botocore.exceptions import BotoCoreError, ClientError

from shannon_gateway import errors
from shannon_gateway.clients import AwsClients, Table
from shannon_gateway.config import GatewayConfig
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import (
    account_updates,
    admission,
    heartbeat,
    leaky_bucket,
    reservation_codec,
)
from shannon_gateway.ledger.account import BucketName
from shannon_gateway.ledger.authentication import (
    AuthContext,
    ParsedApiKey,
    authenticate_key,
    parse_api_key,
)
from shannon_gateway.ledger.read_rate_limit import ReadRateLimiter
from shannon_gateway.ledger.reconciler import Reconciler, is_recovery_due
from shannon_gateway.ledger.records import UsageRecord
from shannon_gateway.ledger.repository import AccountRepository
from shannon_gateway.ledger.reserve import ReserveOperation
from shannon_gateway.ledger.settlement_queue import SettlementMessage
from shannon_gateway.ledger.types import ActiveReservation, Outcome, ReservationRequest, Settlement

SETTLE_TIMEOUT_SECONDS = 6  # how long `settle` retries while both the table and SQS fail

_MAX_CONTENDED_ACCOUNTS = 1000


class Ledger:
    """Authenticates, limits and bills requests, consistently across gateway instances."""

    def __init__(
        self,
        aws: AwsClients,
        table: str,
        config: GatewayConfig,
        settlement_queue: str | None = None,
        *,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._table_name = table
        self._repository = AccountRepository(Table(aws, table))
        self._read_limiter = ReadRateLimiter(self._repository.table, "reads", clock)
        self._cancel_limiter = ReadRateLimiter(self._repository.table, "cancels", clock)
        self._reconciler = Reconciler(self._repository, config, clock)
        self._aws = aws
        self._queue_url = settlement_queue
        self._wait_seconds = config.limits.wait_seconds
        self._waived_tokens_per_day = config.limits.waived_tokens_per_day
        self._clock = clock
        self._sleep = sleep
        # Accounts whose last request on this instance was rejected or queued. They skip the fast
        # path, since a failed conditional write costs as much as a successful one. Only a hint.
        self._contended_accounts: set[str] = set()

    def parse_api_key(self, key: str) -> ParsedApiKey:
        """Parse `key` without a table call. Raise the 401 if it is malformed."""
        return parse_api_key(key)

    def authenticate(self, api_key: ParsedApiKey) -> AuthContext:
        account = self._repository.get_account(api_key.account_id)
        return authenticate_key(account, api_key, self._reconciler.plan_limits, self._clock())

    def admit_read(self, api_key: ParsedApiKey) -> AuthContext:
        """Authenticate `api_key` for a free call, and count it against the read rate limit."""
        return self._admit_free_call(api_key, self._read_limiter)

    @contextmanager
    def open_metered_table(self, auth_context: AuthContext) -> Iterator[Table]:
        """Yield a table, and count the records scanned in it against the read rate limit."""
        table = Table(self._aws, self._table_name)
        yield table
        self._read_limiter.charge_records(auth_context.account_id, table.scanned_count)

    def charge_object_reads(self, account_id: str, object_count: int) -> None:
        """Count `object_count` S3 reads against the read rate limit, as ten records each."""
        self._read_limiter.charge_records(account_id, object_count * 10)

    @contextmanager
    def check_admission(
        self, api_key: ParsedApiKey, request: ReservationRequest, upgrade_url: str
    ) -> Iterator[None]:
        """Raise any rejection of `request` now, ahead of costly work that must precede `reserve`.

        If the guarded block raises `ApiError`, consume a rate limit slot anyway. Otherwise a client
        could repeat that work without limit.
        """
        account = self._reconciler.reconcile_account(self.authenticate(api_key).account)[0]
        auth_context = authenticate_key(
            account, api_key, self._reconciler.plan_limits, self._clock()
        )
        reservation = request.to_stored_reservation(api_key.key_slot, lease_expires_at=0)
        if admission.is_low_on_funds(account, reservation):
            account = self._reconciler.commit_finished_reservations(account)
            auth_context = authenticate_key(
                account, api_key, self._reconciler.plan_limits, self._clock()
            )
        auth_context.check_model(request.model)
        window = account.token_count_window if request.is_token_count else account.request_window
        rate_slot = admission.check_rate_limit(
            window, self._clock(), auth_context.limits.requests_per_minute
        )
        admission.check_quota(account, reservation, request.is_billed_per_call, upgrade_url)
        try:
            yield
        except errors.ApiError:
            self._repository.update_account(
                account.id, account_updates.consume_rate_limit_slot(rate_slot)
            )
            raise

    def reserve(
        self,
        api_key: ParsedApiKey,
        request: ReservationRequest,
        *,
        arrived_at: float,
        start_deadline: float,
        upgrade_url: str,
        is_client_disconnected: Callable[[], bool],
    ) -> ActiveReservation:
        """Authenticate `api_key`, consume a rate limit slot and reserve funds for `request`.

        If it cannot start yet, wait until `start_deadline`, and at most `limits.wait_seconds` from
        `arrived_at`. Raise `ApiError` on rejection or timeout, and `ConnectionAbortedError` if the
        client disconnects while waiting.
        """
        operation = ReserveOperation(
            repository=self._repository,
            reconciler=self._reconciler,
            clock=self._clock,
            sleep=self._sleep,
            api_key=api_key,
            request=request,
            arrived_at=arrived_at,
            start_deadline=min(start_deadline, arrived_at + self._wait_seconds),
            upgrade_url=upgrade_url,
            is_client_disconnected=is_client_disconnected,
        )
        try:
            reservation = operation.run(read_first=api_key.account_id in self._contended_accounts)
        except errors.ApiError as error:
            self._track_contention(api_key, is_contended=error.cause != "ledger")
            raise
        self._track_contention(api_key, is_contended=reservation.waited_seconds > 0)
        return reservation

    def poll_cancellation(self, reservation: ActiveReservation) -> bool:
        """Return whether the request has been cancelled, and renew its lease if that is due."""
        return reservation.heartbeat.poll_cancellation()

    def request_waiver(self, reservation: ActiveReservation, cost: int) -> bool:
        """Count `cost` against the day's waiver limit, or return False if it must be charged.

        `cost` is in balance tokens, also for a request that is billed per call. The limit is the
        lower of `limits.waived_tokens_per_day` and the balance at the request's start. The day's
        first waiver is always granted. Idempotent, and never raises: if the table fails, return
        False, since a waiver that was not counted would have no limit.
        """
        if cost <= 0:
            return True
        account_id, record_id = reservation.account.id, reservation.record_id
        max_waived_tokens = min(self._waived_tokens_per_day, reservation.account.balance)
        update = account_updates.grant_waiver(record_id, cost, max_waived_tokens)
        # An attempt whose response was lost may have been applied, so the marker decides.
        account = None
        with suppress(errors.ApiError):
            account = self._repository.update_and_get_account(account_id, update).item
        with suppress(errors.ApiError):
            account = account or self._repository.get_account(account_id)
        return account is not None and record_id in account.waiver_ids

    def check_search_limit(self, reservation: ActiveReservation) -> None:
        """Raise a 429 if too many of the account's searches were waived. Makes no table call."""
        if seconds := self._calculate_retry_seconds(reservation, "search"):
            raise errors.make_search_limit_error(seconds)

    def check_media_limit(self, reservation: ActiveReservation) -> None:
        """Raise a 429 if the account has too much unpaid media time. Makes no table call."""
        if seconds := self._calculate_retry_seconds(reservation, "media"):
            raise errors.make_media_limit_error(seconds)

    def record_waived_search(self, reservation: ActiveReservation) -> None:
        """Count a priced search that preceded a gateway or backend failure. Never raises."""
        self._add_to_bucket(reservation, "search", leaky_bucket.SECONDS_PER_SEARCH)

    def record_media_time(self, reservation: ActiveReservation, unpaid_seconds: float) -> None:
        """Count `unpaid_seconds` of the media function, which may be negative. Never raises."""
        self._add_to_bucket(reservation, "media", unpaid_seconds)

    def settle(self, reservation: ActiveReservation, outcome: Outcome) -> Settlement:
        """Write the usage record for `outcome` to the table, or else to SQS. Never raises.

        Retry for `SETTLE_TIMEOUT_SECONDS`. A `lost` settlement is not charged, and its reservation
        is recovered when the lease expires.
        """
        try:
            record, started_at = reservation.make_usage_record(outcome), self._clock()
            while (
                settlement := self._write_or_enqueue_record(reservation, record)
            ).state == "lost":
                if (elapsed := self._clock() - started_at) >= SETTLE_TIMEOUT_SECONDS:
                    break
                self._sleep(min(0.05 + elapsed / 4, 1) * random.uniform(0.5, 1))
        except Exception as error:
            return Settlement("lost", error)
        return settlement

    def commit(self, reservation: ActiveReservation) -> Exception | None:
        """Release `reservation` and charge its usage record. Return any exception, never raise it.

        If `settle` did not write the record, leave the reservation to SQS or to lease expiry.
        """
        record, reservation.record = reservation.record, None
        try:
            if reservation.request.is_token_count:
                self._repository.update_account(
                    reservation.account.id,
                    account_updates.release_token_counts([reservation.record_id]),
                )
            elif record:
                self._commit_record(reservation, record)
        except Exception as error:
            if record:  # otherwise the reservation could remain until its lease expires
                self._enqueue_settlement(_make_settlement_message(reservation, record))
            return error
        return None

    def apply_settlement(self, message: str) -> None:
        """Apply a `message` from the settlement queue. Idempotent."""
        SettlementMessage.from_json(message).apply_to_ledger(self._reconciler)

    def cancel_requests(self, api_key: ParsedApiKey, request_id: str) -> int:
        """Cancel the active and queued requests with `request_id`, and return their count.

        A named key can cancel only its own requests.
        """
        account = self._admit_free_call(api_key, self._cancel_limiter).account
        record_ids = reservation_codec.filter_by_request_id(
            [*account.reservations, *account.waiters], request_id
        )
        if record_ids:
            account = self._reconciler.commit_finished_reservations(account, only_ids=record_ids)
        active = account.waiters | account.reservations
        record_ids = [
            record_id
            for record_id in record_ids
            if record_id in active and api_key.key_slot in (0, active[record_id].key_slot)
        ]
        finished_ids = [
            record_id for record_id in account.cancellations if record_id not in active
        ][: account_updates.MAX_ENTRIES]
        digest = reservation_codec.hash_request_id(request_id)
        unmarked_ids = [
            record_id for record_id in record_ids if account.cancellations.get(record_id) != digest
        ]
        for start in range(0, len(unmarked_ids), account_updates.MAX_ENTRIES):
            batch = unmarked_ids[start : start + account_updates.MAX_ENTRIES]
            self._repository.update_account(
                account.id, account_updates.mark_cancelled(batch, digest, finished_ids)
            )
        if record_ids:
            heartbeat.notify_cancellation(self._repository, account.id, self._clock())
        return len(record_ids)

    def get_balance(self, auth_context: AuthContext) -> JsonObject:
        """Return the body of `GET /v1/balance`, after committing finished requests."""
        account = self._reconciler.commit_finished_reservations(auth_context.account)
        # Each reservation's usage record is a separate read.
        self._read_limiter.charge_records(account.id, len(account.reservations) * 10)
        body: JsonObject = dict(account.to_balance_summary())
        for key in account.named_keys.values():
            if auth_context.key and key.nonce == auth_context.key.nonce:
                body["key"] = {
                    "name": key.name,
                    "monthly_tokens": key.monthly_tokens,
                    "spent_this_month": key.spent,
                    "expires_at": key.expires,
                }
        return body

    def _calculate_retry_seconds(self, reservation: ActiveReservation, bucket: BucketName) -> int:
        return leaky_bucket.calculate_retry_seconds(reservation.account, bucket, self._clock())

    def _add_to_bucket(
        self, reservation: ActiveReservation, bucket: BucketName, seconds: float
    ) -> None:
        with suppress(errors.ApiError):
            leaky_bucket.add_seconds(
                self._repository, reservation.account, bucket, seconds, int(self._clock())
            )

    def _admit_free_call(self, api_key: ParsedApiKey, limiter: ReadRateLimiter) -> AuthContext:
        limiter.check_cached_rejection(api_key)
        auth_context = self.authenticate(api_key)
        limiter.admit_call(api_key)
        return auth_context

    def _track_contention(self, api_key: ParsedApiKey, *, is_contended: bool) -> None:
        if len(self._contended_accounts) >= _MAX_CONTENDED_ACCOUNTS:
            self._contended_accounts.clear()
        if is_contended:
            self._contended_accounts.add(api_key.account_id)
        else:
            self._contended_accounts.discard(api_key.account_id)

    def _write_or_enqueue_record(
        self, reservation: ActiveReservation, record: UsageRecord
    ) -> Settlement:
        """Write `record`, or send it to SQS if the table fails.

        An existing `expired` record means that another process recovered the reservation at no
        cost, so charge `record` as a pending entry instead of leaving it to `commit`.
        """
        try:
            if (
                self._repository.write_usage_record(reservation.account.id, record).status
                == "expired"
            ):
                _make_settlement_message(reservation, record).apply_to_ledger(self._reconciler)
            else:
                reservation.record = record
        except errors.ApiError as error:
            return Settlement(
                "queued"
                if self._enqueue_settlement(_make_settlement_message(reservation, record))
                else "lost",
                error,
            )
        return Settlement("written")

    def _enqueue_settlement(self, message: SettlementMessage) -> bool:
        if not self._queue_url:
            return False
        try:
            sqs = self._aws.get_client("sqs")
            sqs.send_message(QueueUrl=self._queue_url, MessageBody=message.to_json())
        except (BotoCoreError, ClientError):
            return False
        return True

    def _commit_record(self, reservation: ActiveReservation, record: UsageRecord) -> None:
        """Commit `reservation` with `record`, first fencing off duplicates of a retried reserve."""
        account, now = reservation.heartbeat.account, self._clock()
        if reservation.was_retried:
            self._repository.update_account(
                account.id, account_updates.set_fencing_timestamp(reservation.record_id)
            )
        update = account_updates.commit_reservation(
            account,
            reservation.stored_reservation,
            record,
            now,
            increment_version=reservation.was_retried,
        )
        self._repository.update_account(account.id, update)
        # The fast path skips maintenance, so perform any that its snapshot showed to be due.
        if reservation.account.pending_entries or is_recovery_due(
            reservation.account, record.created
        ):
            reservation.recovered_count += self._reconciler.reconcile_account(
                self._reconciler.read_account(account.id)
            )[1]


def _make_settlement_message(
    reservation: ActiveReservation, record: UsageRecord
) -> SettlementMessage:
    return SettlementMessage(
        reservation.account.id, record, reservation.key.nonce if reservation.key else None
    )
