"""Tests common to all requests: routing, authentication, parsing, ids and the order of checks."""

import json
import re

import pytest

from tests.api.dialects import CHAT, HOSTED, LITE, MESSAGES, every_dialect, parse_error

JSON_HEADERS = {"content-type": "application/json"}
BODY = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
INVALID_REQUEST = "invalid_request_error"
DESERIALIZE_PREFIX = "Failed to deserialize the JSON body into the target type: "


def post_raw_body(api_client, content, headers=JSON_HEADERS):
    return api_client.http.post(CHAT.path, content=content, headers=headers)


def test_health_and_openapi_need_no_api_key(gateway):
    assert gateway.http.get("/health").json() == {"status": "ok"}
    assert gateway.http.head("/health").status_code == 200
    document = gateway.http.get("/openapi.json").json()
    assert {CHAT.path, "/v1/responses/{id}", "/v1/balance"} <= document["paths"].keys()
    assert document["components"]["schemas"]["ChatRequest"]["required"] == ["messages"]


def test_unknown_path_returns_404_with_path(api_client):
    response = api_client.http.post("/v1/embeddings", json={})
    assert parse_error(response) == (404, "not_found_error", "No such path: /v1/embeddings")


def test_wrong_method_returns_405(api_client):
    response = api_client.http.get(CHAT.path)
    assert parse_error(response)[:2] == (405, INVALID_REQUEST)
    assert response.headers["allow"] == "POST"


def test_cors_allows_any_origin(gateway, api_client):
    request_headers = {"access-control-request-headers": "authorization, x-stainless-os"}
    preflight = gateway.http.options(CHAT.path, headers=request_headers)
    assert preflight.headers["access-control-allow-headers"] == "authorization, x-stainless-os"
    for response in (
        preflight,
        api_client.post_chat(),
        api_client.post_chat(stream=True),
        api_client.post_chat(model="x"),
    ):
        assert response.headers["access-control-allow-origin"] == "*"
        assert "access-control-allow-credentials" not in response.headers


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "Bearer KEY"},
        {"authorization": "bearer    KEY"},
        {"x-api-key": "KEY"},
        {"authorization": "Bearer KEY", "x-api-key": "left-over"},
        {"authorization": "Bearer", "x-api-key": "KEY"},
    ],
)
def test_api_key_is_accepted_in_either_header(gateway, api_client, headers):
    headers = {name: value.replace("KEY", api_client.api_key) for name, value in headers.items()}
    assert gateway.http.get("/v1/balance", headers=headers).status_code == 200


def test_authorization_header_takes_precedence_over_x_api_key(gateway, api_client):
    headers = {"authorization": f"Bearer {api_client.api_key}x", "x-api-key": api_client.api_key}
    response = gateway.http.get("/v1/balance", headers=headers)
    assert parse_error(response) == (401, "authentication_error", "Invalid API key")


@pytest.mark.parametrize("path", ["/v1/balance", "/v1/usage", "/v1/models", "/v1/models/x"])
def test_every_read_endpoint_requires_api_key(gateway, path):
    expected = (401, "authentication_error", "Missing authentication")
    assert parse_error(gateway.http.get(path)) == expected


@every_dialect
def test_checks_run_in_order_before_backend_call(gateway, vllm, dialect):
    unfunded_client = gateway.create_client("prepaid")
    assert gateway.http.post(dialect.path, content=b"{").status_code == 401
    assert dialect.post(unfunded_client, model="nope", limit="1").status_code == 422
    assert parse_error(dialect.post(unfunded_client, model="nope")) == (
        400,
        INVALID_REQUEST,
        "unknown model: nope",
    )
    assert dialect.post(unfunded_client).json()["error"]["code"] == "insufficient_quota"
    assert vllm.requests == []


def test_rate_limit_is_checked_after_model_and_before_balance(make_gateway):
    api_client = make_gateway({"limits": {"requests_per_minute": 1}}).create_client("prepaid", 5000)
    assert api_client.post_chat().headers["x-ratelimit-remaining-requests"] == "0"
    assert api_client.post_chat(model="nope").status_code == 400
    rate_limited = api_client.post_chat(max_tokens=60_000)
    seconds = rate_limited.headers["retry-after"]
    assert parse_error(rate_limited) == (
        429,
        "rate_limit_error",
        f"Too many requests. Retry in {seconds}s.",
    )


def test_quota_error_contains_upgrade_url(gateway, make_gateway):
    response = gateway.create_client("prepaid").post_chat()
    message = "Quota exceeded. Upgrade your plan at shannon-ai.com/plan"
    assert parse_error(response) == (429, "rate_limit_error", message)
    assert response.headers["x-should-retry"] == "false"
    default_url_gateway = make_gateway({"billing": {"upgrade_address": None}})
    assert parse_error(default_url_gateway.create_client("prepaid").post_chat())[2].endswith(
        f" {default_url_gateway.url}/console/models"
    )


@pytest.mark.parametrize("path", [MESSAGES.path, MESSAGES.counting_path, "/v1/messages/batches"])
def test_errors_under_messages_path_use_anthropic_format(gateway, path):
    assert gateway.http.post(path).json()["type"] == "error"
    assert set(gateway.http.post(CHAT.path).json()) == {"error"}


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf", b"\r\n  "])
def test_body_may_have_bom_or_leading_whitespace(api_client, prefix):
    headers = {"content-type": "Application/JSON; charset=UTF-8"}
    assert post_raw_body(api_client, prefix + BODY, headers).status_code == 200


def test_chunked_body_is_accepted(api_client):
    assert post_raw_body(api_client, iter([BODY[:9], BODY[9:]])).status_code == 200


@pytest.mark.parametrize(
    ("headers", "expected_name"),
    [
        ({}, "Content-Type"),
        ({"content-type": "text/plain"}, "Content-Type"),
        (JSON_HEADERS | {"content-encoding": "gzip"}, "Content-Encoding"),
    ],
)
def test_unsupported_content_type_or_encoding_returns_415(api_client, headers, expected_name):
    status, error_type, message = parse_error(post_raw_body(api_client, BODY, headers))
    assert (status, error_type) == (415, INVALID_REQUEST)
    assert expected_name in message


@pytest.mark.parametrize(
    ("content", "expected_location"),
    [(b'{\n "a": ?}', "line 2 column 7"), (b"", "line 1"), ('{"a":"é"}'.encode("cp1252"), "UTF-8")],
)
def test_malformed_json_returns_400_with_location(api_client, content, expected_location):
    status, error_type, message = parse_error(post_raw_body(api_client, content))
    assert (status, error_type) == (400, INVALID_REQUEST)
    assert expected_location in message


@pytest.mark.parametrize(("depth", "status"), [(128, 200), (129, 400), (100_000, 400)])
def test_json_nesting_depth_is_limited(api_client, depth, status):
    nested = b"[" * (depth - 1) + b"1" + b"]" * (depth - 1)
    response = post_raw_body(api_client, b'{"unknown":%b,%b' % (nested, BODY[1:]))
    assert response.status_code == status
    assert status == 200 or "128 deep" in response.text


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"padding": "x" * 2**25}, "32 MiB"),
        ({"text": "x" * 7 * 2**20}, "6 MiB"),
        ({"padding": [0] * 300_001}, "300,000"),
        ({"messages": [{"role": "user"}] * 50_001}, "50,000"),
        ({"tools": [CHAT.build_tool("f")] * 2001}, "2,000"),
    ],
    ids=["body", "prompt", "values", "messages", "tools"],
)
def test_oversized_request_returns_413_with_limit(api_client, fields, limit):
    before = api_client.get_balance()
    status, error_type, message = parse_error(api_client.post_chat(**fields))
    assert (status, error_type) == (413, INVALID_REQUEST)
    assert limit in message
    assert api_client.get_balance() == before


def test_punctuation_in_strings_does_not_count_toward_value_limit(api_client):
    assert api_client.post_chat(padding='{"a\\\\",[' * 400_000).status_code == 200


@pytest.mark.parametrize(
    ("fields", "expected_name"),
    [
        ({"max_tokens": "100"}, "max_tokens"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"max_tokens": True}, "max_tokens"),
        ({"stream": "true"}, "stream"),
        ({"model": 5}, "model"),
        ({"seed": "7", "model": LITE}, "seed"),
        ({"stop": [1]}, "stop[0]"),
        ({"messages": None}, "messages"),
        ({"messages": [{"role": "user", "text": "Hi"}]}, "messages[0].content"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].tool_call_id"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "messages[0].content[0].text",
        ),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    ],
)
def test_wrong_type_returns_422_with_field_path(api_client, fields, expected_name):
    status, error_type, message = parse_error(api_client.post_chat(**fields))
    assert (status, error_type) == (422, INVALID_REQUEST)
    assert message.startswith(f"{DESERIALIZE_PREFIX}{expected_name}: ")


@pytest.mark.parametrize(("content", "expected_name"), [(b"{}", "messages"), (b"[]", "body")])
def test_body_must_be_object_with_messages(api_client, content, expected_name):
    assert parse_error(post_raw_body(api_client, content))[2].startswith(
        f"{DESERIALIZE_PREFIX}{expected_name}: "
    )


def test_null_and_unknown_fields_are_not_forwarded(api_client, vllm):
    known = (
        "stream max_tokens temperature top_p seed stop reasoning tools tool_choice web_search "
        "parallel_tool_calls presence_penalty frequency_penalty logit_bias top_k min_p functions"
    )
    ignored = (
        "n user stream_options logprobs metadata store prompt_cache_key cache_salt chat_template "
        "vllm_xargs"
    )
    api_client.post_chat(model=HOSTED)
    fields = dict.fromkeys(known.split()) | dict.fromkeys(ignored.split(), "anything")
    assert len(api_client.post_chat(model=HOSTED, **fields).json()["choices"]) == 1
    assert vllm.requests[0].body == vllm.requests[1].body


@pytest.mark.parametrize(
    ("requested", "published"),
    [(None, LITE), ("SHANNON-3", "shannon-3"), ("qwen/QWEN3.5-4b", HOSTED)],
)
def test_response_has_canonical_model_name(api_client, requested, published):
    assert api_client.post_chat(model=requested).json()["model"] == published


def test_every_response_has_request_id(gateway, api_client):
    for response in (
        api_client.post_chat(),
        api_client.post_chat(stream=True),
        gateway.http.get("/v1/x"),
    ):
        assert re.fullmatch("[0-9a-f]{12}", response.headers["x-request-id"])
        assert response.headers["request-id"] == response.headers["x-request-id"]


@pytest.mark.parametrize(
    ("requested", "is_echoed"),
    [(b'My "id" <1>', True), (b"x" * 256, True), (b"x" * 257, False), (b"\xe9", False)],
)
def test_valid_client_request_id_is_echoed(gateway, requested, is_echoed):
    returned = gateway.http.get("/health", headers={"x-request-id": requested}).headers[
        "x-request-id"
    ]
    assert returned.encode() == requested if is_echoed else re.fullmatch("[0-9a-f]{12}", returned)
