"""Converts accounts and daily totals to and from DynamoDB items.

Attribute names are a stored format and differ from the Python names: `holds` is `reservations` and
`pending_entries`, `epoch` is `commit_sequence`, `stamp` is `limits_hash`, and `unreserved` and
`unheld` are `after_max_tokens` and `after_worst_case`. docs/ledger.md lists them all.
"""

from typing import NamedTuple

import orjson

from shannon_gateway.clients import FORMAT, Item, encode_number
from shannon_gateway.ledger import reservation_codec
from shannon_gateway.ledger.account import (
    Account,
    AvailableFunds,
    BucketName,
    NamedKey,
    PendingEntry,
)
from shannon_gateway.ledger.plan_limits import PlanLimits
from shannon_gateway.ledger.rate_window import RateWindow, WindowName
from shannon_gateway.ledger.record_codec import decode_record, encode_record
from shannon_gateway.ledger.records import (
    DAY_PREFIX,
    TOP_UP_PREFIX,
    DailyTotals,
    TopUpRecord,
    infer_top_up_cause,
)
from shannon_gateway.ledger.reservation_codec import StoredReservation

# A named key's attributes have one letter each, since fifty keys share the account's item.
KEY_HASH, KEY_EXPIRES, KEY_MODELS, _KEY_METADATA = "h", "e", "m", "a"
KEY_SPENT, KEY_AFTER_MAX_TOKENS, KEY_AFTER_WORST_CASE = "s", "r", "w"

# With a record id, the name of the attribute that marks a granted waiver until its commit. It is a
# top-level attribute, because earlier releases created no map for it.
WAIVER_PREFIX = "waiver#"

BUCKET_ATTRIBUTES: dict[BucketName, str] = {
    "search": "search_bucket_empty_at",
    "media": "media_bucket_empty_at",
}

_NO_EXPIRY = 10**12


class WindowAttributes(NamedTuple):
    """The attribute names under which one rate limit window is stored."""

    total: str
    per_second: str


WINDOW_ATTRIBUTES: dict[WindowName, WindowAttributes] = {
    "requests": WindowAttributes("requests", "requests_marks"),
    "countings": WindowAttributes("countings", "countings_marks"),
}


def encode_keys_and_plan(account: Account) -> Item:
    """Encode the key, plan and suspension attributes, which change only with `version`."""
    return {
        "plan_tokens": encode_number(account.plan_tokens),
        "plan_calls": encode_number(account.plan_calls),
        "grant": encode_number(account.grant),
        "net_grants": encode_number(account.net_grants),
        "calls_grant": encode_number(account.calls_grant),
        "plan": {"S": account.plan},
        "plan_until": encode_number(account.plan_until or 0),
        "key_nonce": {"S": account.key_nonce},
        "key_hash": {"S": account.key_hash},
        "key_brand": {"S": account.key_brand},
        "suspended": {"BOOL": account.suspended},
        "named_keys": {
            "M": {str(slot): _encode_named_key(key) for slot, key in account.named_keys.items()}
        },
    }


def encode_counters(account: Account) -> Item:
    """Encode the day, the plan limits, and the counters that reserves and commits adjust."""
    funds = account.compute_available_funds(0)
    return {
        "day": encode_number(account.day),
        "spent": encode_number(account.spent),
        "credit": encode_number(account.credit),
        "calls_spent": encode_number(account.calls_spent),
        **(encode_plan_limits(account.limits) if account.limits else {}),
        "format": encode_number(FORMAT),
        "by_model": _encode_costs(account.cost_by_model),
        "unreserved": encode_number(funds.after_max_tokens),
        "unheld": encode_number(funds.after_worst_case),
        "calls_unheld": encode_number(account.available_calls),
        "key_sums": {
            "M": {str(slot): encode_key_counters(account, slot) for slot in account.named_keys}
        },
    }


def encode_plan_limits(limits: PlanLimits) -> Item:
    return {
        "per_minute": encode_number(limits.requests_per_minute),
        "max_parallel": encode_number(limits.max_parallel),
        "models": {"S": limits.models},
        "stamp": {"S": limits.limits_hash},
    }


def encode_format_2_defaults(account: Account) -> Item:
    """Encode initial values for the format 2 attributes that no other encoder sets."""
    return {
        **{name: {"M": {}} for name in ("waiters", "cancels")},
        **dict.fromkeys(("fence", "ceiling_from"), encode_number(0)),
        "requests_ceiling": encode_number(
            account.limits.requests_per_minute if account.limits else 0
        ),
    }


def encode_new_account(account: Account) -> Item:
    return {
        **encode_keys_and_plan(account),
        **encode_counters(account),
        **encode_format_2_defaults(account),
        "epoch": encode_number(account.commit_sequence),
        **dict.fromkeys(("version", "requests", "countings"), encode_number(0)),
        **{name: {"M": {}} for name in ("holds", "requests_marks", "countings_marks")},
    }


def decode_account(item: Item) -> Account:
    account = Account(
        id=item["pk"]["S"],
        suspended=item["suspended"]["BOOL"],
        cost_by_model=_decode_costs(item["by_model"]),
        request_window=_decode_window(item, "requests"),
        token_count_window=_decode_window(item, "countings"),
        key_nonce=item["key_nonce"]["S"],
        key_hash=item["key_hash"]["S"],
        plan=item["plan"]["S"],
        format=int(item["format"]["N"]),
        commit_sequence=int(item["epoch"]["N"]),
        plan_tokens=int(item["plan_tokens"]["N"]),
        plan_calls=int(item["plan_calls"]["N"]),
        grant=int(item["grant"]["N"]),
        net_grants=int(item["net_grants"]["N"]),
        calls_grant=int(item["calls_grant"]["N"]),
        day=int(item["day"]["N"]),
        spent=int(item["spent"]["N"]),
        credit=int(item["credit"]["N"]),
        calls_spent=int(item["calls_spent"]["N"]),
    )
    _decode_reservations(account, item["holds"]["M"])
    if account.format > 1:
        _decode_format_2_attributes(account, item)
    return account


def encode_reservation(record_id: str, reservation: StoredReservation) -> Item:
    return {"N": reservation_codec.pack_reservation(record_id, reservation)}


def encode_pending_entry(entry: PendingEntry) -> Item:
    return {"M": encode_record(entry.record) | {"key_slot": encode_number(entry.key_slot)}}


def encode_key_counters(account: Account, slot: int) -> Item:
    funds, spent = account.compute_available_funds(slot), account.named_keys[slot].spent
    counters = {
        KEY_SPENT: spent,
        KEY_AFTER_MAX_TOKENS: funds.after_max_tokens,
        KEY_AFTER_WORST_CASE: funds.after_worst_case,
    }
    return {"M": {name: encode_number(counter) for name, counter in counters.items()}}


def format_day_sort_key(day: int) -> str:
    return f"{DAY_PREFIX}{day:06d}"


def encode_daily_totals(account: Account) -> Item:
    return {
        "epoch": encode_number(account.commit_sequence),
        "by_model": _encode_costs(account.cost_by_model),
        "calls": encode_number(account.calls_spent),
    }


def decode_daily_totals(item: Item) -> DailyTotals:
    day = int(item["sk"]["S"].removeprefix(DAY_PREFIX))
    cost_by_model = _decode_costs(item["by_model"])
    return DailyTotals(day, cost_by_model, int(item["calls"]["N"]))


def _decode_reservations(account: Account, reservations: Item) -> None:
    for map_key, value in reservations.items():
        if "N" in value:
            record_id = reservation_codec.decode_record_id(map_key)
            account.reservations[record_id] = reservation_codec.unpack_reservation(
                record_id, value["N"]
            )
        elif "M" in value:
            record = decode_record(value["M"] | {"sk": {"S": map_key}})
            account.pending_entries[map_key] = PendingEntry(
                record, int(value["M"]["key_slot"]["N"])
            )
        else:
            _decode_format_1_reservation(account, map_key, value["S"])


def _decode_format_1_reservation(account: Account, record_id: str, text: str) -> None:
    commit_sequence, lease_expires_at, max_tokens, worst_cost, calls, model, endpoint, amount = (
        orjson.loads(text)
    )
    if record_id.startswith(TOP_UP_PREFIX):
        cause = infer_top_up_cause(record_id.removeprefix(TOP_UP_PREFIX), amount)
        account.pending_entries[record_id] = PendingEntry(
            TopUpRecord(record_id, commit_sequence, amount, 0, cause)
        )
    else:
        account.reservations[record_id] = StoredReservation(
            lease_expires_at=lease_expires_at,
            kind="call" if calls else "tokens",
            max_tokens=max_tokens,
            worst_cost=worst_cost,
            model_code=reservation_codec.compute_model_code(model),
            endpoint=endpoint,
            is_format_1=True,
        )


def _decode_format_2_attributes(account: Account, item: Item) -> None:
    account.version = int(item["version"]["N"])
    if "expiry_seen_at" in item:
        account.expiry_seen_at = int(item["expiry_seen_at"]["N"])
    for bucket, attribute in BUCKET_ATTRIBUTES.items():
        if attribute in item:
            account.bucket_empty_at[bucket] = float(item[attribute]["N"])
    if "waived" in item:
        account.waived_tokens = int(item["waived"]["N"])
    account.waiver_ids = frozenset(
        name.removeprefix(WAIVER_PREFIX) for name in item if name.startswith(WAIVER_PREFIX)
    )
    account.key_brand = item["key_brand"]["S"]
    account.plan_until = int(item["plan_until"]["N"]) or None
    stored_limits = int(item["per_minute"]["N"]), int(item["max_parallel"]["N"])
    account.limits = PlanLimits(*stored_limits, item["models"]["S"], item["stamp"]["S"])
    account.stored_funds[0] = AvailableFunds(int(item["unreserved"]["N"]), int(item["unheld"]["N"]))
    account.stored_available_calls = int(item["calls_unheld"]["N"])
    for slot, value in item["named_keys"]["M"].items():
        counters = {
            name: int(counter["N"]) for name, counter in item["key_sums"]["M"][slot]["M"].items()
        }
        account.named_keys[int(slot)] = _decode_named_key(value["M"], counters[KEY_SPENT])
        account.stored_funds[int(slot)] = AvailableFunds(
            counters[KEY_AFTER_MAX_TOKENS], counters[KEY_AFTER_WORST_CASE]
        )
    for map_key, value in item["waiters"]["M"].items():
        record_id = reservation_codec.decode_record_id(map_key)
        account.waiters[record_id] = reservation_codec.unpack_reservation(record_id, value["N"])
    for map_key, value in item["cancels"]["M"].items():
        account.cancellations[reservation_codec.decode_record_id(map_key)] = value["S"]


def _encode_named_key(key: NamedKey) -> Item:
    metadata = orjson.dumps([key.name, key.created, key.brand, key.nonce, key.monthly_tokens])
    return {
        "M": {
            KEY_HASH: {"S": key.hash},
            KEY_EXPIRES: encode_number(key.expires or _NO_EXPIRY),
            KEY_MODELS: {"S": key.models},
            _KEY_METADATA: {"S": metadata.decode()},
        }
    }


def _decode_named_key(value: Item, spent: int) -> NamedKey:
    name, created, brand, nonce, monthly_tokens = orjson.loads(value[_KEY_METADATA]["S"])
    expires = int(value[KEY_EXPIRES]["N"])
    return NamedKey(
        name=name,
        created=created,
        brand=brand,
        nonce=nonce,
        hash=value[KEY_HASH]["S"],
        monthly_tokens=monthly_tokens,
        models=value[KEY_MODELS]["S"],
        expires=None if expires == _NO_EXPIRY else expires,
        spent=spent,
    )


def _decode_window(item: Item, name: WindowName) -> RateWindow:
    attributes = WINDOW_ATTRIBUTES[name]
    counts = item[attributes.per_second]["M"]
    per_second_counts = {int(second): int(count["N"]) for second, count in counts.items()}
    return RateWindow(name, int(item[attributes.total]["N"]), per_second_counts)


def _encode_costs(cost_by_model: dict[str, int]) -> Item:
    return {"M": {model: encode_number(cost) for model, cost in cost_by_model.items()}}


def _decode_costs(value: Item) -> dict[str, int]:
    return {model: int(cost["N"]) for model, cost in value["M"].items()}
