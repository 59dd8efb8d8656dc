"""Writes, reads and deletes stored responses in S3."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from shannon_gateway import errors
from shannon_gateway.response_store.bucket import Bucket, NoSuchKeyError
from shannon_gateway.response_store.encryption import Header, ResponseCipher, Section

_PREFIX_BYTES = 16 * 2**10  # enough to read most responses in one call
_PARALLEL_READS = 16
_DAY_SECONDS = 86_400
_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")


class ResponseNotFoundError(Exception):
    """The response was never stored for this account, was deleted, or has expired."""

    def __init__(self, secret: str) -> None:
        super().__init__()  # so that no traceback shows the secret
        self.secret = secret


@dataclass(slots=True)
class _ObjectRead:
    secret: str
    cipher: ResponseCipher
    last_section: Section
    prefix: bytes = b""  # the result of the first range request
    needed_bytes: int = 0


class ResponseStore:
    """Stores responses in a bucket, keyed by account id and the secret in the response id."""

    def __init__(self, bucket: Bucket, retention_days: int) -> None:
        self._bucket = bucket
        self._retention_seconds = retention_days * _DAY_SECONDS

    def write_response(self, account_id: str, secret: str, sections: Sequence[bytes]) -> None:
        cipher = ResponseCipher(account_id, secret)
        self._bucket.put_object(
            cipher.object_key, cipher.encrypt_sections(sections, int(time.time()))
        )

    def read_responses(
        self, account_id: str, last_sections: Mapping[str, Section], max_bytes: int | None = None
    ) -> dict[str, list[bytes]]:
        """Return the decrypted sections of each secret in `last_sections`, up to the given one.

        Prefixes are fetched first, so the headers' total size is checked against `max_bytes` before
        the remainders are downloaded.
        """
        reads = [
            _ObjectRead(s, ResponseCipher(account_id, s), last) for s, last in last_sections.items()
        ]
        _map_in_parallel(self._read_prefix, reads)
        if max_bytes is not None and sum(r.needed_bytes for r in reads) > max_bytes:
            raise make_history_too_large_error(max_bytes)
        incomplete_reads = [read for read in reads if len(read.prefix) < read.needed_bytes]
        decrypted = dict(_map_in_parallel(self._read_remainder, incomplete_reads))
        return {
            r.secret: decrypted.get(r.secret) or r.cipher.decrypt_sections(r.prefix, r.last_section)
            for r in reads
        }

    def delete_response(self, account_id: str, secret: str) -> None:
        read = _ObjectRead(secret, ResponseCipher(account_id, secret), Section.OUTPUT)
        self._read_prefix(read)  # raises if missing; S3's delete would succeed
        self._bucket.delete_object(read.cipher.object_key)

    def _read_prefix(self, read: _ObjectRead) -> None:
        data = self._fetch_range(read, 0, _PREFIX_BYTES)
        header = Header.from_bytes(data)
        # S3 lifecycle deletion lags by days, so check the expiry here.
        if time.time() >= header.stored_at + self._retention_seconds:
            raise ResponseNotFoundError(read.secret)
        read.needed_bytes = header.get_end_offset(read.last_section)
        read.prefix = data[: read.needed_bytes]

    def _read_remainder(self, read: _ObjectRead) -> tuple[str, list[bytes]]:
        data = read.prefix + self._fetch_range(read, len(read.prefix), read.needed_bytes)
        return read.secret, read.cipher.decrypt_sections(data, read.last_section)

    def _fetch_range(self, read: _ObjectRead, start: int, end: int) -> bytes:
        try:
            return self._bucket.get_object_range(read.cipher.object_key, start, end)
        except NoSuchKeyError:
            raise ResponseNotFoundError(read.secret) from None


def make_history_too_large_error(max_bytes: int) -> errors.ApiError:
    return errors.make_too_large_error(
        f"A request may continue or refer to at most {max_bytes // 2**20} MiB of stored items"
    )


def _map_in_parallel(
    call: Callable[[_Argument], _Result], arguments: Sequence[_Argument]
) -> list[_Result]:
    """Map `call` over `arguments` in threads. The first error cancels the pending calls."""
    if len(arguments) < 2:
        return [call(argument) for argument in arguments]
    from concurrent.futures import ThreadPoolExecutor  # lazy: writes do not need it

    with ThreadPoolExecutor(_PARALLEL_READS) as executor:
        return list(executor.map(call, arguments))
