"""Fuzz targets for backend streams: frame decoding, SSE parsing, output processing, rendering."""

import json
from types import SimpleNamespace
from zlib import crc32

import orjson

from shannon_cli.sandbox.emulators.sagemaker import encode_payload_part, encode_stream_error
from shannon_gateway import dialects
from shannon_gateway.backends import BackendError
from shannon_gateway.backends.errors import ContextOverflowError
from shannon_gateway.backends.event_stream import FrameDecoder
from shannon_gateway.backends.sse_parser import ChunkParser
from shannon_gateway.errors import ApiError
from tests.api.dialects import DIALECTS, HOSTED, LITE, parse_sse_events
from tests.fuzz.bodies import build_response_events, plan_request
from tests.fuzz.mutation import Syntax

SSE = Syntax(
    lambda data: [json.loads(line[5:]) for line in data.split(b"\n") if line[:7] == b"data: {"],
    lambda chunks: b"".join(
        b"data: %b\n\n" % line.encode() for line in [*map(json.dumps, chunks), "[DONE]"]
    ),
)


def _make_chunk(tokens, reason=None, **delta):
    usage = {
        "prompt_tokens": 40,
        "completion_tokens": tokens,
        "prompt_tokens_details": {"cached_tokens": 16},
        "completion_tokens_details": {"reasoning_tokens": 1},
    }
    return {"choices": [{"delta": delta, "finish_reason": reason}], "usage": usage}


def _make_tool_calls(**function):
    return [{"index": 0, "id": "a", "function": function}]


SEEDS = [
    SSE.dump(chunks)
    for chunks in (
        [
            _make_chunk(1, reasoning="Hm."),
            _make_chunk(2, content="\nSo EN"),
            _make_chunk(3, tool_calls=_make_tool_calls(name="open", arguments='{"path":')),
            _make_chunk(4, "tool_calls", tool_calls=_make_tool_calls(arguments='"é"}')),
        ],
        [
            _make_chunk(1, content="A E"),
            _make_chunk(2, content="ND"),
            _make_chunk(3, "length", content="!"),
        ],
        [{"error": {"code": 400, "message": "The maximum context length is 9 tokens."}}],
    )
]
FRAME_SEEDS = [
    encode_payload_part(b"data: ") + encode_payload_part(b"{}\n") + encode_stream_error("Broke.")
]


def check_frames(data):
    """Assert that decoding `data` does not depend on chunk boundaries."""
    assert _decode_frames(_split_bytes(data)) == _decode_frames([data])


def check_stream(data):
    """Assert that `data` raises an expected error, or renders equally streamed and unstreamed."""
    framed = b"".join(map(encode_payload_part, _split_bytes(data)))
    assert _decode_frames(_split_bytes(framed)) == (data, False)
    try:
        batches = list(ChunkParser(needs_done=True).parse_stream(iter(_split_bytes(data))))
    except (BackendError, ContextOverflowError, ApiError):
        return
    for name, dialect in zip(dialects.DIALECT_PATHS, DIALECTS, strict=True):
        model = LITE if len(data) % 4 == 0 else HOSTED
        body = dialect.build_body(
            "Hi", model=model, tools=["open"], stop="END", stop_sequences=["END"]
        )
        (generation_plan, stream_renderer), (_, body_renderer) = (
            plan_request(name, orjson.dumps(body)) for _ in range(2)
        )
        events = build_response_events(generation_plan, batches)
        response = SimpleNamespace(
            status_code=200,
            headers={"content-type": "text/event-stream"},
            text=dialects.sse.escape_line_breaks(stream_renderer.render_frames(events)).decode(),
        )
        expected = dialect.parse_response(
            json.loads(orjson.dumps(body_renderer.render_response(events)))
        )
        assert (
            dialect.parse_response(dialect.assemble_stream(parse_sse_events(response))) == expected
        )
        assert min(expected.prompt_tokens, expected.cached_tokens, expected.completion_tokens) >= 0


def _split_bytes(data):
    size = 1 + len(data) // 50 + crc32(data) % 200
    return [data[offset : offset + size] for offset in range(0, len(data), size)]


def _decode_frames(chunks):
    decoder, payload = FrameDecoder(), b""
    for chunk in chunks:
        payload += decoder.decode_frames(chunk)
        if decoder.failure:
            break
    return payload, decoder.failure is not None
