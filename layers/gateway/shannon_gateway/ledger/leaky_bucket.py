"""Limits work that the operator pays for and the client does not: searches and media function time.

Each kind has a leaky bucket per account. Unpaid work adds seconds to it, it drains in real time,
and no such work starts while it is full. The account stores only the time at which it is empty.
"""

import math

from shannon_gateway.ledger import account_updates
from shannon_gateway.ledger.account import Account, BucketName
from shannon_gateway.ledger.repository import AccountRepository

SECONDS_PER_SEARCH = 60  # the `retry-after` of a starting model, so such retries never fill it

_MAX_LEVEL_SECONDS: dict[BucketName, int] = {  # the highest level at which work may start
    "search": 29 * SECONDS_PER_SEARCH,
    "media": 3600,
}


def calculate_retry_seconds(account: Account, bucket: BucketName, now: float) -> int:
    """Return the seconds until `bucket` of `account` admits more work, or 0."""
    return max(0, math.ceil(_calculate_level(account, bucket, now) - _MAX_LEVEL_SECONDS[bucket]))


def add_seconds(
    repository: AccountRepository, account: Account, bucket: BucketName, seconds: float, now: int
) -> None:
    """Add `seconds` to `bucket`, or drain it if they are negative. A retried write may apply twice.

    `account` may be stale. It only selects the first update to try, and limits the draining.
    """
    level = _calculate_level(account, bucket, now)
    if not (seconds := max(seconds, -level)):
        return
    extend = account_updates.extend_bucket(bucket, now, seconds)
    restart = account_updates.restart_bucket(bucket, now, seconds)
    # Another request may restart the bucket between two updates.
    updates = [extend, restart, extend] if level else [restart, extend]
    for update in updates if seconds > 0 else [extend]:
        if repository.update_account(account.id, update):
            return


def _calculate_level(account: Account, bucket: BucketName, now: float) -> float:
    return max(0, account.bucket_empty_at.get(bucket, 0) - now)
