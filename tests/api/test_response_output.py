"""Tests of response bodies, stop strings, pings and finish reasons."""

import json
import re
import time
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection
from io import BytesIO

import jsonschema
import pytest
from PIL import Image

from tests.api.dialects import (
    CHAT,
    CODER,
    DIALECTS,
    HOSTED,
    LITE,
    MESSAGES,
    RESPONSES,
    every_dialect,
    get_last_usage_record,
    make_words,
    parse_error,
    parse_sse_events,
    streamed_and_not,
)
from tests.support import wait_until
from tests.support.steps import (
    Chunk,
    Delta,
    Elapse,
    Gate,
    HttpError,
    NoUsage,
    Pause,
    Reasoning,
    ToolCall,
)


def build_content_deltas(*fragments):
    return [Delta({"content": fragment}) for fragment in fragments]


def test_chat_completion_body_and_charge(api_client, vllm):
    before = api_client.get_balance()["balance"]
    vllm.queue_script(Reasoning("Easy one."), "It is Paris.")
    body = api_client.post_chat("Capital?", model=HOSTED).json()
    assert re.fullmatch("chatcmpl-[0-9a-f]{32}", body.pop("id"))
    assert abs(body.pop("created") - time.time()) < 60
    message = {"role": "assistant", "content": "It is Paris.", "reasoning_content": "Easy one."}
    assert body == {
        "object": "chat.completion",
        "model": HOSTED,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": 4,
            "completion_tokens": 5,
            "total_tokens": 9,
            "prompt_tokens_details": {"cached_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 2},
            "balance_tokens": 12,  # (4 x 0.10 + 5 x 0.40) / 0.20
        },
    }
    assert api_client.get_balance()["balance"] == before - 12


@every_dialect
def test_openapi_schema_matches_response(gateway, api_client, vllm, dialect):
    operation = gateway.http.get("/openapi.json").json()["paths"][dialect.path]["post"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    vllm.queue_script(Reasoning("Hm"), ToolCall("f", {"city": "Paris"}))
    body = dialect.send_request(api_client, tools=["f"]).raw
    jsonschema.validate(body, schema)
    assert set(body) <= set(schema["properties"])
    assert set(body["usage"]) == set(schema["properties"]["usage"]["properties"])


def test_chat_stream_chunk_sequence(api_client, vllm):
    vllm.queue_script(Reasoning("Hm"), "Wait", ToolCall("f", {"a": 1, "b": 2}))
    *chunks, end = [
        data for _, data in parse_sse_events(CHAT.post(api_client, tools=["f"], stream=True))
    ]
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    function = {"name": "f", "arguments": '{"a": 1, "b": 2}'}
    call = {"index": 0, "id": deltas[3]["tool_calls"][0]["id"], "type": "function"}
    assert deltas == [
        {"role": "assistant"},
        {"reasoning_content": "Hm"},
        {"content": "Wait"},
        {"tool_calls": [call | {"function": function}]},
        {},
    ]
    assert ["usage" in chunk for chunk in chunks] == [False] * 4 + [True]
    assert end == "[DONE]"


@every_dialect
def test_tokens_are_streamed_without_buffering(api_client, vllm, dialect):
    vllm.queue_script("first", gate := Gate(), " second")
    with api_client.http.stream(
        "POST", dialect.path, json=dialect.build_body("Hi", stream=True)
    ) as response:
        lines = response.iter_lines()
        assert any('"first"' in line for line in lines)
        gate.open()
        assert any('" second"' in line for line in lines)


def test_message_start_has_input_tokens(api_client, vllm):
    _, start = parse_sse_events(MESSAGES.post(api_client, make_words(50), stream=True))[0]
    assert start["message"]["usage"]["input_tokens"] == vllm.last_request.prompt_tokens == 53


@every_dialect
@streamed_and_not
def test_mixed_deltas_and_text_after_tool_call_are_preserved(api_client, vllm, dialect, stream):
    vllm.queue_script(Delta({"reasoning": "Hm", "content": "A"}), ToolCall("f"), "B")
    response = dialect.send_request(api_client, tools=["f"], stream=stream)
    assert (response.reasoning, response.text, response.calls) == ("Hm", "AB", [("f", {})])


@every_dialect
@streamed_and_not
def test_split_multibyte_characters_and_line_separators_are_preserved(
    api_client, vllm, faults, dialect, stream
):
    special_text = "é漢🙂 \u2028\u2029\x85 %s %d\x00"
    faults.set_max_part_bytes(3)
    vllm.queue_script(
        *build_content_deltas(special_text),
        ToolCall("f", json.dumps({"city": special_text}, ensure_ascii=False)),
    )
    response = dialect.send_request(api_client, tools=["f"], stream=stream)
    assert (response.text, response.calls) == (special_text, [("f", {"city": special_text})])
    vllm.queue_script(*build_content_deltas(special_text))
    assert not re.search("[\u2028\u2029\x85]", dialect.post(api_client, stream=stream).text)


def test_tool_calls_with_same_index_are_not_merged(api_client, vllm):
    call = {"index": 0, "function": {"name": "f", "arguments": "{}"}}
    vllm.queue_script(*(Delta({"tool_calls": [call | {"id": name}]}) for name in "ab"))
    assert CHAT.send_request(api_client, tools=["f"]).calls == [("f", {}), ("f", {})]


@pytest.mark.parametrize(
    ("stop", "fragments", "expected"),
    [
        ("END", ["a E", "N", "D b"], "a "),
        ("END", ["a EN", "d EN"], "a ENd EN"),
        (["bc", "abcd"], ["xabc", "d"], "x"),
        (["bc", "abcd"], ["xabc"], "xa"),
        (["1", "2", "3", "4", "b"], ["abc"], "abc"),
        (["", "c"], ["abc"], "ab"),
    ],
)
@streamed_and_not
def test_answer_ends_before_earliest_stop_string(
    api_client, vllm, stop, fragments, expected, stream
):
    vllm.queue_script(*build_content_deltas(*fragments))
    response = CHAT.send_request(api_client, stop=stop, stream=stream)
    assert (response.text, response.finish_reason) == (expected, "stop")


def test_stop_string_is_not_matched_in_reasoning_or_arguments(api_client, vllm):
    vllm.queue_script(Reasoning("a\n\nb"), "\n\n", "Blue.", ToolCall("f", '{\n\n"a": 1}'))
    response = CHAT.send_request(api_client, stop="\n\n", tools=["f"])
    assert (response.reasoning, response.text, response.calls) == (
        "a\n\nb",
        "Blue.",
        [("f", {"a": 1})],
    )
    assert "stop" not in vllm.last_request.body


@streamed_and_not
def test_messages_reports_matched_stop_sequence(api_client, stream):
    body = MESSAGES.send_request(api_client, stop_sequences=["x", "from"], stream=stream).raw
    assert (body["stop_reason"], body["stop_sequence"]) == ("stop_sequence", "from")


def test_stop_string_length_is_limited(api_client):
    assert "1,024 characters" in parse_error(CHAT.post(api_client, stop="x" * 1025))[2]


@pytest.mark.parametrize("fields", [{"stop": "STOP"}, {"limit": 256}])
def test_truncation_disconnects_from_backend(api_client, vllm, fields):
    vllm.queue_script(make_words(200), " STOP", make_words(60), Gate())
    response = CHAT.send_request(api_client, **fields)
    assert vllm.last_request.disconnected.wait(20)
    assert response.completion_tokens == fields.get("limit", 201)


@streamed_and_not
def test_client_disconnect_stops_backend_and_bills_generated_tokens(
    api_client, vllm, virtual_clock, stream
):
    vllm.queue_script(make_words(7), Elapse(0.1), gate := Gate(), Elapse(0.3), Gate())
    with closing(HTTPConnection(api_client.url.removeprefix("http://"))) as connection:
        headers = {"x-api-key": api_client.api_key, "content-type": "application/json"}
        connection.request(
            "POST", CHAT.path, json.dumps(CHAT.build_body("Hi", stream=stream)), headers
        )
        wait_until(lambda: virtual_clock.tick_count)  # the gateway has read the 7 tokens
    gate.open()
    assert vllm.last_request.disconnected.wait(20)
    wait_until(lambda: api_client.get_balance()["reserved"] == 0)
    assert (
        get_last_usage_record(api_client)["status"],
        get_last_usage_record(api_client)["completion_tokens"],
    ) == ("abandoned", 7)


@every_dialect
@streamed_and_not
def test_truncated_tool_call_is_omitted(api_client, vllm, dialect, stream):
    vllm.queue_script(ToolCall("f", {"a": 1}), ToolCall("g", {"text": make_words(20)}))
    response = dialect.send_request(
        api_client, model=LITE, tools=["f", "g"], limit=10, stream=stream
    )
    assert (response.calls, response.finish_reason) == ([("f", {"a": 1})], "length")


@every_dialect
@streamed_and_not
def test_reasoning_only_response_finishes_with_length(api_client, vllm, dialect, stream):
    vllm.queue_script(Reasoning(make_words(20)), "Answer")
    response = dialect.send_request(api_client, model=CODER, limit=10, stream=stream)
    assert (response.reasoning, response.text, response.finish_reason) == (
        make_words(10),
        "",
        "length",
    )


def test_complete_tool_calls_without_index_or_id_are_not_merged(api_client, vllm):
    calls = [
        {"function": {"name": "f", "arguments": arguments}} for arguments in ('{"a": 1}', {"b": 2})
    ]
    vllm.queue_script(Delta({"tool_calls": calls}))
    assert CHAT.send_request(api_client, tools=["f"]).calls == [("f", {"a": 1}), ("f", {"b": 2})]


def test_prompt_estimate_uses_model_input_and_not_body_size(api_client, vllm):
    vllm.respond = lambda body: [NoUsage, "Hi"]
    image = BytesIO()
    Image.effect_noise((400, 400), 99).save(image, "PNG")
    url = f"data:image/png;base64,{b64encode(image.getvalue()).decode()}"
    assert CHAT.send_request(api_client, "é" * 200, metadata="x" * 40_000).prompt_tokens == 104
    assert (
        CHAT.send_request(
            api_client, [{"type": "image_url", "image_url": {"url": url}}]
        ).prompt_tokens
        == 1004
    )


def test_final_usage_of_zero_does_not_reduce_completion_tokens(api_client, vllm):
    zero_usage_chunk = Chunk({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 0}})
    vllm.queue_script(NoUsage, make_words(200), zero_usage_chunk)
    response = CHAT.send_request(api_client)
    assert (response.prompt_tokens, response.completion_tokens) == (9, 200)


def test_limit_applies_to_multi_token_chunks_without_usage(api_client, vllm):
    vllm.queue_script(NoUsage, *build_content_deltas(*[make_words(10)] * 100))
    response = CHAT.send_request(api_client, limit=300)
    assert (response.text, response.finish_reason) == (make_words(300), "length")


def test_truncated_response_keeps_cached_count_from_first_chunk(api_client, vllm):
    usage = {"prompt_tokens": 4, "prompt_tokens_details": {"cached_tokens": 3}}
    vllm.queue_script(Chunk({"choices": [], "usage": usage}), "Go on. STOP now")
    assert CHAT.send_request(api_client, stop="STOP").cached_tokens == 3


def test_backend_without_usage_is_limited_and_billed(api_client, vllm):
    vllm.queue_script(NoUsage, Reasoning(make_words(30)), make_words(300))
    response = CHAT.send_request(api_client, make_words(200), limit=1)
    assert (response.text, response.finish_reason, response.completion_tokens) == (
        make_words(256),
        "length",
        286,
    )
    assert response.prompt_tokens >= 100
    assert response.cost == get_last_usage_record(api_client)["cost"] > 572


def test_ping_starts_stream_and_later_failure_is_error_event(make_gateway, vllm):
    api_client = make_gateway({"limits": {"ping_seconds": 0.05}}).create_client()
    pings = {CHAT: ": ping", MESSAGES: "event: ping", RESPONSES: "event: keepalive"}
    for dialect, ping in pings.items():
        vllm.queue_script(before := Gate(), "Hi", between := Gate(), " there")
        with api_client.http.stream(
            "POST", dialect.path, json=dialect.build_body("", stream=True)
        ) as stream_response:
            lines = stream_response.iter_lines()
            assert ping in lines
            before.open()
            assert any('"Hi"' in line for line in lines)
            assert ping in lines
            between.open()
        vllm.queue_script(Pause(0.3), "Hi", Pause(0.2), " there")
        assert dialect.send_request(api_client, stream=True).text == "Hi there"
        vllm.queue_script(gate := Gate(), HttpError())
        api_client.http.event_hooks["response"] = [lambda _, gate=gate: gate.open()]
        assert dialect.send_request(api_client, stream=True).finish_reason == "error"


def test_response_at_deadline_finishes_with_length(make_gateway, vllm, virtual_clock):
    api_client = make_gateway(
        {"limits": {"streamed_seconds": 3, "unstreamed_seconds": 3}}
    ).create_client()
    vllm.respond = lambda body: ["So far", Elapse(3.1), Gate()]
    for dialect, stream in zip(DIALECTS, (True, False, True), strict=True):
        response = dialect.send_request(api_client, stream=stream)
        assert (response.text, response.finish_reason) == ("So far", "length")
        assert (
            get_last_usage_record(api_client)["status"],
            get_last_usage_record(api_client)["cost"],
        ) == (
            "timed_out",
            response.cost,
        )
    vllm.queue_script(Elapse(1.6), Gate())
    assert CHAT.post(api_client).status_code == 503


@pytest.mark.parametrize(
    ("requested", "expected"), [("minimal", "none"), ("max", "high"), ("low", "low")]
)
def test_responses_reports_effort_with_open_responses_names(api_client, requested, expected):
    assert (
        RESPONSES.send_request(api_client, reasoning={"effort": requested}).raw["reasoning"][
            "effort"
        ]
        == expected
    )
