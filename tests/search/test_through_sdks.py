"""Search through the official SDKs, in each dialect."""

from urllib.parse import parse_qs

import openai
import pytest

from tests.support.gateway import run_gateway
from tests.support.steps import Delta
from tests.support.web_site import serve_web_site

RESULTS = [
    {"title": f"Title {n}", "url": f"https://example.com/{n}", "content": f"Fact {n}"}
    for n in (1, 2)
]
SOURCES = [{"index": n, "title": f"Title {n}", "url": f"https://example.com/{n}"} for n in (1, 2)]
ANSWER = "東京😀 is big [2]."
CITATION = {"url": "https://example.com/2", "title": "Title 2", "start_index": 11, "end_index": 14}
QUESTION = [{"role": "user", "content": "How big is Tokyo?"}]
CHAT = {"model": "shannon-1.6-lite", "messages": QUESTION, "extra_body": {"web_search": True}}
parametrize_stream = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def _site():
    with serve_web_site() as server:
        yield server


@pytest.fixture(scope="module")
def _gateway(_vllm, _faults, _site, tmp_path_factory):
    search = {"search": {"provider": "searxng", "url": _site.url}}
    with run_gateway(tmp_path_factory.mktemp("gateway"), _vllm, _faults, search) as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def site(_site, vllm):
    _site.requests.clear()
    _site.pages["/search"] = (200, {"results": RESULTS})
    vllm.respond = lambda body: [Delta({"content": character}) for character in ANSWER]
    return _site


def get_queries(site):
    return [parse_qs(request.body.decode())["q"][0] for request in site.requests]


def test_chat_returns_sources_and_citations(api_client, vllm, site):
    response = api_client.openai.chat.completions.create(**CHAT)
    assert response.sources == SOURCES
    assert [item.url_citation.to_dict() for item in response.choices[0].message.annotations] == [
        CITATION
    ]
    assert get_queries(site) == ["How big is Tokyo?"]
    assert (
        "[2] Title 2\nhttps://example.com/2\nFact 2"
        in vllm.last_request.body["messages"][-1]["content"]
    )


def test_chat_stream_cites_marker_split_across_chunks(api_client):
    with api_client.openai.chat.completions.stream(**CHAT) as stream:
        chunks = [event.chunk.to_dict() for event in stream if event.type == "chunk"]
        message = stream.get_final_completion().choices[0].message
    assert [chunk["sources"] for chunk in chunks[:-1] if "sources" in chunk] == [SOURCES]
    assert [item.url_citation.to_dict() for item in message.annotations] == [CITATION]


@parametrize_stream
def test_messages_search_tool_handles_claude_code_request(api_client, site, stream):
    request = {
        "model": "shannon-1.6-lite",
        "max_tokens": 99,
        "messages": [{"role": "user", "content": "Perform a web search for the query: Tokyo size"}],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}],
    }
    if stream:
        with api_client.anthropic.messages.stream(**request) as events:
            tool_use, result, text = events.get_final_message().content
    else:
        tool_use, result, text = api_client.anthropic.messages.create(**request).content
    assert [tool_use.input["query"]] == get_queries(site) == ["Tokyo size"]
    assert [item.url for item in result.content] == [item["url"] for item in SOURCES]
    assert (text.text, [item.url for item in text.citations]) == (ANSWER, [CITATION["url"]])


@parametrize_stream
def test_responses_search_tool_returns_url_citation(api_client, stream):
    request = {"model": "shannon-1.6-lite", "input": QUESTION, "tools": [{"type": "web_search"}]}
    if stream:
        with api_client.openai.responses.stream(**request) as events:
            response = events.get_final_response()
    else:
        response = api_client.openai.responses.create(**request)
    [annotation] = response.output[-1].content[0].annotations
    assert annotation.to_dict() == {"type": "url_citation", **CITATION}


def test_follow_up_search_includes_topic_and_preserves_earlier_turns(api_client, vllm, site):
    history = [
        *QUESTION,
        {"role": "assistant", "content": ANSWER},
        {"role": "user", "content": "And Osaka?"},
    ]
    api_client.post_chat(messages=history)
    api_client.post_chat(messages=history, web_search=True)
    plain, searched = (request.body["messages"] for request in vllm.requests)
    assert searched[:-1] == plain[:-1]
    assert searched[-1]["content"].startswith("And Osaka?")
    assert get_queries(site) == ["How big is Tokyo? And Osaka?"]


def test_empty_search_returns_no_sources(api_client, vllm, site):
    site.pages["/search"] = (200, {"results": []})
    response = api_client.post_chat(web_search=True).json()
    assert "sources" not in response
    assert "annotations" not in response["choices"][0]["message"]
    assert "found nothing" in vllm.last_request.body["messages"][-1]["content"]


@parametrize_stream
def test_provider_failure_returns_error_and_is_not_billed(api_client, vllm, site, capfd, stream):
    site.pages["/search"] = (500,)
    initial_balance = api_client.get_balance()
    with pytest.raises(openai.InternalServerError, match="Web search failed"):
        api_client.openai.chat.completions.create(**CHAT, stream=stream)
    assert (api_client.get_balance(), vllm.requests) == (initial_balance, [])
    assert "Tokyo" not in "".join(capfd.readouterr())


def test_serve_command_accepts_search_url(serve, site):
    server = serve("--search-url", site.url)
    assert (
        server.create_client_with_key(server.api_key)
        .post_chat("Tokyo", web_search=True)
        .json()["sources"]
        == SOURCES
    )
    assert "Tokyo" not in server.read_output()


@pytest.mark.parametrize("model", ["Qwen3.5-4B", "shannon-coder-1"])
def test_provider_search_tool_applies_domain_lists_on_every_model(api_client, vllm, site, model):
    site.pages["/search"] = (200, {"results": [{"url": "https://spam.example/"}, *RESULTS]})
    tool = {
        "type": "web_search_20250305",
        "name": "web_search",
        "blocked_domains": ["spam.example"],
    }
    forced_tool_fields = {"tools": [tool], "tool_choice": {"type": "tool", "name": "web_search"}}
    message = api_client.anthropic.messages.create(
        model=model, max_tokens=99, messages=QUESTION, **forced_tool_fields
    )
    assert [item.url for item in message.content[1].content] == [item["url"] for item in SOURCES]
    tool = {"type": "web_search", "filters": {"allowed_domains": ["example.com"]}}
    api_client.openai.responses.create(model=model, input=QUESTION, tools=[tool])
    assert get_queries(site)[-1] == "How big is Tokyo? site:example.com"
    assert "spam" not in vllm.last_request.body["messages"][-1]["content"]
