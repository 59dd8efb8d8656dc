"""A fake of MediaWiki's Action API for `generator=search`, with `formatversion=2`."""

from contextlib import contextmanager
from urllib.parse import parse_qsl

from tests.support.web_site import serve_web_site

MAX_QUERY_CHARACTERS = 300
TITLES = ("Lisbon", "Tagus")
SOURCES = [
    {"index": index, "title": title, "url": f"https://en.wikipedia.org/wiki/{title}"}
    for index, title in enumerate(TITLES, 1)
]


@contextmanager
def serve_wikipedia():
    """Yield a server that returns `TITLES`, or no page for a query that contains "xyzzy"."""
    with serve_web_site() as server:
        server.pages["/w/api.php"] = _handle_search
        yield server


def get_queries(server):
    return [_parse_fields(request)["gsrsearch"] for request in server.requests]


def _parse_fields(request):
    return dict(parse_qsl(request.body.decode()))


def _handle_search(request):
    fields = _parse_fields(request)
    expected = {"action": "query", "format": "json", "formatversion": "2", "generator": "search"}
    if not expected.items() <= fields.items() or "python" in request.headers["User-Agent"]:
        return request.write_response(403)
    if len(fields["gsrsearch"]) > MAX_QUERY_CHARACTERS:
        return request.write_response(200, {"error": {"code": "cirrussearch-query-too-long"}})
    if "xyzzy" in fields["gsrsearch"]:
        return request.write_response(200, {"batchcomplete": True})
    pages = [_build_page(source, fields) for source in reversed(SOURCES)]  # not in rank order
    return request.write_response(200, {"batchcomplete": True, "query": {"pages": pages}})


def _build_page(source, fields):
    page, properties = {"title": source["title"], "index": source["index"]}, fields["prop"]
    if "info" in properties and fields.get("inprop") == "url":
        page["fullurl"] = source["url"]
    if "extracts" in properties and {"exintro", "explaintext"} <= fields.keys():
        page["extract"] = f"{source['title']} is in Portugal."
    return page
