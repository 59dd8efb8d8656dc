"""Converts records to and from DynamoDB items. Attributes added after format 1 are optional."""

from decimal import Decimal
from functools import lru_cache

from shannon_gateway.clients import Item, encode_number
from shannon_gateway.config import Price
from shannon_gateway.events import Usage
from shannon_gateway.ledger.records import (
    TOP_UP_PREFIX,
    LedgerRecord,
    TopUpRecord,
    UsageRecord,
    infer_top_up_cause,
)


def encode_record(record: LedgerRecord) -> Item:
    return (
        _encode_top_up(record) if isinstance(record, TopUpRecord) else _encode_usage_record(record)
    )


def decode_record(item: Item) -> LedgerRecord:
    return (
        decode_top_up(item)
        if item["sk"]["S"].startswith(TOP_UP_PREFIX)
        else decode_usage_record(item)
    )


def decode_top_up(item: Item) -> TopUpRecord:
    commit_sequence, amount, created = (
        int(item[name]["N"]) for name in ("epoch", "amount", "created")
    )
    record = TopUpRecord(item["sk"]["S"], commit_sequence, amount, created)
    record.cause = (
        item["cause"]["S"]
        if "cause" in item
        else infer_top_up_cause(record.idempotency_key, amount)
    )
    record.reference = item["reference"]["S"] if "reference" in item else record.idempotency_key
    return record


def decode_usage_record(item: Item) -> UsageRecord:
    return UsageRecord(
        id=item["sk"]["S"],
        commit_sequence=int(item["epoch"]["N"]),
        request_id=item["request_id"].get("S"),
        model=item["model"]["S"],
        endpoint=item["endpoint"]["S"],
        status=item["status"]["S"],
        usage=Usage(
            int(item["prompt_tokens"]["N"]),
            int(item["cached_tokens"]["N"]),
            int(item["completion_tokens"]["N"]),
            int(item["reasoning_tokens"]["N"]),
        ),
        cost=int(item["cost"]["N"]),
        calls=int(item["calls"]["N"]),
        key=item["key_name"]["S"] if "key_name" in item else None,
        price=decode_price(item["price"]["S"]) if "price" in item else None,
        waived_cost=int(item["waived_cost"]["N"]) if "waived_cost" in item else 0,
        search_cost=int(item["search_cost"]["N"]) if "search_cost" in item else 0,
    )


def encode_price(price: Price) -> str:
    return f"{price.input:f} {price.cached_input:f} {price.output:f}"


@lru_cache(maxsize=256)
def decode_price(text: str) -> Price:
    """Parse `text` without validation: a stored price stays valid if configuration rules change."""
    uncached, cached, output = map(Decimal, text.split())
    return Price.model_construct(input=uncached, cached_input=cached, output=output)


def _encode_top_up(record: TopUpRecord) -> Item:
    item = {
        "epoch": encode_number(record.commit_sequence),
        "amount": encode_number(record.amount),
        "created": encode_number(record.created),
        "cause": {"S": record.cause},
    }
    if record.reference:
        item["reference"] = {"S": record.reference}
    return item


def _encode_usage_record(record: UsageRecord) -> Item:
    item: Item = {
        "epoch": encode_number(record.commit_sequence),
        "request_id": {"S": record.request_id} if record.request_id else {"NULL": True},
        "model": {"S": record.model},
        "endpoint": {"S": record.endpoint},
        "status": {"S": record.status},
        "prompt_tokens": encode_number(record.usage.prompt_tokens),
        "cached_tokens": encode_number(record.usage.cached_tokens),
        "completion_tokens": encode_number(record.usage.completion_tokens),
        "reasoning_tokens": encode_number(record.usage.reasoning_tokens),
        "cost": encode_number(record.cost),
        "calls": encode_number(record.calls),
    }
    if record.key:
        item["key_name"] = {"S": record.key}
    if record.price:
        item["price"] = {"S": encode_price(record.price)}
    if record.waived_cost:
        item["waived_cost"] = encode_number(record.waived_cost)
    if record.search_cost:
        item["search_cost"] = encode_number(record.search_cost)
    return item
