"""Each kind of request that the API documents succeeds with the default configuration."""

import json

import pytest

from tests.api.dialects import HOSTED, LITE, SCHEMA, TEXT_ONLY, TIER_2, TIER_3
from tests.media.files import make_data_url, make_png
from tests.support.steps import Reasoning, ToolCall
from tests.support.wikipedia import SOURCES

QUESTION = {"role": "user", "content": "Which river flows through Lisbon?"}


def create_completion(api_client, model, messages=(QUESTION,), **fields):
    return api_client.openai.chat.completions.create(model=model, messages=messages, **fields)


def test_tier_answers_with_and_without_streaming(api_client, vllm):
    vllm.respond = lambda body: ["The ", "Tagus."]
    assert create_completion(api_client, TIER_3).choices[0].message.content == "The Tagus."
    chunks = list(create_completion(api_client, TIER_3, max_tokens=800, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "The Tagus."
    assert chunks[-1].usage.total_tokens > 0


def test_hosted_model_applies_sampling_and_reasoning_fields(api_client, vllm):
    vllm.queue_script(Reasoning("Portugal."), "The Tagus.", " END", " Omitted.")
    messages = [{"role": "system", "content": "You are a river pilot."}, QUESTION]
    sampling = {"temperature": 0.6, "top_p": 0.8, "seed": 41}
    limits = {"max_tokens": 300, "stop": [" END"], "reasoning_effort": "medium"}
    response = create_completion(api_client, TEXT_ONLY, messages, **sampling, **limits)
    message = response.choices[0].message
    assert (message.reasoning_content, message.content) == ("Portugal.", "The Tagus.")
    assert sampling.items() <= vllm.last_request.body.items()
    assert response.usage.completion_tokens_details.reasoning_tokens > 0


@pytest.mark.parametrize("model", [LITE, TIER_2, TIER_3])
def test_each_tier_family_searches_and_cites(api_client, vllm, model):
    vllm.queue_script("The Tagus [2].")
    response = create_completion(api_client, model, extra_body={"web_search": True})
    [annotation] = response.choices[0].message.annotations
    assert (response.sources, annotation.url_citation.url) == (SOURCES, SOURCES[1]["url"])


def test_forced_tool_call_and_structured_output(api_client, vllm):
    vllm.queue_script(ToolCall("find_river", {"city": "Lisbon"}))
    tools = [{"type": "function", "function": {"name": "find_river", "parameters": SCHEMA}}]
    response = create_completion(api_client, HOSTED, tools=tools, tool_choice="required")
    assert response.choices[0].message.tool_calls[0].function.name == "find_river"
    vllm.queue_script('{"city": "Lisbon"}')
    response_format = {"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}}
    response = create_completion(api_client, TIER_3, response_format=response_format)
    assert json.loads(response.choices[0].message.content) == {"city": "Lisbon"}


def test_tier_reads_an_image_and_a_file(api_client, vllm):
    source = {"type": "base64", "media_type": "text/plain", "data": "VGFndXM="}
    content = [
        {"type": "text", "text": "Do these match?"},
        {"type": "image_url", "image_url": {"url": make_data_url(make_png())}},
        {"type": "file", "source": source},
    ]
    create_completion(api_client, TIER_3, [{"role": "user", "content": content}])
    prompt = json.dumps(vllm.last_request.body["messages"])
    assert "data:image/" in prompt
    assert "Tagus" in prompt


def test_messages_and_responses_reach_the_same_tier(api_client, vllm):
    vllm.respond = lambda body: ["The Tagus."]
    message = api_client.anthropic.messages.create(model=TIER_3, messages=[QUESTION], max_tokens=64)
    response = api_client.openai.responses.create(model=TIER_3, input=[QUESTION])
    assert message.content[-1].text == response.output_text == "The Tagus."
