"""The api function with injected faults (`--planted`), to show that the checks can fail."""

import socket
import threading
from dataclasses import replace

from shannon_api.handler import app  # noqa: F401
from shannon_gateway.backends.sse_parser import ChunkParser
from shannon_gateway.ledger import Ledger

_original_settle, _original_feed = Ledger.settle, ChunkParser.parse_bytes
_leaked, _last_text = [], [""]


def settle_with_overcharge(ledger, reservation, outcome):
    """Overcharge by one token, which the audit misses, and leak memory, a socket and a thread."""
    _leaked.append((socket.socket(), b"x" * 2**22))
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    return _original_settle(ledger, reservation, replace(outcome, cost=outcome.cost + 1))


def feed_with_text_leak(parser, data):
    """Prefix about half of the responses with the last word of the previous response."""
    chunks = _original_feed(parser, data)
    for chunk in chunks:
        if chunk.text:
            should_leak = chunk.text.endswith(">0é ") and len(_leaked) % 2
            chunk.text, _last_text[0] = _last_text[0] * should_leak + chunk.text, chunk.text
    return chunks


Ledger.settle, ChunkParser.parse_bytes = settle_with_overcharge, feed_with_text_leak
