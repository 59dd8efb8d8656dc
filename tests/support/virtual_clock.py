"""A clock for the in-process gateway that advances only on the scripted model's `Elapse` steps.

While it is enabled, `time.time()` in a request's thread stays at the request's arrival time.
`Elapse` sends one marker byte per tick, in the model's stream. The clock advances when the gateway
reads that byte, so output and time interleave in the script's order at any machine speed.
The ledger keeps the real clock.
"""

import re
import threading
import time
from collections import defaultdict, deque
from contextlib import contextmanager
from unittest.mock import patch

from shannon_gateway.backends.sse_parser import ChunkParser

TICK_SECONDS = 0.1
TICK_MARKER = b"\0"  # JSON never contains it unescaped

_get_real_time = time.time
_read_chunks = ChunkParser.parse_stream


class VirtualClock:
    def __init__(self):
        self.tick_count = 0  # of all requests since `enable`
        self._is_enabled = False
        self._request = threading.local()

    def wrap_app(self, app):
        def start_request(environ, start_response):
            self._request.time = _get_real_time() if self._is_enabled else None
            return app(environ, start_response)

        return start_request

    @contextmanager
    def enable(self):
        self.tick_count = 0
        buffers = defaultdict(deque)  # a parser resumes reading after an abort

        def read_chunks(parser, byte_chunks):
            return _read_chunks(parser, self._apply_ticks(byte_chunks, buffers[parser]))

        with (
            patch.object(self, "_is_enabled", True),
            patch("time.time", self._get_time),
            patch.object(ChunkParser, "parse_stream", read_chunks),
        ):
            yield self

    def _get_time(self):
        return getattr(self._request, "time", None) or _get_real_time()

    def _apply_ticks(self, byte_chunks, buffer):
        """Yield `byte_chunks`; at each tick marker, advance the clock and yield b"" instead."""
        while True:
            if not buffer:
                if (chunk := next(byte_chunks, None)) is None:
                    return
                buffer.extend(re.findall(rb"\0|[^\0]+", chunk) or [b""])
            if (part := buffer.popleft()) == TICK_MARKER:
                self._request.time += TICK_SECONDS
                self.tick_count += 1
                part = b""
            yield part


VIRTUAL_CLOCK = VirtualClock()
