"""The search providers' clients. A query is prompt text, so no error contains it or its URL."""

import html
import os
import re
import string
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from urllib.parse import quote, urlencode

import orjson
import urllib3
from botocore.exceptions import BotoCoreError, ClientError

from shannon_gateway import errors
from shannon_gateway.clients import AwsClients, SecretError, retry_closed_connection
from shannon_gateway.config import Search
from shannon_gateway.conversation import JsonObject, SearchTool
from shannon_gateway.events import Source
from shannon_gateway.search.domains import DomainFilter
from shannon_gateway.search.language import detect_brave_language
from shannon_gateway.search.query import MAX_CHARACTERS
from shannon_gateway.search.results import MAX_RESULTS, to_sources

BRAVE_URL = "https://api.search.brave.com"
WIKIPEDIA_URL = "https://en.wikipedia.org"
TIMEOUT_SECONDS = 10.0
RATE_LIMIT_BACKOFF_SECONDS = 1.0  # Brave's and AgentCore's rate limits are per second
MAX_RESPONSE_BYTES = 2 * 2**20
_BRAVE_MAX_RESULTS = 20
_AGENTCORE_MAX_RESULTS = 25
_AGENTCORE_MAX_DOMAINS = 100
_FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}

# SearXNG parses a word with one of these prefixes as a command: `!!g` redirects to Google.
_SEARXNG_COMMAND = re.compile(r"(?<!\S)[!:<]+")
# Wikipedia's search syntax: phrases, wildcards, keywords such as `insource:`, and negation.
_WIKIPEDIA_OPERATOR = re.compile(r'["*?~:\\]|(?<!\w)[-!]+|\b(?:AND|OR|NOT)\b|&&|\|\|')
# AgentCore rejects the whole request if one domain has another form.
_AGENTCORE_DOMAIN = re.compile(r"(?!-)[a-z0-9-]{1,63}(?<!-)(\.(?!-)[a-z0-9-]{1,63}(?<!-))*")


class Provider(ABC):
    """A search engine's API."""

    max_query_characters = MAX_CHARACTERS

    def sanitize_query(self, query: str) -> str:
        """Return `query` without the provider's operators. An empty result is never sent."""
        return query.strip()

    def search_web(self, query: str, tool: SearchTool | None = None) -> list[Source]:
        if not (query := self.sanitize_query(query)):
            return []
        domains = DomainFilter(tool or SearchTool())
        try:
            results = self._fetch_results(query, domains)
            return to_sources(result for result in results if domains.is_url_allowed(result[1]))
        except (urllib3.exceptions.HTTPError, BotoCoreError):
            raise _make_search_error("the provider did not respond") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _make_search_error("the provider's response could not be parsed") from None

    @abstractmethod
    def _fetch_results(self, query: str, domains: DomainFilter) -> list[tuple[str, str, str]]:
        """Return the title, URL and snippet of each result for `query`, in rank order."""


class AgentCore(Provider):
    """Amazon Bedrock AgentCore Web Search, called with the function's role."""

    max_query_characters = 200

    def __init__(self, aws: AwsClients) -> None:
        self._aws = aws

    def _fetch_results(self, query: str, domains: DomainFilter) -> list[tuple[str, str, str]]:
        parameters: JsonObject = {
            "webSearchId": "web-search.v1",
            "searchQuery": query,
            "maxResults": _AGENTCORE_MAX_RESULTS,  # some have no URL, and cannot be cited
        }
        if domain_filter := _build_agentcore_domain_filter(domains):
            parameters["filters"] = {"domainFilter": domain_filter}
        try:
            response = self._invoke_with_retry(parameters)
        except ClientError as error:  # its message may quote the query
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise _make_search_error(f"the provider returned status {status}") from None
        return [
            (hit.get("title", ""), hit.get("url", ""), hit["text"]) for hit in response["results"]
        ]

    def _invoke_with_retry(self, parameters: JsonObject) -> JsonObject:
        """Call InvokeWebSearch, retrying once after throttling or a stale connection."""
        client = self._aws.get_client("bedrock-agentcore")

        def invoke_web_search() -> JsonObject:
            response: JsonObject = client.invoke_web_search(**parameters)
            return response

        try:
            return retry_closed_connection(invoke_web_search)
        except client.exceptions.ThrottlingException:
            time.sleep(RATE_LIMIT_BACKOFF_SECONDS)
            return invoke_web_search()


def _build_agentcore_domain_filter(domains: DomainFilter) -> dict[str, list[str]]:
    """Return the rules of `domains` that AgentCore can apply. The results are filtered again."""
    include, exclude = (
        [host for host in hosts if _AGENTCORE_DOMAIN.fullmatch(host)]
        for hosts in (domains.allowed_hosts, domains.blocked_hosts)
    )
    if include != domains.allowed_hosts or len(include) > _AGENTCORE_MAX_DOMAINS:
        include = []  # a partial list would exclude allowed domains
    lists = {"include": include, "exclude": exclude[:_AGENTCORE_MAX_DOMAINS]}
    return {name: hosts for name, hosts in lists.items() if hosts}


class _HttpProvider(Provider):
    def __init__(self) -> None:
        self._http = urllib3.PoolManager(retries=False, maxsize=32)

    def _request_json(
        self, method: str, url: str, fields: dict[str, str], headers: dict[str, str]
    ) -> JsonObject:
        def send_request() -> urllib3.BaseHTTPResponse:
            return self._http.request(
                method,
                url if method == "POST" else f"{url}?{urlencode(fields)}",
                body=urlencode(fields) if method == "POST" else None,
                headers={"Accept": "application/json", "Accept-Encoding": "gzip", **headers},
                timeout=urllib3.Timeout(total=TIMEOUT_SECONDS),
                preload_content=False,
            )

        status, body = _send_with_retry(send_request)
        if status != 200:
            raise _make_search_error(f"the provider returned status {status}")
        response: JsonObject = orjson.loads(body)
        return response


class Wikipedia(_HttpProvider):
    """MediaWiki's Action API. Each result's text is the introduction of its article."""

    max_query_characters = 300

    def __init__(self, url: str, contact: str | None) -> None:
        super().__init__()
        self._url = f"{url.rstrip('/').removesuffix('/w/api.php')}/w/api.php"
        # Wikimedia requires a descriptive User-Agent, and asks for the operator's contact in it.
        comment = f" ({quote(contact, safe=string.punctuation)})" if contact else ""
        self._headers = _FORM_HEADERS | {"User-Agent": f"shannon-gateway{comment}"}

    def sanitize_query(self, query: str) -> str:
        return " ".join(_WIKIPEDIA_OPERATOR.sub(" ", query).split())

    def _fetch_results(self, query: str, domains: DomainFilter) -> list[tuple[str, str, str]]:
        fields = {
            "action": "query",
            "format": "json",
            "formatversion": "2",
            "generator": "search",
            "gsrsearch": query,
            "gsrlimit": str(MAX_RESULTS),
            "prop": "extracts|info",
            "exintro": "1",
            "explaintext": "1",
            "inprop": "url",
        }
        response = self._request_json("POST", self._url, fields, self._headers)
        if "error" in response:  # sent with status 200; its text may quote the query
            raise _make_search_error("the provider returned an error")
        # `query` is absent if there are no results. A page's `index` is its rank.
        pages = sorted(response.get("query", {}).get("pages", []), key=lambda page: page["index"])
        return [(page["title"], page["fullurl"], page.get("extract", "")) for page in pages]


class Brave(_HttpProvider):
    def __init__(self, config: Search, aws: AwsClients) -> None:
        super().__init__()
        self._url = f"{(config.url or BRAVE_URL).rstrip('/')}/res/v1/web/search"
        self._key_secret = config.key_secret
        self._aws = aws

    def _fetch_results(self, query: str, domains: DomainFilter) -> list[tuple[str, str, str]]:
        fields = {
            "q": domains.add_site_operators(query),
            "search_lang": detect_brave_language(query),
            "count": str(_BRAVE_MAX_RESULTS if domains.has_rules else MAX_RESULTS),
            "result_filter": "web",
            "text_decorations": "false",
        }
        response = self._request_json(
            "GET", self._url, fields, {"X-Subscription-Token": self._get_api_key()}
        )
        if response["type"] != "search":
            raise ValueError
        return [
            (html.unescape(hit["title"]), hit["url"], html.unescape(hit.get("description") or ""))
            # `web` is absent if there are no results.
            for hit in (response.get("web") or {}).get("results", [])
        ]

    def _get_api_key(self) -> str:
        if self._key_secret and "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
            return self._read_key_secret(self._key_secret)
        if key := os.environ.get("BRAVE_API_KEY", "").strip():
            return key
        raise _make_search_error("the gateway has no key for the provider")

    def _read_key_secret(self, name: str) -> str:
        try:
            return self._aws.get_secret(name)
        except SecretError:
            raise _make_search_error(
                "the gateway could not read its key for the provider"
            ) from None


class SearXng(_HttpProvider):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = f"{url.rstrip('/').removesuffix('/search')}/search"

    def sanitize_query(self, query: str) -> str:
        return _SEARXNG_COMMAND.sub("", query).strip()

    def _fetch_results(self, query: str, domains: DomainFilter) -> list[tuple[str, str, str]]:
        # A POST keeps the query out of the instance's access log.
        response = self._request_json(
            "POST",
            self._url,
            {"q": domains.add_site_operators(query), "format": "json"},
            _FORM_HEADERS,
        )
        results = [
            *_iter_answers(response),
            *_iter_infoboxes(response),
            *(
                (hit.get("title") or "", hit.get("url") or "", hit.get("content") or "")
                for hit in response["results"]
            ),
        ]
        if not results and response.get("unresponsive_engines"):
            raise _make_search_error("the provider's search engines did not respond")
        return results


def _iter_answers(response: JsonObject) -> Iterator[tuple[str, str, str]]:
    """Yield the direct answers in `response` that have a URL.

    Others cannot be cited, and may disclose details of the gateway, such as its IP address.
    """
    for answer in response.get("answers") or ():
        match answer:
            case {"answer": str(text), "url": str(url)}:
                yield "", url, text


def _iter_infoboxes(response: JsonObject) -> Iterator[tuple[str, str, str]]:
    """Yield the infoboxes in `response`, SearXNG's only form of Wikipedia and Wikidata results."""
    for infobox in response.get("infoboxes") or ():
        links = [infobox.get("id"), *(link.get("url") for link in infobox.get("urls") or ())]
        facts = [
            f"{fact['label']}: {fact['value']}."
            for fact in infobox.get("attributes") or ()
            if fact.get("label") and isinstance(fact.get("value"), str | int | float)
        ]
        if url := next((link for link in links if str(link).startswith("http")), None):
            yield (
                infobox.get("infobox") or "",
                url,
                " ".join([infobox.get("content") or "", *facts]),
            )


def create_provider(config: Search, aws: AwsClients, contact: str | None = None) -> Provider:
    """Create the provider that `config` names. `contact` is the operator's email address or URL."""
    match config.provider:
        case "agentcore":
            return AgentCore(aws)
        case "brave":
            return Brave(config, aws)
        case "searxng":
            return SearXng(str(config.url))
        case "wikipedia":
            return Wikipedia(config.url or WIKIPEDIA_URL, contact)
        case "none":
            raise ValueError('search.provider is "none"')


def _send_with_retry(send: Callable[[], urllib3.BaseHTTPResponse]) -> tuple[int, bytes]:
    """Call `send`, retrying once after a 429 or a stale connection. Return the status and body.

    urllib3's built-in retries would log the URL, which contains the query.
    """
    try:
        status, body = _read_response(send())
        if status != 429:
            return status, body
        time.sleep(RATE_LIMIT_BACKOFF_SECONDS)
    except urllib3.exceptions.ProtocolError:
        pass  # a pooled connection was closed while Lambda had frozen the process
    return _read_response(send())


def _read_response(response: urllib3.BaseHTTPResponse) -> tuple[int, bytes]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    body = bytearray()
    while chunk := response.read1(2**16, decode_content=True):
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES or time.monotonic() > deadline:
            response.close()
            raise _make_search_error(
                f"the provider's response was too long or too slow ({len(body):,} bytes received; "
                f"the limits are {MAX_RESPONSE_BYTES:,} bytes and {TIMEOUT_SECONDS:g} s)"
            )
    response.release_conn()
    return response.status, bytes(body)


def _make_search_error(reason: str) -> errors.ApiError:
    return errors.make_service_error("search", f"Web search failed: {reason}. Nothing was charged.")
