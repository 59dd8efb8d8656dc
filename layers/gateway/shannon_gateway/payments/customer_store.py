"""Stores the gateway's tag and each account's Stripe customer ids in the table.

One Stripe account may serve several gateways and other products. So every object that a gateway
creates has its random tag, and it ignores objects without that tag.
"""

import secrets
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from shannon_gateway.clients import Key, Table
from shannon_gateway.payments.connection import SetupError

_TAG_KEY = ("payments", "tag")
_LIVE_MARKER_KEY = ("payments", "live")


class CustomerIds(NamedTuple):
    """An account's current and past Stripe customers. A past one may still have paid time."""

    current: str = ""
    history: tuple[str, ...] = ()  # newest first


class CustomerStore:
    """Stores customer ids, and formats and parses the tagged ids and metadata of Stripe objects."""

    def __init__(self, table: Table, *, live: bool) -> None:
        self._table = table
        self._mode = "live" if live else "test"

    def create_tag(self, tag: str | None = None) -> None:
        """Store `tag`, or a random one, for this gateway, unless one exists."""
        self._table.put_if_absent(_TAG_KEY, {"tag": {"S": tag or f"gw{secrets.token_hex(6)}"}})

    def find_tag(self) -> str | None:
        item = self._table.get_item(_TAG_KEY)
        return item["tag"]["S"] if item else None

    @cached_property
    def tag(self) -> str:
        if tag := self.find_tag():
            return tag
        raise SetupError("Stripe is not set up yet. Run `shannon-gateway payments setup`.")

    def mark_gateway_live(self) -> None:
        """Permanently disable test mode for this gateway."""
        self._table.put_if_absent(_LIVE_MARKER_KEY, {})

    def is_mode_disabled(self) -> bool:
        """Return whether this store is for test mode, and the gateway has gone live."""
        return self._mode == "test" and self._table.get_item(_LIVE_MARKER_KEY) is not None

    def filter_test_accounts(self, account_ids: Sequence[str]) -> list[str]:
        """Return those of `account_ids` that have ever had a customer in test mode."""
        ids_by_key = {self._get_item_key(account_id)[0]: account_id for account_id in account_ids}
        items = self._table.get_items([(partition_key, "test") for partition_key in ids_by_key])
        return sorted(ids_by_key[item["pk"]["S"]] for item in items)

    def build_metadata(self, entries: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return Stripe metadata with the gateway's tag and `entries`."""
        return {"gateway": self.tag, **(entries or {})}

    def parse_account_id(self, metadata: Mapping[str, str]) -> str | None:
        return metadata.get("account_id") if metadata.get("gateway") == self.tag else None

    @property
    def credit_product_id(self) -> str:
        return f"{self.tag}_credit"

    def format_plan_product_id(self, plan: str) -> str:
        """Return the product id of `plan`, hex-encoded because ids allow fewer characters."""
        return f"{self.tag}_plan_{plan.encode().hex()}"

    def parse_plan_name(self, product: str) -> str | None:
        name = product.removeprefix(self.format_plan_product_id(""))
        return None if name == product else bytes.fromhex(name).decode()

    def format_price_lookup_key(self, plan: str, monthly_usd: Decimal) -> str:
        """Return a lookup key with `monthly_usd` in it, so a charge matches the shown price."""
        return f"{self.format_plan_product_id(plan)}_{int(monthly_usd * 100)}"

    def get_customer_ids(self, account_id: str) -> CustomerIds:
        if item := self._table.get_item(self._get_item_key(account_id)):
            return CustomerIds(item["customer"]["S"], tuple(item["ever"]["S"].split()))
        return CustomerIds()

    def replace_customer(self, account_id: str, expected: CustomerIds, customer: str) -> None:
        """Set the current `customer` ("" for none), unless the history differs from `expected`."""
        history = tuple(filter(None, (customer, *expected.history)))
        self.set_customer_ids(account_id, expected, CustomerIds(customer, history))

    def set_customer_ids(self, account_id: str, expected: CustomerIds, ids: CustomerIds) -> None:
        """Store `ids`, unless the stored history differs from that of `expected`."""
        self._table.put_item(
            self._get_item_key(account_id),
            {"customer": {"S": ids.current}, "ever": {"S": " ".join(ids.history)}},
            ConditionExpression="attribute_not_exists(pk) OR ever = :known",
            ExpressionAttributeValues={":known": {"S": " ".join(expected.history)}},
        )

    def _get_item_key(self, account_id: str) -> Key:
        return f"payments#{account_id}", self._mode


def has_stripe_customer(table: Table, account_id: str) -> bool:
    """Return whether the account has a customer in live or test mode, without calling Stripe."""
    return any(
        CustomerStore(table, live=live).get_customer_ids(account_id).current
        for live in (True, False)
    )
