"""Rate-limits an account's free calls, such as GETs, to bound their cost to the operator.

One small item per account and kind of call counts the current minute. The limit is approximate:
concurrent writers may lose an increment when a new minute starts.
"""

from collections.abc import Callable
from typing import Literal

from shannon_gateway import errors
from shannon_gateway.clients import Table, UpdateBuilder, encode_number
from shannon_gateway.ledger.authentication import ParsedApiKey

CALLS_PER_MINUTE = 1200
RECORDS_PER_CALL = 200  # reading this many records counts as one more call

_MAX_CACHED_REJECTIONS = 1000


class ReadRateLimiter:
    """Limits one `kind` of call. Cancellations are separate, so polling cannot block them."""

    def __init__(
        self, table: Table, kind: Literal["reads", "cancels"], clock: Callable[[], float]
    ) -> None:
        self._table = table
        self._sk = f"counted#{kind}"
        self._clock = clock
        self._rejected_until: dict[ParsedApiKey, int] = {}

    def check_cached_rejection(self, api_key: ParsedApiKey) -> None:
        """Raise the 429 without a table call if a cached rejection of `api_key` is current."""
        if (retry_after := self._rejected_until.get(api_key, 0) - int(self._clock())) > 0:
            raise errors.make_rate_limit_error(min(retry_after, 60))

    def admit_call(self, api_key: ParsedApiKey) -> None:
        """Count one call for the account of `api_key`, or raise the 429 if it is at the limit."""
        now, key = int(self._clock()), (api_key.account_id, self._sk)
        update = UpdateBuilder().add("used", one=1).require("used < :most", most=CALLS_PER_MINUTE)
        update.require("began > :minute_ago", minute_ago=now - 60)
        succeeded, item, _ = self._table.update_and_get_item(key, **update.build_expressions())
        if succeeded:
            return
        item = item or self._table.get_item(key)
        window_start, used = (int(item[name]["N"]) if item else 0 for name in ("began", "used"))
        if (
            carried_over := used - max(0, now - window_start) // 60 * CALLS_PER_MINUTE
        ) < CALLS_PER_MINUTE:
            self._table.put_item(
                key, {"began": encode_number(now), "used": encode_number(max(0, carried_over) + 1)}
            )
            return
        if len(self._rejected_until) >= _MAX_CACHED_REJECTIONS:
            self._rejected_until.clear()
        self._rejected_until[api_key] = max(now + 1, window_start + used // CALLS_PER_MINUTE * 60)
        self.check_cached_rejection(api_key)

    def charge_records(self, account_id: str, record_count: int) -> None:
        """Count `record_count` records after a call. Any excess carries over to later minutes."""
        if calls := record_count // RECORDS_PER_CALL:
            update = UpdateBuilder().add("used", calls=calls)
            self._table.update_item((account_id, self._sk), **update.build_expressions())
