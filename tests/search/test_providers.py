import gzip
import json
import logging
from urllib.parse import parse_qs, urlsplit

import pytest
from pydantic import ValidationError

from shannon_gateway.clients.aws import AwsClients
from shannon_gateway.config import Search
from shannon_gateway.conversation import SearchTool
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Source
from shannon_gateway.search import providers
from shannon_gateway.search.providers import create_provider
from tests.support.log_lines import get_log_text
from tests.support.web_site import serve_web_site

BRAVE_PATH = "/res/v1/web/search"
HIT = {"title": "Q&amp;A", "url": "https://example.com/", "description": "It&#x27;s here"}
BRAVE_RESPONSE = {"type": "search", "web": {"results": [HIT]}}


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "key-from-environment")
    monkeypatch.setattr(providers, "RATE_LIMIT_BACKOFF_SECONDS", 0)
    with serve_web_site() as server:
        yield server


def make_provider(site, name, **config):
    return create_provider(
        Search(provider=name, url=site.url, **config), AwsClients({"secretsmanager": site.url})
    )


def test_wikipedia_error_with_status_200_is_a_failure(site):
    site.pages["/w/api.php"] = (200, {"error": {"code": "cirrussearch-too-busy-error"}})
    with pytest.raises(ApiError) as exc_info:
        make_provider(site, "wikipedia").search_web("q")
    assert "returned an error" in exc_info.value.message


def test_brave_sends_query_and_key_and_parses_gzipped_results(site):
    site.pages[BRAVE_PATH] = (
        200,
        gzip.compress(json.dumps(BRAVE_RESPONSE).encode()),
        {"Content-Encoding": "gzip"},
    )
    sources = make_provider(site, "brave", key_secret="only-on-aws").search_web("a&b=ü")
    assert sources == [Source(1, "Q&A", "https://example.com/", "It's here")]
    [request] = site.requests
    assert parse_qs(urlsplit(request.path).query)["q"] == ["a&b=ü"]
    assert request.headers["X-Subscription-Token"] == "key-from-environment"


def test_brave_key_is_read_from_secrets_manager_once_on_lambda(site, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "api")
    brave = make_provider(site, "brave", key_secret="brave")
    with pytest.raises(ApiError) as exc_info:
        brave.search_web("q")
    assert "could not read its key" in exc_info.value.message
    site.requests.clear()
    site.pages = {"/": (200, {"SecretString": "stored-key\n"}), BRAVE_PATH: (200, BRAVE_RESPONSE)}
    assert brave.search_web("one") == brave.search_web("two")
    assert [request.headers["X-Subscription-Token"] for request in site.requests] == [
        None,
        "stored-key",
        "stored-key",
    ]


def test_searxng_command_prefixes_are_stripped_from_query(site):
    site.pages["/search"] = (
        200,
        {"results": [{"title": "T", "url": "https://e.com", "content": None}]},
    )
    assert make_provider(site, "searxng").search_web("!!g css !important :de a<b") == [
        Source(1, "T", "https://e.com", "")
    ]
    [request] = site.requests
    assert request.path == "/search"
    assert parse_qs(request.body.decode()) == {"q": ["g css important de a<b"], "format": ["json"]}


def test_empty_results_are_not_an_error(site):
    site.pages = {
        BRAVE_PATH: (200, {"type": "search"}),
        "/search": (200, {"results": [], "unresponsive_engines": []}),
    }
    assert (
        make_provider(site, "brave").search_web("q")
        == make_provider(site, "searxng").search_web("q")
        == []
    )


@pytest.mark.parametrize(
    "first", [lambda request: request.write_response(429), lambda request: None]
)
def test_rate_limit_or_closed_connection_is_retried(site, first):
    site.pages[BRAVE_PATH] = lambda request: (
        first(request) if len(site.requests) == 1 else request.write_response(200, BRAVE_RESPONSE)
    )
    assert len(make_provider(site, "brave").search_web("q")) == 1


def wait_for_disconnect(request):
    request.rfile.read(1)


@pytest.mark.parametrize(
    ("name", "page", "reason"),
    [
        ("brave", (422, {"type": "ErrorResponse"}), "status 422"),
        ("brave", (429,), "status 429"),
        ("brave", (302, b"", {"Location": "/elsewhere"}), "status 302"),
        ("brave", (200, {"type": "ErrorResponse"}), "could not be parsed"),
        ("brave", (200, b" " * 3_000_000), "too long"),
        ("brave", wait_for_disconnect, "did not respond"),
        ("searxng", (403,), "status 403"),
        ("searxng", (200, b"<html>"), "could not be parsed"),
        ("searxng", (200, {"results": [7]}), "could not be parsed"),
        ("searxng", (200, {"results": [], "unresponsive_engines": [["a", "timeout"]]}), "engines"),
    ],
    ids=range(10),
)
def test_provider_failure_returns_502_without_leaking_query(
    site, monkeypatch, caplog, name, page, reason
):
    caplog.set_level(logging.INFO)
    if page is wait_for_disconnect:
        monkeypatch.setattr(providers, "TIMEOUT_SECONDS", 0.1)
    site.pages = {BRAVE_PATH: page, "/search": page}
    with pytest.raises(ApiError) as exc_info:
        make_provider(site, name).search_web("confidential")
    assert (exc_info.value.status, exc_info.value.cause) == (502, "search")
    assert reason in exc_info.value.message
    assert "confidential" not in exc_info.value.message + get_log_text(caplog)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"url": "search.example.com"},
        {"url": "https://e.com/search?q="},
        {"url": "https://e.com", "key_secret": "k"},
    ],
)
def test_invalid_searxng_config_is_rejected(config):
    with pytest.raises(ValidationError, match="expected"):
        Search(provider="searxng", **config)


def test_searxng_answers_and_infoboxes_become_first_sources(site):
    infobox = {
        "infobox": "Lyon",
        "id": "https://en.wikipedia.org/wiki/Lyon",
        "content": "A city.",
        "attributes": [{"label": "Population", "value": "520774"}, {"label": "Flag", "image": {}}],
    }
    answers = [
        {"answer": "Your IP is: 10.0.0.1", "url": None},
        {"answer": "1 EUR = 1.1 USD", "url": "https://rates.example/"},
        "an answer as older versions give it",
    ]
    response = {"results": [], "infoboxes": [infobox], "answers": answers}
    site.pages["/search"] = (200, response | {"unresponsive_engines": [["a", "timeout"]]})
    assert make_provider(site, "searxng").search_web("Lyon") == [
        Source(1, "https://rates.example/", "https://rates.example/", "1 EUR = 1.1 USD"),
        Source(2, "Lyon", infobox["id"], "A city. Population: 520774."),
    ]


@pytest.mark.parametrize(
    ("query", "language"),
    [
        ("Who is the mayor of São Paulo?", "en"),
        ("What does 東京 mean in Japanese?", "en"),
        ("rust E0502", "en"),
        ("Los Angeles weather", "en"),
        ("Wie hoch ist die Zugspitze?", "de"),
        ("Qui est le maire de Lyon ?", "fr"),
        ("¿Cuál es la capital de Perú?", "es"),
        ("Qual é a população do Brasil?", "pt-br"),
        ("東京の天気", "jp"),
        ("北京今天的天气", "zh-hans"),
        ("臺灣的天氣", "zh-hant"),
        ("서울 날씨", "ko"),
        ("погода в Москве", "ru"),
        ("погода в Києві", "uk"),
    ],
)
def test_brave_request_includes_detected_language(site, query, language):
    site.pages[BRAVE_PATH] = (200, BRAVE_RESPONSE)
    make_provider(site, "brave").search_web(query)
    assert parse_qs(urlsplit(site.requests[0].path).query)["search_lang"] == [language]


URLS = [
    "https://example.com/blog/1",
    "https://Docs.Example.com./blogs",
    "https://notexample.com/",
    "https://example.com@other.example/",
    "https://xn--bcher-kva.example/",
]


@pytest.mark.parametrize(
    ("tool", "expected_indexes"),
    [
        (SearchTool(["example.com"]), [0, 1]),
        (SearchTool(["https://EXAMPLE.com/blog/", "bücher.example"]), [0, 4]),
        (SearchTool(["*.example.com"], ["docs.example.com"]), [0]),
        (SearchTool([], ["example.com", "other.example"]), [2, 4]),
    ],
)
def test_domain_lists_filter_provider_results(site, tool, expected_indexes):
    site.pages["/search"] = (200, {"results": [{"url": url} for url in URLS]})
    sources = make_provider(site, "searxng").search_web("q", tool)
    assert [source.url for source in sources] == [URLS[n] for n in expected_indexes]


def test_allowed_domains_become_site_operators_within_query_limits(site):
    site.pages[BRAVE_PATH] = (200, BRAVE_RESPONSE)
    make_provider(site, "brave").search_web("word " * 50, SearchTool(["a.example", "b.example/x"]))
    [query] = parse_qs(urlsplit(site.requests[0].path).query)["q"]
    assert query == "word " * 47 + "site:a.example OR site:b.example"


def test_invalid_domain_entry_is_rejected(site):
    with pytest.raises(ApiError) as exc_info:
        make_provider(site, "brave").search_web("q", SearchTool([], ["a.example, b.example"]))
    assert (exc_info.value.status, site.requests) == (400, [])
