"""Maps the exceptions of third-party parsers to attachment errors."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anydoc

from shannon_gateway.attachments.limits import TooLargeError, UnreadableError, make_encrypted_error


@contextmanager
def translate_library_errors(data: bytes) -> Iterator[None]:
    """Re-raise a parser's exception as an encrypted, too-large or damaged error for `data`.

    Not every parser distinguishes these cases, so `data` is parsed again with anydoc.
    """
    try:
        yield
    except (UnreadableError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic does not derive from Exception
        if "limit exceeded" in str(error):  # calamine allocates a sheet's entire cell range
            raise _make_too_large_error() from None
        with suppress(anydoc.MalformedError, anydoc.MissingPartError, anydoc.UnsupportedError):
            _check_encryption_and_limits(data)
        raise UnreadableError("the file is damaged or incomplete") from error


def _check_encryption_and_limits(data: bytes) -> None:
    try:
        anydoc.to_document(data)
    except anydoc.EncryptedError:
        raise make_encrypted_error() from None
    except anydoc.ResourceLimitError:
        raise _make_too_large_error() from None


def _make_too_large_error() -> TooLargeError:
    return TooLargeError(
        "the file's size or nesting exceeds the limit for its format; "
        "save it as .docx, .xlsx or .pptx"
    )
