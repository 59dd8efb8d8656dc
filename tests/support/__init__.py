"""Helpers for the fixtures in `tests/conftest.py`."""

import atexit
import os
import socket
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Bound but not listening: a call to an external service that has no fake fails here, on loopback.
_unreachable_socket = socket.socket()
atexit.register(_unreachable_socket.close)
_unreachable_socket.bind(("127.0.0.1", 0))
UNREACHABLE_URL = f"http://127.0.0.1:{_unreachable_socket.getsockname()[1]}"
# Set on import, so that it also covers the soak test and the fuzzers when they run without pytest.
os.environ["SHANNON_WIKIPEDIA_URL"] = UNREACHABLE_URL


def wait_until(condition, timeout_seconds=60):
    """Poll `condition()` and return its first truthy result; fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s"
        time.sleep(0.01)
    return result
