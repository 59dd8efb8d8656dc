"""Stored responses, through the OpenAI SDK."""

import io
import random
import time
from types import SimpleNamespace

import openai
import pytest
from openai.types.responses import ResponseItemList
from PIL import Image

from shannon_gateway.response_store import history
from tests.api.dialects import (
    CHAT,
    HOSTED,
    RESPONSES,
    get_last_usage_record,
    parse_error,
    parse_sse_events,
    streamed_and_not,
)
from tests.media.files import make_data_url
from tests.support import wait_until
from tests.support.steps import Disconnect, Gate, Reasoning, ToolCall

USER = {"role": "user", "content": "Hi"}


def create_response(api_client, text="Hi", previous=None, **options):
    options |= {"previous_response_id": previous.id} if previous else {}
    return api_client.openai.responses.create(model=HOSTED, input=text, **options)


def get_backend_contents(vllm):
    return [message["content"] for message in vllm.last_request.body["messages"]]


def make_reference(item):
    return {"type": "item_reference", "id": item.id}


def test_chain_and_full_history_produce_the_same_prompt(api_client, vllm):
    tools = [RESPONSES.build_tool("weather")]
    vllm.queue_script(
        Reasoning("Look it up."), "One moment.", ToolCall("weather", {"city": "Oslo"})
    )
    first = create_response(api_client, instructions="First rule.", tools=tools)
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "Sun"}
    second = create_response(api_client, [result], first, tools=tools)
    third = create_response(api_client, "Thanks.", second, instructions="Last rule.")
    chained = vllm.last_request.body

    thanks = {"role": "user", "content": "Thanks."}
    full_history = [USER, *first.output, result, *second.output, thanks]
    create_response(api_client, full_history, instructions="Last rule.", store=False)
    assert chained == vllm.last_request.body
    references = [make_reference(item) if hasattr(item, "id") else item for item in full_history]
    create_response(api_client, references, instructions="Last rule.", store=False)
    assert chained == vllm.last_request.body
    assert (third.previous_response_id, "tools" in chained) == (second.id, False)
    counted = api_client.openai.responses.input_tokens.count(
        model=HOSTED, input="Thanks.", previous_response_id=second.id, instructions="Last rule."
    )
    assert counted.input_tokens == third.usage.input_tokens


def test_branches_have_independent_histories(api_client, vllm):
    vllm.respond = lambda body: [f"Re: {body['messages'][-1]['content']}"]
    root = create_response(api_client, "root")
    left, _ = create_response(api_client, "left", root), create_response(api_client, "right", root)
    create_response(api_client, "end", left)
    assert get_backend_contents(vllm) == ["root", "Re: root", "left", "Re: left", "end"]


def test_stored_images_over_the_prompt_limit_are_downscaled_on_each_turn(
    api_client, vllm, monkeypatch
):
    monkeypatch.setattr("tests.support.vllm_rules.IMAGE_TOKENS", 256)  # as few as Gemma 3 counts
    noise = Image.frombytes("RGB", (1000, 1000), random.Random(0).randbytes(3 * 10**6))
    noise.save(file := io.BytesIO(), "PNG", compress_level=0)
    photo = {"type": "input_image", "image_url": make_data_url(file.getvalue())}
    turn = [{"role": "user", "content": [photo]}]
    create_response(
        api_client, previous=create_response(api_client, turn, create_response(api_client, turn))
    )
    assert str(vllm.last_request.body).count("data:image/") == 2


def test_long_turns_are_restored_untruncated(api_client, vllm):
    long_text = "ü" * 40_000
    vllm.queue_script(long_text)
    first = create_response(api_client, f"{long_text}?", max_output_tokens=60_000)
    create_response(
        api_client, [{"id": first.output[0].id}, USER], create_response(api_client, "On.", first)
    )
    assert (get_backend_contents(vllm)[:2], get_backend_contents(vllm)[3].endswith(long_text)) == (
        [f"{long_text}?", long_text],
        True,
    )


@streamed_and_not
def test_retrieve_returns_the_original_response(api_client, vllm, stream):
    vllm.queue_script(Reasoning("Hm."), "Yes\u2028.", ToolCall("f"))
    response = RESPONSES.send_request(
        api_client, tools=["f"], metadata={"a": "b"}, stream=stream
    ).raw
    assert response["store"] is True
    assert api_client.http.get(f"/v1/responses/{response['id']}").json() == response
    assert max(len(item["id"]) for item in [response, *response["output"]]) <= 64


def test_response_is_stored_before_its_last_frame(api_client, vllm):
    vllm.queue_script("So far", gate := Gate())
    for event in create_response(api_client, stream=True):
        if event.type == "response.created":
            assert api_client.http.get(f"/v1/responses/{event.response.id}").status_code == 404
            gate.open()
        if event.type == "response.completed":
            assert api_client.openai.responses.retrieve(event.response.id).output_text == "So far"
            return
    pytest.fail("The stream had no response.completed event")


def test_truncated_response_is_stored_and_failed_response_is_not(api_client, vllm):
    vllm.queue_script(" w" * 300)
    truncated = create_response(api_client, max_output_tokens=256)
    assert api_client.openai.responses.retrieve(truncated.id).status == "incomplete"
    vllm.queue_script("So far", Disconnect())
    failed = parse_sse_events(RESPONSES.post(api_client, stream=True))[-2][1]["response"]
    assert (failed["status"], failed["store"]) == ("failed", False)
    assert api_client.http.get(f"/v1/responses/{failed['id']}").status_code == 404


def test_input_items_pages_through_the_conversation(api_client, vllm):
    vllm.respond = lambda body: ["answer"]
    duplicate_id_items = [
        {"id": "same", "role": "user", "content": text} for text in ("one", "two")
    ]
    first = create_response(api_client, duplicate_id_items)
    second = create_response(api_client, "three", first)

    oldest_first = list(
        api_client.openai.responses.input_items.list(second.id, order="asc", limit=1)
    )
    assert [item.content[0].text for item in oldest_first] == ["one", "two", "answer", "three"]
    assert oldest_first[2].id == first.output[0].id
    page = api_client.http.get(f"/v1/responses/{second.id}/input_items?limit=3")
    listed = ResponseItemList.model_validate_json(page.text, strict=True)
    assert [item.id for item in listed.data] == [item.id for item in oldest_first[:0:-1]]
    assert (listed.has_more, listed.last_id) == (True, oldest_first[1].id)
    create_response(api_client, [make_reference(oldest_first[1])])
    assert get_backend_contents(vllm) == ["two"]


@pytest.mark.parametrize("query", ["limit=0", "limit=101", "limit=x", "order=up", "after=msg_1"])
def test_invalid_pagination_parameter_is_named_in_a_400(api_client, query):
    response = api_client.http.get(
        f"/v1/responses/{create_response(api_client).id}/input_items?{query}"
    )
    assert (response.status_code, parse_error(response)[2].split(":")[0]) == (
        400,
        query.split("=")[0],
    )


def assert_not_found(api_client, response):
    responses = api_client.openai.responses
    for call in (responses.retrieve, responses.input_items.list, responses.delete):
        with pytest.raises(openai.NotFoundError, match=response.id):
            call(response.id)
    with pytest.raises(openai.BadRequestError) as rejection:
        create_response(api_client, previous=response)
    assert rejection.value.code == "previous_response_not_found"
    with pytest.raises(openai.NotFoundError, match=f"Item with id '{response.output[0].id}' not"):
        create_response(api_client, [make_reference(response.output[0])])


def test_deleted_response_is_not_found_and_invalidates_its_chain(api_client, vllm):
    first = create_response(api_client)
    third = create_response(api_client, previous=create_response(api_client, previous=first))
    deleted = api_client.http.delete(f"/v1/responses/{first.id}").json()
    assert deleted == {"id": first.id, "object": "response.deleted", "deleted": True}
    before = api_client.get_balance()

    assert_not_found(api_client, first)
    with pytest.raises(openai.BadRequestError, match="An earlier response"):
        create_response(api_client, previous=third)
    with pytest.raises(openai.NotFoundError, match="An earlier response"):
        api_client.openai.responses.input_items.list(third.id)
    assert api_client.openai.responses.retrieve(third.id) == third
    assert (len(vllm.requests), api_client.get_balance()) == (3, before)


def test_another_account_cannot_use_an_id(gateway, api_client):
    response = create_response(api_client)
    assert_not_found(gateway.create_client(), response)
    assert api_client.openai.responses.retrieve(response.id) == response


def test_out_of_range_or_foreign_id_is_not_found(api_client):
    response = create_response(api_client)
    out_of_range_id = response.output[0].id[:-1] + "9"
    assert RESPONSES.post(api_client, history=[{"id": out_of_range_id}]).status_code == 404
    response.id, response.output[0].id = "resp_68af4030592c", "msg_68af4030592c"
    assert_not_found(api_client, response)


def test_response_expires_before_s3_deletes_it(api_client, monkeypatch):
    def create_backdated_response(days):
        with monkeypatch.context() as patched:
            timestamp = time.time() - days * 86_400
            patched.setattr(
                "shannon_gateway.response_store.store.time", SimpleNamespace(time=lambda: timestamp)
            )
            return create_response(api_client)

    assert (
        create_response(api_client, previous=create_backdated_response(29.9)).status == "completed"
    )
    assert_not_found(api_client, create_backdated_response(30.1))


def test_only_a_request_that_stores_calls_s3_and_only_once(api_client, faults):
    CHAT.send_request(api_client, store=True)
    unstored = create_response(api_client, store=False)
    RESPONSES.count_tokens(api_client)
    assert (faults.list_operations("s3"), unstored.store) == ([], False)
    create_response(api_client)
    assert faults.list_operations("s3") == ["PutObject"]
    assert_not_found(api_client, unstored)


def test_invalid_api_key_makes_no_s3_call(gateway, api_client, faults):
    response = create_response(api_client)
    faults.calls.clear()
    headers = {
        "x-api-key": api_client.api_key[:-1] + ("1" if api_client.api_key[-1] == "0" else "0")
    }
    body = {"input": "Hi", "previous_response_id": response.id}
    assert gateway.http.post(RESPONSES.path, json=body, headers=headers).status_code == 401
    for method in ("GET", "DELETE"):
        rejected = gateway.http.request(method, f"/v1/responses/{response.id}", headers=headers)
        assert rejected.status_code == 401
    assert faults.list_operations("s3") == []


def test_storage_can_be_disabled_in_the_configuration(make_gateway, faults):
    api_client = make_gateway({"stored_responses": {"enabled": False}}).create_client()
    response = create_response(api_client)
    assert_not_found(api_client, response)
    assert (response.store, faults.list_operations("s3")) == (False, [])


@streamed_and_not
@pytest.mark.parametrize("fault", ["down", "error"])
def test_s3_write_failure_returns_the_response_with_store_false(api_client, faults, stream, fault):
    faults.fail_s3(fault)
    response = RESPONSES.send_request(api_client, stream=stream)
    assert (response.text, response.raw["store"]) == ("Hello from the model.", False)
    assert wait_until(lambda: api_client.http.get("/v1/usage").json()["data"])
    assert get_last_usage_record(api_client)["cost"] == response.cost


@pytest.mark.parametrize("fault", ["down", "error", "lost reply"])
def test_transient_s3_failure_is_retried(api_client, vllm, faults, fault):
    faults.fail_s3(fault, times=2)
    first = create_response(api_client)
    faults.fail_s3(fault, times=2)
    create_response(api_client, previous=first)
    assert (first.store, len(get_backend_contents(vllm))) == (True, 3)


def test_history_read_failure_returns_503_without_charge(api_client, vllm, faults):
    first = create_response(api_client)
    second = create_response(api_client, previous=first)
    faults.fail_s3("error", skip=1)
    for rejected in (
        RESPONSES.post(api_client, previous_response_id=second.id),
        api_client.http.get(f"/v1/responses/{first.id}"),
        api_client.http.delete(f"/v1/responses/{first.id}"),
    ):
        assert (rejected.status_code, rejected.headers["retry-after"]) == (503, "1")
    assert (len(vllm.requests), api_client.get_balance()["reserved"]) == (2, 0)


def test_history_over_a_limit_returns_413_naming_the_limit(api_client, vllm, monkeypatch):
    vllm.queue_script("x" * 2**17)
    large = create_response(api_client).output[0]
    rejected = RESPONSES.post(api_client, history=[make_reference(large)] * 129)
    assert "at most 16 MiB of stored items" in parse_error(rejected)[2]
    third = create_response(
        api_client, previous=create_response(api_client, previous=create_response(api_client))
    )
    monkeypatch.setattr(history, "MAX_RESPONSES", 2)
    rejected = RESPONSES.post(api_client, previous_response_id=third.id)
    assert (rejected.status_code, "at most 2 stored responses" in rejected.text) == (413, True)
