"""The worker process of `media_lambda`: reads events from stdin and writes responses to stdout."""

import json
import os
import pkgutil
import queue
import sys
import threading
from typing import IO

from shannon_gateway.attachments import limits
from shannon_gateway.observability import install_log_hooks

# Exit statuses
EXIT_FAILED = 70
EXIT_OUT_OF_MEMORY = 71

_LENGTH_BYTES = 8


def send_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES))
    pipe.write(message)
    pipe.flush()


def receive_message(pipe: IO[bytes]) -> bytes:
    header = pipe.read(_LENGTH_BYTES)
    message = pipe.read(length := int.from_bytes(header))
    if len(header) < _LENGTH_BYTES or len(message) < length:
        raise EOFError
    return message


def main(handler: str) -> None:
    _limit_memory()
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # redirect stdout, so that a library's output cannot corrupt a response
    events: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_events, args=[events], daemon=True).start()
    install_log_hooks()
    handle = pkgutil.resolve_name(handler)
    try:
        while True:
            response = handle(json.loads(events.get()), None)
            send_message(
                response_pipe, json.dumps(response, ensure_ascii=False).encode()
            )  # the same encoding as Lambda's runtime
    except MemoryError:
        os._exit(EXIT_OUT_OF_MEMORY)
    except Exception:  # the handler has logged it, and a traceback could include the file's content
        os._exit(EXIT_FAILED)


def _read_events(events: queue.SimpleQueue[bytes]) -> None:
    """Put each message from stdin on `events`, and exit the process at EOF.

    The pipe closes on any exit of the parent, so even a busy worker cannot outlive it.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    try:
        while True:
            events.put(receive_message(pipe))
    finally:
        os._exit(0)


def _limit_memory() -> None:
    if sys.platform == "linux":  # on other platforms RLIMIT_DATA does not cover mapped memory
        import resource

        max_bytes = limits.MEMORY_MB * limits.MIB
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))


if __name__ == "__main__":
    main(sys.argv[1])
