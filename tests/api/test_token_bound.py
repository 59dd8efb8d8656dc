"""Tests of the overdraft bound, for requests whose prompt is much larger than their body.

tests/templates checks the token bound against the real chat templates.
"""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from shannon_gateway.conversation import Attachment, Message, Request, SearchTool, Tool
from shannon_gateway.generation.planner import create_plan
from tests.api.dialects import HOSTED, LITE, RESPONSES
from tests.support.steps import Pause


def test_concurrent_requests_with_600_tools_overdraw_by_at_most_one_request(gateway, vllm):
    api_client = gateway.create_client("prepaid", 200_000)
    tools = [{"type": "custom", "name": f"t{index}"} for index in range(600)]
    namespace = {"type": "namespace", "name": "a b " * 32, "tools": tools}
    body = RESPONSES.build_body("Hi", model=LITE, tools=[namespace], limit=16, store=False)
    vllm.respond = lambda body: [Pause(0.3), "Hello"]

    with ThreadPoolExecutor(10) as pool:
        responses = list(
            pool.map(lambda _: api_client.http.post(RESPONSES.path, json=body), range(10))
        )

    assert {response.status_code for response in responses} == {200, 429}
    costs = [
        response.json()["usage"]["balance_tokens"] for response in responses if response.is_success
    ]
    assert max(costs) > 2 * len(json.dumps(body))
    assert api_client.get_balance()["balance"] == 200_000 - sum(costs) >= -max(costs)


@pytest.mark.parametrize(
    ("fields", "max_cost"), [({}, 1_000), ({"search_tool": SearchTool()}, 18_000)], ids=str
)
def test_short_request_worst_case_is_far_below_context_window(gateway, fields, max_cost):
    request = Request(model=None, messages=[Message("user", ["Hi"])], max_tokens=10, **fields)
    assert create_plan(request, LITE, gateway.config, "account").worst_case_cost < max_cost


def test_planning_does_not_mutate_request(gateway):
    schema = {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"type": "object"}}}
    request = Request(
        model=None,
        messages=[
            Message("user", [Attachment("file", "", "data:text/plain;base64,SGk=")]),
            Message("tool", [Attachment("file", "", "https://example.com/a.pdf")]),
        ],
        tools=[Tool("f", parameters=schema)],
        temperature=9,
        top_k=3,
    )
    before = copy.deepcopy(request)
    create_plan(request, HOSTED, gateway.config, "account")
    assert request == before
