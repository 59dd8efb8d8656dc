"""The media function's per-request limits, and the errors for a rejected attachment."""

import copy
import time

MIB = 2**20

MEMORY_MB = 2048
TIMEOUT_SECONDS = 60  # Lambda's timeout; the two below expire first, with a specific error
READ_TIMEOUT_SECONDS = 50
FETCH_TIMEOUT_SECONDS = 20
MAX_REQUEST_SECONDS = READ_TIMEOUT_SECONDS + TIMEOUT_SECONDS  # the last batch's start and duration
USD_PER_SECOND = MEMORY_MB / 1024 * 0.0000133334  # Lambda's price per GB-second on arm64

MAX_ATTACHMENTS = 600
MAX_FILE_BYTES = 32 * MIB
MAX_FETCHED_BYTES = 128 * MIB
MAX_REDIRECTS = 5
MAX_PIXELS = 120_000_000
MAX_PAGES = 2000
MAX_UNPACKED_BYTES = 256 * MIB
MAX_XML_BYTES = 64 * MIB  # per XML part that is parsed in memory; sheets are streamed
MAX_FIGURES = 50  # images per document, excluding scanned pages

CACHE_MAX_BYTES = 256 * MIB
CACHE_TTL_SECONDS = 3600


class UnreadableError(Exception):
    """An attachment cannot be read. The message is a clause that follows the attachment's path."""

    status = 400


class TooLargeError(UnreadableError):
    status = 413


def make_encrypted_error() -> UnreadableError:
    return UnreadableError("the file is encrypted; save a copy without a password")


def make_unsupported_error(description: str) -> UnreadableError:
    return UnreadableError(
        f"the file is {description}, which cannot be read; "
        "send a PDF, a Word, PowerPoint or Excel file, an image or text"
    )


class Budget:
    """Tracks a request's remaining bytes and time, so that an oversized request fails early."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.remaining_bytes = max_bytes
        self._deadline = time.monotonic() + READ_TIMEOUT_SECONDS

    def copy(self) -> "Budget":
        return copy.copy(self)

    def consume_bytes(self, size_bytes: int) -> None:
        self.check_limits(size_bytes)
        self.remaining_bytes -= size_bytes

    def check_limits(self, size_bytes: int = 0) -> None:
        if size_bytes > self.remaining_bytes:
            raise TooLargeError(
                f"even with images scaled down, the attachments need more than the "
                f"{max(self._max_bytes, 0):,} bytes left of the backend's 6 MiB request limit"
            )
        if time.monotonic() > self._deadline:
            raise TooLargeError(
                f"reading takes longer than the limit of {READ_TIMEOUT_SECONDS} seconds"
            )
