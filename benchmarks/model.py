"""The model stub: vLLM responses, as plain SSE or in SageMaker's event-stream frames."""

import re
import time
from collections.abc import Iterator
from functools import cache

import orjson

from benchmarks import http1
from benchmarks.workloads import Script, count_prompt_tokens
from shannon_cli.sandbox.emulators.sagemaker import encode_payload_part
from shannon_gateway.conversation import JsonObject
from shannon_runtime.connection import encode_chunk

NAME = "Qwen3.5-4B"

_STREAM = re.compile(rb'"stream": ?true')
_RUNNING_USAGE = re.compile(rb'"continuous_usage_stats": ?true')
_COMMON_FIELDS = {"id": "chatcmpl-9c1f4e7a2b6d8035", "created": 1_800_000_000, "model": NAME}
_PLAIN_HEADERS = {"Server": "uvicorn", "Content-Type": "text/event-stream; charset=utf-8"}
_SAGEMAKER_HEADERS = {
    "x-amzn-RequestId": "7d3f5c1e-4b8a-4e62-9a07-c2d1e6f8b390",
    "X-Amzn-Invoked-Production-Variant": "AllTraffic",
    "X-Amzn-SageMaker-Content-Type": _PLAIN_HEADERS["Content-Type"],
    "Content-Type": "application/vnd.amazon.eventstream",
}


def handle_request(request_line: str, headers: http1.Headers, body: bytes) -> Iterator[bytes]:
    """Yield the response, one item per socket write. Search `body`, since parsing is slower."""
    if not request_line.startswith("POST"):  # LiteLLM requests /v1/models at startup
        yield http1.encode_message("HTTP/1.1 404 Not Found", {}, b"")
        return
    script, prompt_tokens = Script.from_body(body), count_prompt_tokens(body)
    if not _STREAM.search(body):
        yield _encode_completion(script, prompt_tokens)
        return
    is_sagemaker = "/invocations-response-stream" in request_line
    first_chunk, *other_chunks = _encode_stream(
        script, prompt_tokens, is_sagemaker, bool(_RUNNING_USAGE.search(body))
    )
    yield first_chunk
    for data in other_chunks:
        time.sleep(script.gap_ms / 1000)
        yield data


@cache
def _encode_completion(script: Script, prompt_tokens: int) -> bytes:
    message = {"role": "assistant", "content": "".join(script.list_tokens())}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    usage = _build_usage(prompt_tokens, script.length)
    response = {**_COMMON_FIELDS, "object": "chat.completion", "choices": [choice], "usage": usage}
    return http1.encode_message(
        http1.OK, {"Content-Type": "application/json"}, orjson.dumps(response)
    )


@cache
def _encode_stream(
    script: Script, prompt_tokens: int, is_sagemaker: bool, has_running_usage: bool
) -> list[bytes]:
    """Return the stream's socket writes. Each event is a separate HTTP chunk, even in a burst."""
    frames = [
        b"data: %b\n\n" % data for data in generate_events(script, prompt_tokens, has_running_usage)
    ]
    role, *tokens, usage, done = (
        encode_chunk(encode_payload_part(frame) if is_sagemaker else frame) for frame in frames
    )
    headers = _SAGEMAKER_HEADERS if is_sagemaker else _PLAIN_HEADERS
    tokens[0] = http1.encode_head(http1.OK, headers | http1.CHUNKED) + role + tokens[0]
    tokens[-1] += usage + done + http1.LAST_CHUNK
    return tokens if script.gap_ms else [b"".join(tokens)]


def generate_events(script: Script, prompt_tokens: int, has_running_usage: bool) -> Iterator[bytes]:
    """Yield the SSE data of `script`. As in vLLM, chunks have running usage only if requested."""
    common_fields = {**_COMMON_FIELDS, "object": "chat.completion.chunk"}
    deltas = [
        {"role": "assistant", "content": ""},
        *({"content": token} for token in script.list_tokens()),
    ]
    for count, delta in enumerate(deltas):
        reason = "stop" if count == script.length else None
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        usage = {"usage": _build_usage(prompt_tokens, count)} if has_running_usage else {}
        yield orjson.dumps({**common_fields, "choices": [choice | {"token_ids": None}], **usage})
    yield orjson.dumps(
        {**common_fields, "choices": [], "usage": _build_usage(prompt_tokens, script.length)}
    )
    yield b"[DONE]"


def _build_usage(prompt_tokens: int, completion_tokens: int) -> JsonObject:
    return {
        "prompt_tokens": prompt_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "completion_tokens": completion_tokens,
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
