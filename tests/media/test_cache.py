"""The media function's result cache."""

import pytest

from shannon_gateway.attachments import limits
from shannon_media import documents, handler, images
from shannon_media.cache import ResultCache
from tests.media.files import (
    extract_lines,
    get_rejection,
    invoke_handler,
    make_noise_image,
    save_to_bytes,
)
from tests.media.pdfs import draw_text, make_pdf
from tests.media.public_site import patch_public_hosts
from tests.support.web_site import serve_web_site

REPORT = make_pdf([draw_text(50, 700, "Sales") + "q 60 0 0 60 500 760 cm /I Do Q"])
PHOTOS = [save_to_bytes(make_noise_image(seed, (200, 200)), "PNG") for seed in range(2)]


@pytest.fixture(autouse=True)
def uncached_calls(monkeypatch):
    """Reset the cache, and return a list that records each read or shrink call by name."""
    calls = []

    def record_calls(module, name):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: calls.append(name) or original(*args))

    for module, name in [
        (documents, "read_document"),
        (images, "read_image"),
        (images, "shrink_image"),
    ]:
        record_calls(module, name)
    monkeypatch.setattr(handler, "_result_cache", ResultCache())
    return calls


def test_repeated_request_is_served_from_the_cache(uncached_calls):
    first = invoke_handler(REPORT, *PHOTOS, account="a", budget_bytes=100_000)
    assert uncached_calls == ["read_document"] + ["read_image"] * 2 + ["shrink_image"] * 2
    uncached_calls.clear()
    assert invoke_handler(REPORT, *PHOTOS, account="a", budget_bytes=100_000) == first
    assert uncached_calls == []


def test_cache_is_isolated_by_account(uncached_calls):
    for account in ("a", "b", None, None):
        invoke_handler(REPORT, account=account)
    assert len(uncached_calls) == 4


@pytest.mark.parametrize(
    "change",
    [
        {"budget_bytes": 6_000_000},
        {"budget_bytes": 40_000},
        {"budget_bytes": 300},
        {"supports_images": False},
        {"filename": "b"},
        {"kind": "text"},
        {"kind": "image"},
    ],
    ids=str,
)
def test_cached_and_uncached_results_are_equal(change):
    invoke_handler(REPORT, *PHOTOS, account="a", budget_bytes=100_000)
    options = {"budget_bytes": 100_000} | change
    for files in ([REPORT], [REPORT, *PHOTOS]):
        assert invoke_handler(*files, account="a", **options) == invoke_handler(*files, **options)


def test_cached_file_still_consumes_the_byte_budget():
    assert "parts" in invoke_handler(b"a" * 500, account="a", budget_bytes=1000)
    assert get_rejection(b"a" * 500, b"a" * 500, account="a", budget_bytes=1000).startswith("413")


def test_changed_content_at_the_same_url_is_read_again(monkeypatch):
    patch_public_hosts(monkeypatch.setattr)
    with serve_web_site() as site:
        for content in ("old", "new"):
            site.pages["/file"] = (200, content.encode())
            assert extract_lines(f"http://files.test:{site.server_port}/file", account="a") == [
                content
            ]


def test_cache_is_bounded_and_evicts_least_recently_used(uncached_calls, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_MAX_BYTES", 250_000)
    monkeypatch.setattr(handler, "_result_cache", ResultCache())
    files = {name: name.encode() * 100_000 for name in "abc"} | {"x": b"x" * 300_000}

    def is_cached(name):
        uncached_calls.clear()
        assert "parts" in invoke_handler(files[name], account="a")
        return not uncached_calls

    assert [name for name in "abacabxx" if is_cached(name)] == ["a", "a"]
