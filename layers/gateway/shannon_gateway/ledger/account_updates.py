"""Builds the updates of an account's item, with conditions that make races and retries safe.

Reserves and commits adjust counters by deltas, and their conditions test the current values, so
concurrent requests do not conflict. Expressions use the stored attribute names, which
`account_codec` maps. No I/O and no clock.
"""

from collections.abc import Iterable

from shannon_gateway.clients import FORMAT, Item, UpdateBuilder
from shannon_gateway.ledger import account_codec
from shannon_gateway.ledger.account import Account, BucketName, PendingEntry
from shannon_gateway.ledger.account_codec import (
    BUCKET_ATTRIBUTES,
    KEY_AFTER_MAX_TOKENS,
    KEY_AFTER_WORST_CASE,
    KEY_EXPIRES,
    KEY_HASH,
    KEY_MODELS,
    KEY_SPENT,
    WAIVER_PREFIX,
    WINDOW_ATTRIBUTES,
)
from shannon_gateway.ledger.admission import FundsCheck
from shannon_gateway.ledger.authentication import ParsedApiKey
from shannon_gateway.ledger.plan_limits import ANY_MODEL, PlanLimits, hash_model_id
from shannon_gateway.ledger.rate_window import RateLimitSlot, WindowName
from shannon_gateway.ledger.records import TopUpRecord, UsageRecord
from shannon_gateway.ledger.reservation_codec import (
    StoredReservation,
    encode_record_id,
    get_arrival_ms,
)
from shannon_gateway.utc_days import get_utc_day

MAX_ENTRIES = 40  # map entries of each kind per update; DynamoDB limits expressions to 4 KB

_FALSE = {"BOOL": False}


def reserve_without_read(
    api_key: ParsedApiKey,
    record_id: str,
    reservation: StoredReservation,
    model: str,
    limits_hash: str,
    now: float,
) -> UpdateBuilder:
    """Build the fast-path reserve, whose condition performs the entire admission check.

    The condition requires a current `limits_hash` and day, a valid `api_key` that may use `model`,
    an arrival after the fencing timestamp, an empty wait queue, and capacity under the concurrency
    limit, the rate limit and the funds.

    The funds condition is stricter than `admission`'s, so the write also fails whenever a finished
    but uncommitted request could change the decision.
    """
    update = UpdateBuilder().require("stamp = :stamp", stamp=limits_hash)
    _require_authorization(update, api_key, model, now)
    update.require("#day >= :today", today=get_utc_day(now)).bind_names(day="day")
    update.require("fence < :arrived", arrived=get_arrival_ms(record_id))
    update.require("size(waiters) = :zero", zero=0)
    update.require("size(holds) < max_parallel")
    update.require("requests < requests_ceiling")
    update.require("ceiling_from <= :second", second=int(now))
    _increment_window(update, "requests", int(now))
    _add_reservation(update, record_id, reservation)
    if reservation.kind == "tokens":
        for _, worst_case_path in _get_funds_paths(reservation.key_slot).values():
            update.require(f"{worst_case_path} >= :max_tokens", max_tokens=reservation.max_tokens)
    return update


def reserve_after_read(
    account: Account,
    record_id: str,
    reservation: StoredReservation,
    limits: PlanLimits,
    rate_slot: RateLimitSlot | None,
    funds_checks: Iterable[FundsCheck],
) -> UpdateBuilder:
    """Build the slow-path reserve for a request that `admission` accepted on `account`.

    The condition requires an unchanged `version`, and rechecks what other requests may have
    consumed since the read: concurrency, `funds_checks` and `rate_slot` (None for a waiter, which
    consumed its slot when it was enqueued). Consuming a request slot also refreshes the stored
    `limits` and rate ceiling, which enables the fast path.
    """
    update = UpdateBuilder().require("version = :version", version=account.version)
    update.require("size(holds) < :parallel", parallel=limits.max_parallel)
    _add_reservation(update, record_id, reservation)
    update.remove("waiters.#id")
    for funds_check in funds_checks:
        _require_funds(update, account, reservation, funds_check)
    if rate_slot:
        _consume_slot(update, rate_slot)
    if rate_slot and rate_slot.window == "requests":
        update.set_all(account_codec.encode_plan_limits(limits))
        update.set("requests_ceiling = :ceiling, ceiling_from = :second", second=rate_slot.second)
    return update


def enqueue_waiter(
    record_id: str, waiter: StoredReservation, rate_slot: RateLimitSlot | None
) -> UpdateBuilder:
    """Build the update that adds or renews `waiter`, and consumes `rate_slot` if given."""
    update = UpdateBuilder().bind_names(id=encode_record_id(record_id))
    update.set("waiters.#id = :waiter", waiter=account_codec.encode_reservation(record_id, waiter))
    return _consume_slot(update, rate_slot) if rate_slot else update


def consume_rate_limit_slot(rate_slot: RateLimitSlot) -> UpdateBuilder:
    return _consume_slot(UpdateBuilder(), rate_slot)


def remove_waiters(record_ids: Iterable[str]) -> UpdateBuilder:
    update = UpdateBuilder()
    for record_id in record_ids:
        update.remove_entry("waiters", encode_record_id(record_id))
    return update


def renew_lease(record_id: str, reservation: StoredReservation) -> UpdateBuilder:
    """Build the update that extends a lease, only if the reservation exists with an earlier one."""
    update = (
        UpdateBuilder().bind_names(id=encode_record_id(record_id)).require("holds.#id < :renewed")
    )
    return update.set(
        "holds.#id = :renewed", renewed=account_codec.encode_reservation(record_id, reservation)
    )


def start_grace_period(now: float) -> UpdateBuilder:
    """Build the update that starts the grace period of the leases that have expired by `now`.

    It needs no condition: an earlier or later timestamp is equally valid for its own leases.
    """
    return UpdateBuilder().set("expiry_seen_at = :seen_at", seen_at=int(now))


def grant_waiver(record_id: str, cost: int, max_waived_tokens: int) -> UpdateBuilder:
    """Build the update that adds `cost` to the day's waived tokens, at most once per reservation.

    The total may not exceed `max_waived_tokens`, except with the day's first waiver. A marker
    rejects duplicates until the commit removes it, and the missing reservation rejects later ones.
    """
    update = UpdateBuilder().bind_names(
        id=encode_record_id(record_id), waiver=WAIVER_PREFIX + record_id
    )
    update.require("attribute_exists(holds.#id)").require("attribute_not_exists(#waiver)")
    update.require(
        "(attribute_not_exists(waived) OR waived <= :max_waived)",
        max_waived=max_waived_tokens - cost,
    )
    update.set("waived = if_not_exists(waived, :zero) + :cost", zero=0, cost=cost)
    return update.set("#waiver = :cost")


def extend_bucket(bucket: BucketName, now: int, seconds: float) -> UpdateBuilder:
    """Build the update that adds `seconds` to `bucket`, unless it is empty."""
    update = UpdateBuilder().bind_names(empty_at=BUCKET_ATTRIBUTES[bucket])
    update.require("#empty_at > :now", now=now)
    return update.set("#empty_at = #empty_at + :seconds", seconds=_encode_seconds(seconds))


def restart_bucket(bucket: BucketName, now: int, seconds: float) -> UpdateBuilder:
    """Build the update that adds `seconds` to `bucket`, if it is empty."""
    update = UpdateBuilder().bind_names(empty_at=BUCKET_ATTRIBUTES[bucket])
    update.require("attribute_exists(holds)")
    update.require("(attribute_not_exists(#empty_at) OR #empty_at <= :now)", now=now)
    return update.set("#empty_at = :empty_at", empty_at=_encode_seconds(now + seconds))


def _encode_seconds(seconds: float) -> Item:
    return {"N": str(round(seconds, 3))}


def mark_cancelled(
    record_ids: Iterable[str], digest: str, finished_ids: Iterable[str]
) -> UpdateBuilder:
    """Build the update that marks `record_ids` cancelled, and unmarks `finished_ids`."""
    update = UpdateBuilder()
    for index, record_id in enumerate(record_ids):
        update.bind_names(**{f"id{index}": encode_record_id(record_id)})
        update.set(f"cancels.#id{index} = :digest", digest=digest)
    for record_id in finished_ids:
        update.remove_entry("cancels", encode_record_id(record_id))
    return update


def set_fencing_timestamp(record_id: str) -> UpdateBuilder:
    """Build the update that raises the fencing timestamp to the arrival time of `record_id`.

    After it, `reserve_without_read` fails for that request, so a delayed duplicate of the write
    cannot recreate a committed reservation.
    """
    update = UpdateBuilder().require("fence < :fenced")
    return update.set("fence = :fenced", fenced=get_arrival_ms(record_id))


def commit_reservation(
    account: Account,
    reservation: StoredReservation,
    record: UsageRecord,
    now: float,
    *,
    increment_version: bool,
) -> UpdateBuilder:
    """Build the update that removes `reservation` and charges `record.cost`, at most once.

    `increment_version` makes any delayed duplicate of `reserve_after_read` fail. The update also
    advances the rate ceiling and prunes the rate windows, for which a stale `account` is safe.
    """
    update = _charge_usage(
        _remove_entry_once(_get_map_key(record.id, reservation)), reservation, record
    ).remove("cancels.#id")
    update.bind_names(waiver=WAIVER_PREFIX + record.id).remove("#waiver")
    if increment_version:
        update.add("version", one=1)
    second = int(now)
    update.set(
        "requests_ceiling = per_minute + :base", base=account.request_window.get_start_count(second)
    )
    update.set("ceiling_from = :second", second=second)
    for window in (account.request_window, account.token_count_window):
        for expired_second in window.list_expired_seconds(second)[:MAX_ENTRIES]:
            update.remove_entry(WINDOW_ATTRIBUTES[window.name].per_second, expired_second)
    return update


def release_token_counts(record_ids: Iterable[str]) -> UpdateBuilder:
    """Build the update that removes token-count reservations. No charge, so no condition."""
    update = UpdateBuilder().add("epoch", one=1)
    for map_key in map(encode_record_id, record_ids):
        update.remove_entry("holds", map_key).remove_entry("cancels", map_key)
    return update


def add_pending_entry(account: Account, entry: PendingEntry) -> UpdateBuilder:
    """Build the update that stores `entry` in the account, for the next reader to commit."""
    update = (
        UpdateBuilder().require("version = :version", version=account.version).add("version", one=1)
    )
    update.bind_names(id=entry.record.id)
    return update.set("holds.#id = :posting", posting=account_codec.encode_pending_entry(entry))


def commit_pending_entry(entry: PendingEntry) -> UpdateBuilder:
    """Build the update that removes `entry` and applies its amount or cost, at most once."""
    update, record = _remove_entry_once(entry.record.id), entry.record
    if not isinstance(record, TopUpRecord):
        return _charge_usage(update, StoredReservation(0, key_slot=entry.key_slot), record)
    for attribute in ("credit", "unreserved", "unheld"):
        update.add(attribute, amount=record.amount)
    return update


def update_keys_and_plan(account: Account, updated: Account) -> UpdateBuilder:
    """Build the update from `account` to the keys, suspension and plan of `updated`.

    It is conditional only on `version`, so ordinary reserves and commits do not conflict with it.
    """
    update = UpdateBuilder().require("version = :version", version=account.version)
    update.set_all(account_codec.encode_keys_and_plan(updated)).add("version", one=1).add(
        "epoch", one=1
    )
    if updated.plan != account.plan and updated.limits:
        update.set_all(account_codec.encode_plan_limits(updated.limits))
    grant_delta = updated.grant - account.grant
    _adjust_available_funds(update, 0, grant_delta, grant_delta)
    update.add("calls_unheld", calls=updated.calls_grant - account.calls_grant)
    for slot in updated.named_keys.keys() - account.named_keys:
        update.bind_names(**{f"slot{slot}": slot})
        counters = {f"sums{slot}": account_codec.encode_key_counters(updated, slot)}
        update.set(f"key_sums.#slot{slot} = :sums{slot}", **counters)
    return update


def rewrite_account(updated: Account, *, is_rollover: bool) -> UpdateBuilder:
    """Build the update that overwrites all counters, unless a reserve or commit has intervened.

    Used for the daily rollover, a format upgrade, counter repair and reclaiming key slots.
    """
    update = UpdateBuilder().require("epoch = :epoch", epoch=updated.commit_sequence)
    # Every removal increments `epoch`, so an equal `epoch` and size imply the same entries.
    update.require(
        "size(holds) = :holds", holds=len(updated.reservations) + len(updated.pending_entries)
    )
    update.set_all(
        account_codec.encode_keys_and_plan(updated) | account_codec.encode_counters(updated)
    ).add("epoch", one=1)
    update.set("version = if_not_exists(version, :zero) + :one", zero=0)
    if updated.format < FORMAT:
        update.set_all(account_codec.encode_format_2_defaults(updated))
    if is_rollover:  # a waiver does not increment `epoch`, so `updated` may have a stale total
        update.remove("waived")
    return update.remove("held", "calls_held")  # obsolete attributes of format 1


def _require_authorization(
    update: UpdateBuilder, api_key: ParsedApiKey, model: str, now: float
) -> None:
    update.require("suspended = :no", no=_FALSE)
    model_list_paths = ["models"]
    if api_key.key_slot:
        update.bind_names(slot=api_key.key_slot)
        update.require(f"named_keys.#slot.{KEY_HASH} = :hash", hash=api_key.key_hash)
        update.require(f"named_keys.#slot.{KEY_EXPIRES} > :second", second=int(now))
        model_list_paths.append(f"named_keys.#slot.{KEY_MODELS}")
    else:
        update.require("key_hash = :hash", hash=api_key.key_hash)
    for path in model_list_paths:
        allowed = f"({path} = :any OR contains({path}, :model))"
        update.require(allowed, any=ANY_MODEL, model=hash_model_id(model))


def _require_funds(
    update: UpdateBuilder, account: Account, reservation: StoredReservation, funds_check: FundsCheck
) -> None:
    max_tokens_path, worst_case_path = _get_funds_paths(reservation.key_slot)[funds_check.slot]
    scope = "key" if funds_check.slot else "balance"
    update.require(f"{max_tokens_path} >= :max_tokens", max_tokens=reservation.max_tokens)
    update.require(
        f"{worst_case_path} > :{scope}_floor", **{f"{scope}_floor": funds_check.threshold}
    )
    if funds_check.largest_reservation_id:
        update.bind_names(
            **{
                f"{scope}_largest": _get_map_key(
                    funds_check.largest_reservation_id,
                    account.reservations[funds_check.largest_reservation_id],
                )
            }
        )
        update.require(f"attribute_exists(holds.#{scope}_largest)")


def _add_reservation(update: UpdateBuilder, record_id: str, reservation: StoredReservation) -> None:
    update.bind_names(id=encode_record_id(record_id)).require("attribute_not_exists(holds.#id)")
    update.set("holds.#id = :hold", hold=account_codec.encode_reservation(record_id, reservation))
    if reservation.kind == "call":
        update.require("calls_unheld > :zero", zero=0).add("calls_unheld", calls=-1)
    elif reservation.kind == "tokens":
        _adjust_available_funds(
            update, reservation.key_slot, -reservation.max_tokens, -reservation.worst_cost
        )


def _remove_entry_once(map_key: str) -> UpdateBuilder:
    update = UpdateBuilder().bind_names(id=map_key).require("attribute_exists(holds.#id)")
    return update.add("epoch", one=1).remove("holds.#id")


def _charge_usage(
    update: UpdateBuilder, reservation: StoredReservation, record: UsageRecord
) -> UpdateBuilder:
    _adjust_available_funds(
        update,
        reservation.key_slot,
        reservation.max_tokens - record.cost,
        reservation.worst_cost - record.cost,
    )
    update.add("spent", cost=record.cost).bind_names(model=record.model)
    update.set("by_model.#model = if_not_exists(by_model.#model, :zero) + :cost", zero=0)
    if reservation.key_slot:
        update.add(f"key_sums.#slot.{KEY_SPENT}", cost=record.cost)
    if reservation.calls or record.calls:
        update.add("calls_spent", calls=record.calls)
        update.add("calls_unheld", calls_freed=reservation.calls - record.calls)
    return update


def _adjust_available_funds(
    update: UpdateBuilder, slot: int, max_tokens_delta: int, worst_case_delta: int
) -> None:
    if slot:
        update.bind_names(slot=slot)
    for max_tokens_path, worst_case_path in _get_funds_paths(slot).values():
        update.add(max_tokens_path, unreserved=max_tokens_delta).add(
            worst_case_path, unheld=worst_case_delta
        )


def _get_funds_paths(slot: int) -> dict[int, tuple[str, str]]:
    """Return by slot the `AvailableFunds` attribute paths of the balance and any named key."""
    paths = {0: ("unreserved", "unheld")}
    if slot:
        paths[slot] = (
            f"key_sums.#slot.{KEY_AFTER_MAX_TOKENS}",
            f"key_sums.#slot.{KEY_AFTER_WORST_CASE}",
        )
    return paths


def _consume_slot(update: UpdateBuilder, rate_slot: RateLimitSlot) -> UpdateBuilder:
    attributes = WINDOW_ATTRIBUTES[rate_slot.window]
    update.require(f"{attributes.total} < :ceiling", ceiling=rate_slot.ceiling)
    _increment_window(update, rate_slot.window, rate_slot.second)
    for expired_second in rate_slot.expired_seconds[:MAX_ENTRIES]:
        update.remove_entry(attributes.per_second, expired_second)
    return update


def _increment_window(update: UpdateBuilder, window: WindowName, second: int) -> None:
    """Count one request in `window`, saving the previous total if it is the first in `second`."""
    total, per_second = WINDOW_ATTRIBUTES[window]
    count_path = f"{per_second}.#now"
    update.bind_names(now=second).set(f"{count_path} = if_not_exists({count_path}, {total})").add(
        total, one=1
    )


def _get_map_key(record_id: str, reservation: StoredReservation) -> str:
    return record_id if reservation.is_format_1 else encode_record_id(record_id)
