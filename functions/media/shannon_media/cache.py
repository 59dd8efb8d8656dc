"""An in-memory LRU cache of extraction results, since each chat turn resends its attachments.

The key is a digest of the account id and of every input that the result depends on. Accounts never
share entries, so response time does not reveal what another account has sent.
"""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import orjson
from cachetools import TTLCache

from shannon_gateway.attachments import limits
from shannon_media.extracted_content import ContentPart
from shannon_media.images import EncodedImage

_OVERHEAD_BYTES = 1024  # per entry with its key, and per part


@dataclass(frozen=True, slots=True)
class ExtractionResult:
    parts: Sequence[ContentPart]
    spent_bytes: int = 0  # consumed from the request's byte budget


def _estimate_size_bytes(result: ExtractionResult) -> int:
    contents = (part.data if isinstance(part, EncodedImage) else part for part in result.parts)
    return _OVERHEAD_BYTES + sum(_OVERHEAD_BYTES + sys.getsizeof(part) for part in contents)


class ResultCache:
    """A size-bounded TTL cache, keyed by account, content and options."""

    def __init__(self) -> None:
        self._results: TTLCache[bytes, ExtractionResult] = TTLCache(
            limits.CACHE_MAX_BYTES, limits.CACHE_TTL_SECONDS, getsizeof=_estimate_size_bytes
        )

    def get_or_compute(
        self,
        account_id: str | None,
        content: bytes,
        options: object,
        compute: Callable[[], ExtractionResult],
    ) -> ExtractionResult:
        """Return the cached result for `content`, calling `compute` on a miss.

        `options` holds every other input of `compute` and must be JSON-serializable. Nothing is
        cached if `account_id` is None.
        """
        if account_id is None:
            return compute()
        digest = hashlib.sha256(orjson.dumps([account_id, options]))
        digest.update(content)
        key = digest.digest()
        result = self._results.get(key) or compute()
        if _estimate_size_bytes(result) <= self._results.maxsize:
            self._results[key] = result  # resets the entry's TTL
        return result
