"""Encodes outgoing server-sent events."""

import orjson

from shannon_gateway.conversation import JsonObject

DONE_FRAME = b"data: [DONE]\n\n"


def encode_data_frame(data: JsonObject) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(data)


def encode_named_frame(data: JsonObject) -> bytes:
    """Encode `data` with an `event:` line set to its `type`. SDKs skip frames without a match."""
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), orjson.dumps(data))


def escape_line_breaks(data: bytes) -> bytes:
    """Escape U+0085, U+2028 and U+2029 in `data`, since some clients split lines on them."""
    if data.isascii():
        return data
    data = data.replace(b"\xc2\x85", b"\\u0085")
    return data.replace(b"\xe2\x80\xa8", b"\\u2028").replace(b"\xe2\x80\xa9", b"\\u2029")
