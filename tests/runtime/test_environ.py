"""Conversion of proxy events to a WSGI environ. The probe also validates each against PEP 3333."""

import base64
import hashlib
import json
from urllib.parse import parse_qs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.runtime_api import make_proxy_event, run_function


@pytest.fixture(scope="module")
def get_environ(wrapper, probe_root):
    with run_function(wrapper, probe_root) as function:
        yield lambda event: json.loads(function.invoke(event).read_body())


@pytest.mark.parametrize(
    ("resource", "proxy", "path", "full_path", "script_name", "path_info"),
    [
        ("/{proxy+}", "v1/models", "/v1/models", "/prod/v1/models", "/prod", "/v1/models"),
        ("/{proxy+}", "v1/models", "/v1/models", "/v1/v1/models", "/v1", "/v1/models"),
        ("/{proxy+}", "v1/models", "/v1/models", "/v1/models", "", "/v1/models"),
        ("/{proxy+}", "v1/models", "/llm/v1/models", "/llm/v1/models", "/llm", "/v1/models"),
        ("/{proxy+}", "v1/models", "//v1/models", "/prod//v1/models", "/prod", "/v1/models"),
        ("/{proxy+}", "v1/models", "/v1/models", "/{proxy+}", "", "/v1/models"),
        ("/{proxy+}", "m/a%2Fb+c", "/m/a%2Fb+c", "/prod/m/a%2Fb+c", "/prod", "/m/a/b+c"),
        ("/{proxy+}", "m/a b", "/m/a%20b", "/prod/m/a%20b", "/prod", "/m/a b"),
        ("/console", None, "/console/", "/prod/console/", "/prod", "/console/"),
        ("/console/{proxy+}", "a", "/llm/console/a/", "/llm/console/a/", "/llm", "/console/a/"),
        ("/", None, "/", "/prod", "/prod", "/"),
        ("/", None, "/", "/prod/", "/prod", "/"),
        ("/", None, "/llm", "/llm", "/llm", "/"),
        ("/", None, "/", "/", "", "/"),
    ],
)
def test_stage_or_base_path_becomes_script_name(
    get_environ, resource, proxy, path, full_path, script_name, path_info
):
    event = make_proxy_event("GET", path) | {
        "resource": resource,
        "pathParameters": proxy and {"proxy": proxy},
        "requestContext": {"path": full_path},
    }
    environ = get_environ(event)
    assert (environ["SCRIPT_NAME"], environ["PATH_INFO"]) == (script_name, path_info)


def test_repeated_headers_are_joined_and_content_length_is_recomputed(get_environ):
    headers = {
        "Accept": ["a", "b"],
        "accept": ["c"],
        "Cookie": ["a=1", "b=2"],
        "content-TYPE": ["application/json"],
        "Content-Length": ["999"],
        "Transfer-Encoding": ["chunked"],
        "X-Api-Key": ["real"],
        "X_Api_Key": ["other"],
        "X-Title": ["\N{SNOWMAN}"],
    }
    environ = get_environ(make_proxy_event("POST", "/", "\xe9") | {"multiValueHeaders": headers})
    assert {key: value for key, value in environ.items() if key.startswith(("HTTP", "CONT"))} == {
        "HTTP_ACCEPT": "a, b, c",
        "HTTP_COOKIE": "a=1; b=2",
        "HTTP_X_API_KEY": "real",
        "HTTP_X_TITLE": "\xe2\x98\x83",
        "CONTENT_TYPE": "application/json",
        "CONTENT_LENGTH": "2",
    }


def test_byte_order_mark_is_preserved(get_environ):
    environ = get_environ(make_proxy_event("POST", "/", "\ufeff{}"))
    assert environ["sha256"] == hashlib.sha256(b"\xef\xbb\xbf{}").hexdigest()


@settings(max_examples=50)
@given(
    body=st.text() | st.binary(),
    query=st.dictionaries(st.text(min_size=1), st.lists(st.text(), min_size=1)),
)
def test_any_body_and_query_arrive_unchanged(get_environ, body, query):
    binary = isinstance(body, bytes)
    event = make_proxy_event("POST", "/", base64.b64encode(body).decode() if binary else body)
    environ = get_environ(
        event | {"isBase64Encoded": binary, "multiValueQueryStringParameters": query}
    )
    assert environ["sha256"] == hashlib.sha256(body if binary else body.encode()).hexdigest()
    assert parse_qs(environ["QUERY_STRING"], keep_blank_values=True) == query
