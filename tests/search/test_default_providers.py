"""Search with no `[search]` table: Wikipedia in the sandbox, and AgentCore on AWS."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

from shannon_cli.main import main
from shannon_gateway.ledger import leaky_bucket
from tests.api.dialects import CHAT, CODER, HOSTED, TIER_3, every_dialect, parse_error
from tests.support import wait_until
from tests.support.agentcore import FakeAgentCore
from tests.support.gateway import run_gateway, write_config
from tests.support.steps import HttpError
from tests.support.wikipedia import SOURCES, get_queries

SEARCH_COST = 35_000  # $0.007, at $0.20 per million balance tokens
LONG_TOPIC = "Describe " + "extraordinarily " * 22 + "old bridges in Porto"


@pytest.fixture(scope="module")
def _agentcore():
    return FakeAgentCore()


@pytest.fixture(scope="module")
def aws_gateway(_vllm, _faults, _agentcore, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gateway")
    with run_gateway(directory, _vllm, _faults, agentcore=_agentcore) as gateway:
        yield gateway


@pytest.fixture
def agentcore(_agentcore, vllm, monkeypatch):
    monkeypatch.setattr("shannon_gateway.search.providers.RATE_LIMIT_BACKOFF_SECONDS", 0)
    _agentcore.calls.clear()
    _agentcore.errors.clear()
    return _agentcore


@pytest.fixture
def aws_client(aws_gateway, agentcore):
    return aws_gateway.create_client()


@pytest.fixture(scope="module")
def disabled_gateway(_vllm, _faults, tmp_path_factory):
    overrides = {"search": {"provider": "none"}}
    with run_gateway(tmp_path_factory.mktemp("gateway"), _vllm, _faults, overrides) as gateway:
        yield gateway


def get_last_record(client):
    return client.http.get("/v1/usage").json()["data"][0]


def test_sandbox_searches_wikipedia_for_free_and_only_on_request(api_client, vllm, wikipedia):
    api_client.post_chat("Where is Lisbon?")
    assert wikipedia.requests == []
    response = api_client.post_chat('Is insource:"Lisbon" NOT -well-known?', web_search=True)
    assert response.json()["sources"] == SOURCES
    assert get_queries(wikipedia) == ["Is insource Lisbon well-known"]
    assert "Tagus is in Portugal." in vllm.last_request.body["messages"][-1]["content"]
    assert get_last_record(api_client)["search_cost"] == 0


def test_wikipedia_accepts_a_long_question_and_may_find_nothing(api_client, wikipedia):
    assert api_client.post_chat(LONG_TOPIC, web_search=True).json()["sources"] == SOURCES
    assert "sources" not in api_client.post_chat("xyzzy", web_search=True).raise_for_status().json()


def test_serve_names_wikipedia_and_applies_price_and_contact(serve, wikipedia, tmp_path):
    overrides = {"search": {"usd_per_search": 0.001}, "brand": {"support": "ops@example.com"}}
    server = serve("--config", write_config(tmp_path / "gateway.toml", overrides))
    assert f"Wikipedia at {wikipedia.url}, only for a request" in server.read_output()
    assert wikipedia.requests == []
    client = server.create_client_with_key(server.api_key)
    assert client.post_chat("Lisbon", web_search=True).json()["sources"] == SOURCES
    assert wikipedia.requests[0].headers["User-Agent"] == "shannon-gateway (ops@example.com)"
    assert get_last_record(client)["search_cost"] == 5_000


def test_provider_none_rejects_the_field_only_where_applied(disabled_gateway, vllm):
    client = disabled_gateway.create_client()
    assert "no search provider" in parse_error(client.post_chat(model=TIER_3, web_search=True))[2]
    assert client.post_chat(model=CODER, web_search=True).status_code == 200
    assert client.post_chat(model=HOSTED, web_search=True).status_code == 200
    assert "A web search" not in client.http.get("/console/models").raise_for_status().text


@every_dialect
def test_provider_none_rejects_the_search_tool(disabled_gateway, dialect):
    response = dialect.post(disabled_gateway.create_client(), tools=[dialect.search_tool])
    status, _, message = parse_error(response)
    assert (status, "no search provider" in message) == (400, True)


def test_agentcore_results_need_a_url_but_no_title(aws_client):
    assert aws_client.post_chat("Porto", web_search=True).json()["sources"] == [
        {"index": 1, "title": "Porto", "url": "https://example.com/porto"},
        {"index": 2, "title": "https://example.org/douro", "url": "https://example.org/douro"},
    ]


def test_agentcore_query_limit_keeps_the_follow_up_question(aws_client, agentcore):
    turns = [("user", LONG_TOPIC), ("assistant", "There are six."), ("user", "Who built them?")]
    messages = [{"role": role, "content": text} for role, text in turns]
    aws_client.post_chat(messages=messages, web_search=True).raise_for_status()
    query = agentcore.calls[0]["searchQuery"]
    assert query.startswith("Describe")
    assert query.endswith("Who built them?")


@pytest.mark.parametrize(
    ("filters", "expected_filter"),
    [
        ({"allowed_domains": ["https://Example.com/porto"]}, {"include": ["example.com"]}),
        ({"blocked_domains": ["example.org", "example.com/x"]}, {"exclude": ["example.org"]}),
        ({"allowed_domains": ["example.com", "a_b.example"]}, None),
        ({"allowed_domains": ["example.com", *(f"{n}.example" for n in range(100))]}, None),
    ],
)
def test_agentcore_receives_only_domains_it_accepts(
    aws_client, agentcore, filters, expected_filter
):
    body = {"input": "Porto", "tools": [{"type": "web_search", "filters": filters}]}
    search_call = aws_client.http.post("/v1/responses", json=body).json()["output"][0]
    assert [item["url"] for item in search_call["action"]["sources"]] == [
        "https://example.com/porto"
    ]
    assert agentcore.calls[0].get("filters", {}).get("domainFilter") == expected_filter


def test_search_is_charged_once_even_after_throttling(aws_client, agentcore):
    aws_client.post_chat("Porto")
    assert (agentcore.calls, get_last_record(aws_client)["search_cost"]) == ([], 0)
    balance = aws_client.get_balance()["balance"]
    agentcore.errors.append("ThrottlingException")
    aws_client.post_chat("Porto", web_search=True).raise_for_status()
    record = get_last_record(aws_client)
    assert (len(agentcore.calls), record["search_cost"]) == (2, SEARCH_COST)
    assert SEARCH_COST < record["cost"] < 2 * SEARCH_COST
    assert aws_client.get_balance()["balance"] == balance - record["cost"]


def test_search_price_is_reserved_with_max_tokens(aws_gateway, agentcore):
    client = aws_gateway.create_client("prepaid", SEARCH_COST + 100)
    assert client.post_chat(web_search=True, max_tokens=101).status_code == 429
    assert agentcore.calls == []
    assert client.post_chat(web_search=True, max_tokens=100).status_code == 200


def test_failed_search_is_free_and_does_not_quote_the_provider(aws_client, agentcore):
    agentcore.errors.append("AccessDeniedException")
    status, _, message = parse_error(aws_client.post_chat("Porto", web_search=True))
    assert (status, "status 403" in message, "Porto" in message) == (502, True, False)
    record = get_last_record(aws_client)
    assert (record["cost"], record["search_cost"], record["waived_cost"]) == (0, 0, 0)


def test_search_is_waived_with_a_backend_failure(aws_client, vllm):
    vllm.respond = lambda body: [HttpError(500)]
    assert aws_client.post_chat(web_search=True).status_code == 500
    record = get_last_record(aws_client)
    assert (record["cost"], record["search_cost"], record["waived_cost"]) == (0, 0, SEARCH_COST)


@pytest.mark.parametrize("backend_status", [500, 503])
def test_searches_before_backend_failures_are_limited_and_never_charged(
    aws_gateway, agentcore, vllm, monkeypatch, backend_status
):
    monkeypatch.setitem(leaky_bucket._MAX_LEVEL_SECONDS, "search", 2 * 3600)
    monkeypatch.setattr(leaky_bucket, "SECONDS_PER_SEARCH", 3600)
    client = aws_gateway.create_client("prepaid", 2 * SEARCH_COST)
    vllm.respond = lambda body: [HttpError(backend_status)]
    *failed, rejected = [client.post_chat("Porto", web_search=True) for _ in range(4)]
    assert all(response.status_code >= 500 for response in failed)
    assert (rejected.status_code, len(agentcore.calls)) == (429, 3)
    assert 0 < int(rejected.headers["retry-after"]) <= 3600
    assert "without web_search" in rejected.text
    balance = client.get_balance()
    assert (balance["balance"], balance["reserved"]) == (2 * SEARCH_COST, 0)
    vllm.respond = lambda body: ["Yes"]
    assert client.post_chat("Porto", max_tokens=10).status_code == 200


def test_search_before_a_prompt_that_is_too_long_is_charged_past_the_waiver_limit(
    aws_gateway, agentcore, vllm
):
    client = aws_gateway.create_client("prepaid", 2 * SEARCH_COST)
    vllm.context_window = 2
    responses = [client.post_chat("Bridges in Porto", web_search=True) for _ in range(3)]
    assert [response.status_code for response in responses] == [400, 400, 429]
    assert ["was charged" in response.text for response in responses] == [False, True, False]
    charged, waived = client.http.get("/v1/usage").json()["data"]
    assert (waived["cost"], charged["search_cost"]) == (0, SEARCH_COST)
    assert charged["cost"] == waived["waived_cost"] > SEARCH_COST


@pytest.mark.parametrize("stream", [False, True])
def test_disconnect_during_a_search_is_charged_past_the_waiver_limit(
    aws_gateway, agentcore, vllm, stream
):
    client = aws_gateway.create_client("prepaid", 2 * SEARCH_COST)
    headers = {"x-api-key": client.api_key, "content-type": "application/json"}
    body = CHAT.build_body("Porto", model=TIER_3, web_search=True, stream=stream)

    def disconnect_during_search(call_count):
        with closing(HTTPConnection(client.url.removeprefix("http://"))) as connection:
            connection.request("POST", CHAT.path, json.dumps(body), headers)
            wait_until(lambda: len(agentcore.calls) == call_count)
        wait_until(lambda: client.get_balance()["reserved"] == 0)

    with agentcore.response_lock:
        disconnect_during_search(1)
        disconnect_during_search(2)
    charged, waived = client.http.get("/v1/usage").json()["data"]
    assert (waived["status"], waived["cost"], waived["search_cost"]) == ("abandoned", 0, 0)
    assert (charged["status"], charged["search_cost"]) == ("abandoned", SEARCH_COST)
    assert charged["cost"] == waived["waived_cost"] >= SEARCH_COST
    assert client.get_balance()["balance"] == 2 * SEARCH_COST - charged["cost"]
    assert vllm.requests == []


def test_invalid_domain_is_rejected_before_the_search(aws_client, agentcore):
    body = {
        "input": "Porto",
        "tools": [{"type": "web_search", "filters": {"allowed_domains": ["a b"]}}],
    }
    assert aws_client.http.post("/v1/responses", json=body).status_code == 400
    assert (agentcore.calls, aws_client.http.get("/v1/usage").json()["data"]) == ([], [])


def test_request_without_a_query_is_not_charged_for_search(aws_client, agentcore):
    aws_client.post_chat("<system-reminder>Be brief.", web_search=True).raise_for_status()
    assert (agentcore.calls, get_last_record(aws_client)["search_cost"]) == ([], 0)


def test_coder_request_is_billed_by_tokens_only_if_its_search_has_a_price(aws_client, api_client):
    for client, expected in ((aws_client, (0, SEARCH_COST)), (api_client, (1, 0))):
        client.post_chat(model=CODER, tools=[{"type": "web_search"}]).raise_for_status()
        record = get_last_record(client)
        assert (record["calls"], record["search_cost"]) == expected


def test_pricing_page_shows_the_search_price(aws_client, api_client):
    assert "adds $0.007 (35,000 balance tokens)" in aws_client.http.get("/console/models").text
    assert "search costs only the input tokens" in api_client.http.get("/console/models").text


def test_region_without_agentcore_gets_configuration_advice(aws_client, agentcore, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-central-1")
    status, _, message = parse_error(aws_client.post_chat(web_search=True))
    assert (status, agentcore.calls) == (400, [])
    assert "not offered in eu-central-1. In gateway.toml, set [search] provider" in message


@pytest.mark.parametrize(
    ("region", "search", "warning_count"),
    [
        ("eu-central-1", {}, 1),
        ("eu-west-1", {}, 0),
        ("eu-central-1", {"provider": "none"}, 0),
        ("eu-central-1", {"provider": "agentcore"}, 0),
    ],
)
def test_check_warns_if_the_default_is_not_in_the_region(tmp_path, region, search, warning_count):
    path = write_config(tmp_path / "gateway.toml", {"search": search})
    result = CliRunner().invoke(main, ["check", str(path), "--json"], env={"AWS_REGION": region})
    warnings = json.loads(result.stdout)["warnings"]
    assert sum("set [search] provider" in warning for warning in warnings) == warning_count
