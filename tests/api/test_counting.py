"""Tests that token counting, which is unbilled, has a bounded cost for the operator."""

from concurrent.futures import ThreadPoolExecutor

from tests.api.dialects import CHAT, HOSTED, every_dialect
from tests.media.files import make_data_url, make_png
from tests.support import wait_until
from tests.support.log_lines import wait_for_request_log
from tests.support.steps import Gate


@every_dialect
def test_count_without_balance_does_not_invoke_model(gateway, faults, dialect):
    rejection = dialect.count_tokens(gateway.create_client("prepaid"))
    assert (rejection.status_code, rejection.headers["x-should-retry"]) == (429, "false")
    assert "Quota exceeded" in rejection.json()["error"]["message"]
    assert faults.list_operations("sagemaker-runtime") == []


def test_count_without_balance_does_not_invoke_media_function(gateway, faults):
    image = {"type": "image_url", "image_url": {"url": make_data_url(make_png())}}
    assert CHAT.count_tokens(gateway.create_client("prepaid"), [image]).status_code == 429
    assert faults.list_operations("lambda") == []
    assert CHAT.count_tokens(gateway.create_client("prepaid", credit=1), [image]).status_code == 200
    assert faults.list_operations("lambda") == ["Invoke"]


def test_count_is_subject_to_max_parallel(make_gateway, vllm, faults, caplog):
    api_client = make_gateway({"limits": {"max_parallel": 1, "wait_seconds": 0.5}}).create_client()
    gate = Gate()
    vllm.queue_script("Hello", gate)
    with ThreadPoolExecutor(1) as pool:
        pending_response = pool.submit(api_client.post_chat, model=HOSTED)
        wait_until(lambda: gate.arrival_count)
        rejection = CHAT.count_tokens(api_client)
        gate.open()
        assert pending_response.result().status_code == 200
    assert (rejection.status_code, wait_for_request_log(caplog, rejection)["cause"]) == (
        503,
        "line",
    )
    assert "/tokenize" not in "".join(call.route or "" for call in faults.calls)
    wait_until(lambda: CHAT.count_tokens(api_client).status_code == 200)
