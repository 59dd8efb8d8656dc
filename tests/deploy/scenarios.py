"""The checks of a deployed stack. Each takes (stack, api_client, vllm)."""

from contextlib import contextmanager

from tests.api.dialects import DIALECTS, TIER_3
from tests.deploy.account import make_policy
from tests.media.files import make_data_url
from tests.support import wait_until


def list_usage_records(api_client):
    return api_client.http.get("/v1/usage").raise_for_status().json()["data"]


def check_streams(stack, api_client, vllm):
    balance = api_client.get_balance()["balance"]
    for dialect in DIALECTS:
        vllm.queue_script("First", " second")
        response = dialect.send_request(api_client, stream=True, limit=100)
        assert (response.text, response.finish_reason) == ("First second", "stop")
        assert response.cost > 0
        balance -= response.cost
    assert api_client.get_balance()["balance"] == balance


def check_stored_response(stack, api_client, vllm):
    check_continuation(api_client, vllm, store_response(api_client, vllm))


def store_response(api_client, vllm):
    vllm.queue_script("Paris")
    response = api_client.http.post("/v1/responses", json={"input": "The capital of France?"})
    assert response.status_code == 200, response.text
    return response.json()["id"]


def check_continuation(api_client, vllm, response_id):
    """Continue and delete `response_id`, which `store_response` returned."""
    body = {"input": "And of Peru?", "previous_response_id": response_id}
    response = api_client.http.post("/v1/responses", json=body)
    assert response.status_code == 200, response.text
    contents = [message["content"] for message in vllm.last_request.body["messages"]]
    assert contents[-3:] == ["The capital of France?", "Paris", "And of Peru?"]
    assert api_client.http.delete(f"/v1/responses/{response_id}").status_code == 200
    assert api_client.http.get(f"/v1/responses/{response_id}").status_code == 404


def check_attachment(stack, api_client, vllm):
    file = {"filename": "notes.txt", "file_data": make_data_url(b"Meet at noon.", "text/plain")}
    content = [{"type": "text", "text": "When?"}, {"type": "file", "file": file}]
    response = api_client.post_chat(content, model=TIER_3)
    assert response.status_code == 200, response.text
    assert "Meet at noon." in str(vllm.last_request.body["messages"])


def check_queued_settlement(stack, api_client, vllm):
    """The api function cannot write the usage record, so only the settle function can charge it."""
    balance = api_client.get_balance()["balance"]
    lambda_ = stack.account.get_client("lambda")
    [mapping_id] = stack.list_physical_ids("AWS::Lambda::EventSourceMapping").values()
    lambda_.update_event_source_mapping(UUID=mapping_id, Enabled=False)
    try:
        with _deny_api_action(stack, "dynamodb:PutItem"):
            response = DIALECTS[0].send_request(api_client, stream=True)
        assert _count_queued_messages(stack) == 1
        assert api_client.get_balance()["reserved"] > 0
    finally:
        lambda_.update_event_source_mapping(UUID=mapping_id, Enabled=True)
    wait_until(lambda: _count_queued_messages(stack) == 0)
    after = api_client.get_balance()
    assert (after["balance"], after["reserved"]) == (balance - response.cost, 0)
    assert list_usage_records(api_client)[0]["cost"] == response.cost > 0


def check_console(stack, api_client, vllm):
    page = api_client.http.get("/console/models")
    assert page.status_code == 200, page.text
    assert "Qwen3.5-4B" in page.text


@contextmanager
def _deny_api_action(stack, action):
    iam = stack.account.get_client("iam")
    names = {
        "RoleName": stack.get_physical_id("AWS::IAM::Role", "FunctionsApiRole"),
        "PolicyName": "outage",
    }
    iam.put_role_policy(**names, PolicyDocument=make_policy("Deny", action))
    try:
        yield
    finally:
        iam.delete_role_policy(**names)


def _count_queued_messages(stack):
    attributes = stack.account.get_client("sqs").get_queue_attributes(
        QueueUrl=stack.get_physical_id("AWS::SQS::Queue", "SettlementsQueue"),
        AttributeNames=["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"],
    )
    return sum(map(int, attributes["Attributes"].values()))


SCENARIOS = [
    check_streams,
    check_stored_response,
    check_attachment,
    check_queued_settlement,
    check_console,
]
