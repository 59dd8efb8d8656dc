"""The model stub, extended with token counting and a long tool call."""

from collections.abc import Iterator
from functools import cache

import orjson

from benchmarks import http1, model
from benchmarks.width.inputs import slice_manual
from benchmarks.workloads import Script, count_prompt_tokens
from shannon_cli.sandbox.emulators.sagemaker import encode_payload_part
from shannon_gateway.conversation import JsonObject
from shannon_runtime.connection import encode_chunk

TOOL_CALL_PROMPT = "<call a tool>"

_FRAGMENT_LENGTH = 17


def handle_request(request_line: str, headers: http1.Headers, body: bytes) -> Iterator[bytes]:
    if headers.get("x-amzn-sagemaker-custom-attributes") == "route=/tokenize":
        yield http1.encode_message(
            http1.OK, {}, encode_payload_part(orjson.dumps({"count": count_prompt_tokens(body)}))
        )
    elif TOOL_CALL_PROMPT.encode() in body:
        yield _encode_tool_call_stream(Script.from_body(body).length)
    else:
        yield from model.handle_request(request_line, headers, body)


def build_arguments(fragment_count: int) -> str:
    return orjson.dumps({"content": slice_manual(fragment_count * (_FRAGMENT_LENGTH - 1))}).decode()


@cache
def _encode_tool_call_stream(fragment_count: int) -> bytes:
    arguments = build_arguments(fragment_count)
    fragments = (
        arguments[index : index + _FRAGMENT_LENGTH]
        for index in range(0, len(arguments), _FRAGMENT_LENGTH)
    )
    functions = [{"name": "tool_0"}, *({"arguments": fragment} for fragment in fragments)]
    choices: list[JsonObject] = [
        *({"delta": {"tool_calls": [{"index": 0, "function": part}]}} for part in functions),
        {"delta": {}, "finish_reason": "tool_calls"},
    ]
    events = [
        orjson.dumps(
            {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": index}}
        )
        for index, choice in enumerate(choices, 1)
    ]
    frames = (
        encode_chunk(encode_payload_part(b"data: %b\n\n" % event)) for event in (*events, b"[DONE]")
    )
    return http1.encode_head(http1.OK, http1.CHUNKED) + b"".join(frames) + http1.LAST_CHUNK
