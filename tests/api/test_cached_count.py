"""Tests of cached token counts in truncated responses: vLLM reports them only at the end."""

import pytest

from tests.api.dialects import CHAT, LITE, get_last_usage_record, make_words, streamed_and_not
from tests.support.steps import Elapse, Gate

pytestmark = pytest.mark.usefixtures("virtual_clock")

PROMPT = make_words(5000)
ANSWER = [make_words(200), " STOP", make_words(60)]
every_truncation = pytest.mark.parametrize(
    "options", [{"stop": "STOP"}, {"limit": 256}], ids=["stop", "limit"]
)


@every_truncation
@streamed_and_not
def test_truncated_response_reports_exact_cached_tokens(api_client, vllm, options, stream):
    vllm.respond = lambda body: ANSWER
    CHAT.send_request(api_client, PROMPT)
    complete = CHAT.send_request(api_client, PROMPT)
    vllm.queue_script(*ANSWER, Gate())
    response = CHAT.send_request(api_client, PROMPT, stream=stream, **options)
    assert vllm.last_request.aborted.is_set()
    assert (
        response.cached_tokens == complete.cached_tokens == vllm.last_request.cached_tokens == 4992
    )
    assert response.completion_tokens == options.get("limit", 201)
    assert get_last_usage_record(api_client)["cost"] == response.cost < complete.cost


def test_truncated_response_with_new_prompt_has_no_cached_tokens(api_client, vllm):
    vllm.queue_script(*ANSWER, Gate())
    assert CHAT.send_request(api_client, PROMPT, stop="STOP").cached_tokens == 0


@pytest.mark.parametrize("aborts", [False, "elsewhere"])
def test_prompt_is_billed_as_cached_when_abort_fails(api_client, vllm, aborts):
    vllm.supports_abort = aborts
    vllm.queue_script(*ANSWER, Elapse(1.6), Gate())
    response = CHAT.send_request(api_client, PROMPT, stop="STOP")
    assert response.cached_tokens == response.prompt_tokens == 5003
    assert response.cost == 903  # (5,003 x 0.02 + 201 x 0.40) / 0.20
    assert vllm.last_request.disconnected.wait(20)


def test_model_without_cached_price_sends_no_abort_request(api_client, vllm, faults):
    vllm.queue_script(*ANSWER, Gate())
    CHAT.send_request(api_client, model=LITE, stop="STOP")
    assert len(faults.list_operations("sagemaker-runtime")) == 1
    assert vllm.last_request.disconnected.wait(20)
