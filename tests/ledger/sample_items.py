"""Table items built directly with the ledger's codecs, as data for the benchmarks."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from shannon_gateway.accounts import api_keys
from shannon_gateway.clients.dynamodb_table import Item, encode_number
from shannon_gateway.config.models import Price
from shannon_gateway.events import Usage
from shannon_gateway.ledger import account_codec
from shannon_gateway.ledger.account import NAMED_SLOTS, Account, NamedKey
from shannon_gateway.ledger.authentication import hash_key
from shannon_gateway.ledger.plan_limits import ANY_MODEL, PlanLimits
from shannon_gateway.ledger.rate_window import WINDOW_SECONDS
from shannon_gateway.ledger.record_codec import encode_record
from shannon_gateway.ledger.records import (
    TOP_UP_PREFIX,
    TopUpRecord,
    UsageRecord,
    format_usage_id_prefix,
)
from shannon_gateway.ledger.repository import ACCOUNT_SK
from shannon_gateway.utc_days import DAY_SECONDS, get_utc_day

ACCOUNT_ID = "acct_0123456789abcdef"
NONCE = "0" * 32
_ADMITTED_COUNT = 5000

API_KEY = api_keys.derive_key(b"benchmark", ACCOUNT_ID, NONCE)

RECORDS_PER_TOP_UP = 100
MODELS = ("shannon-1.6-lite", "shannon-3", "Qwen3.5-4B")
RECORD_COST = 7
_TOP_UP_AMOUNT = 1_000
_PRICE = Price.model_validate("0.2")
MONTH, _MONTH_START_TIME = "2024-09", 1_725_148_800


def derive_named_key(slot: int) -> str:
    return api_keys.derive_key(b"benchmark", ACCOUNT_ID, f"{slot:012}", slot=slot)


@lru_cache(maxsize=2)
def build_busy_account_item(now: int, named_keys: int, model: str) -> Item:
    """Return an account item with a count for each second of its rate window: the largest size."""
    account = Account(
        id=ACCOUNT_ID,
        commit_sequence=_ADMITTED_COUNT,
        key_nonce=NONCE,
        key_hash=hash_key(API_KEY),
        named_keys={slot: _make_stored_key(slot) for slot in NAMED_SLOTS[:named_keys]},
        plan="pro",
        limits=PlanLimits(120, 32, ANY_MODEL),
        day=get_utc_day(now),
        grant=20_000_000,
        spent=1_500_000,
        cost_by_model={model: 1_000_000, "shannon-1.6-lite": 400_000, "shannon-3": 100_000},
    )
    per_second_counts = {
        str(now - age_seconds): encode_number(_ADMITTED_COUNT - age_seconds)
        for age_seconds in range(1, WINDOW_SECONDS + 1)
    }
    return account_codec.encode_new_account(account) | {
        "pk": {"S": ACCOUNT_ID},
        "sk": {"S": ACCOUNT_SK},
        "requests": encode_number(_ADMITTED_COUNT),
        "requests_marks": {"M": per_second_counts},
    }


def _make_stored_key(slot: int) -> NamedKey:
    return NamedKey(
        name=f"service-{slot}",
        created=0,
        brand="shannon",
        nonce=f"{slot:012}",
        hash=hash_key(derive_named_key(slot)),
        monthly_tokens=10**9,
    )


def generate_stored_items(start: int, stop: int) -> Iterator[Item]:
    """Yield the records with indexes in [`start`, `stop`), then the account item as of `stop`."""
    rng, now = random.Random(start), time.time()
    for index in range(start, stop):
        yield _make_record_item(rng, ACCOUNT_ID, index, now - index / 2)
        if index % RECORDS_PER_TOP_UP == 0:
            top_up = TopUpRecord(
                f"{TOP_UP_PREFIX}{index}",
                index,
                _TOP_UP_AMOUNT,
                int(now),
                reference=f"order-{index}",
            )
            yield _make_item(ACCOUNT_ID, top_up.id, encode_record(top_up))
    yield _make_account_item(
        ACCOUNT_ID, range(stop), credit=stop // RECORDS_PER_TOP_UP * _TOP_UP_AMOUNT
    )
    yield _make_item(
        "directory", ACCOUNT_ID, {"created": encode_number(0)}
    )  # the oldest account, which the sandbox signs in


def generate_account_items(account_count: int, record_count: int) -> Iterator[Item]:
    rng, record_indexes = random.Random(0), defaultdict[str, list[int]](list)
    account_ids = [f"acct_{rng.getrandbits(64):016x}" for _ in range(account_count)]
    for index, account_id in enumerate(rng.choices(account_ids, k=record_count)):
        record_indexes[account_id].append(index)
        yield _make_record_item(
            rng, account_id, index, _MONTH_START_TIME + 30 * DAY_SECONDS * index / record_count
        )
    for index, account_id in enumerate(account_ids):
        yield _make_account_item(account_id, record_indexes[account_id])
        owner = {"created": encode_number(index), "email": {"S": f"user{index}@example.com"}}
        yield _make_item("directory", account_id, owner)


def _make_record_item(rng: random.Random, account_id: str, index: int, arrival_time: float) -> Item:
    record = UsageRecord(
        id=f"{format_usage_id_prefix(arrival_time)}{index:012x}",
        commit_sequence=index,
        request_id=f"{index:012x}",
        model=MODELS[index % len(MODELS)],
        endpoint="/v1/messages",
        status="completed",
        usage=Usage(rng.randrange(10**5), 0, rng.randrange(10**3)),
        cost=RECORD_COST,
        calls=0,
        key=rng.choice((None, "ci")),
        price=_PRICE,
    )
    return _make_item(account_id, record.id, encode_record(record))


def _make_account_item(account_id: str, record_indexes: Sequence[int], credit: int = 0) -> Item:
    counts = Counter(MODELS[index % len(MODELS)] for index in record_indexes)
    account = Account(
        id=account_id,
        commit_sequence=max(record_indexes, default=0) + 1,
        key_nonce=NONCE,
        key_hash=hash_key(API_KEY),
        plan="pro",
        limits=PlanLimits(120, 32, ANY_MODEL),
        day=get_utc_day(time.time()),
        spent=len(record_indexes) * RECORD_COST,
        credit=credit,
        cost_by_model={model: count * RECORD_COST for model, count in counts.items()},
    )
    return _make_item(account_id, ACCOUNT_SK, account_codec.encode_new_account(account))


def _make_item(pk: str, sk: str, attributes: Item) -> Item:
    return {"pk": {"S": pk}, "sk": {"S": sk}, "format": encode_number(1), **attributes}
