"""Loads attachment bytes from data URLs and HTTP URLs."""

import base64
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from shannon_gateway.attachments.limits import UnreadableError
from shannon_media.download import Downloader

_PARALLEL_DOWNLOADS = 8


def load_urls(urls: Sequence[str], downloader: Downloader) -> Generator[bytes, None, None]:
    """Yield the bytes of each of `urls` in order, downloading them concurrently."""
    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        downloads = {
            url: pool.submit(downloader.fetch_url, url)
            for url in dict.fromkeys(url for url in urls if not _is_data_url(url))
        }
        for url in urls:
            yield _decode_data_url(url) if _is_data_url(url) else downloads[url].result()
    finally:
        downloader.cancel()
        pool.shutdown(wait=False, cancel_futures=True)


def _is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def _decode_data_url(url: str) -> bytes:
    """Decode the base64 data URL `url`.

    Accept whitespace, percent-encoding, the URL-safe alphabet and missing padding.
    """
    header, _, data = url.partition(",")
    if not header.rstrip().lower().endswith(";base64"):
        raise UnreadableError("a data URL must have the form data:<type>;base64,<data>")
    if _is_data_url(data):  # the client sent a data URL in a bare base64 field
        data = data.partition(",")[2]
    encoded = "".join(unquote(data).split()).rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True)
    except ValueError:
        raise UnreadableError("the data is not valid base64") from None
