"""A WSGI test app whose routes echo the environ or inject faults."""

import hashlib
import json
import os
import threading
import time
import tracemalloc
from pathlib import Path
from wsgiref.validate import validator

from shannon_runtime import connection

TEXT_HEADERS = [("Content-Type", "text/plain")]
saved_callbacks = {}


@validator
def echo_environ(environ, start_response):
    body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
    echoed = {key: value for key, value in environ.items() if isinstance(value, str)}
    echoed |= {"sha256": hashlib.sha256(body).hexdigest(), "trace": os.getenv("_X_AMZN_TRACE_ID")}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(echoed).encode()]


def yield_acknowledged_chunks(environ):
    """Yield each chunk only after the test has acknowledged the previous one with a file."""
    ack_directory = Path(environ["wsgi.input"].read().decode())
    for index in range(3):
        yield b""
        yield b"chunk %d" % index
        while not (ack_directory / str(index)).exists():
            time.sleep(0.002)


def stream_iterable(environ, start_response):
    start_response("200 OK", TEXT_HEADERS)
    return yield_acknowledged_chunks(environ)


def stream_with_write(environ, start_response):
    write = start_response("200 OK", TEXT_HEADERS)
    for data in yield_acknowledged_chunks(environ):
        thread = threading.Thread(target=write, args=(data,))
        thread.start()
        thread.join()
    return []


def redirect(environ, start_response):
    cookies = [("Set-Cookie", "a=1"), ("set-cookie", "b=2")]
    start_response("302 Found", [("Location", "/x"), ("Content-Length", "0"), *cookies])
    return []


def respond_to_head(environ, start_response):
    start_response("200 OK", [*TEXT_HEADERS, ("Content-Length", "15")])
    return []


def fail_early(environ, start_response):
    start_response("200 OK", TEXT_HEADERS)
    raise KeyError(environ["wsgi.input"].read())


def fail_late(environ, start_response):
    start_response("200 OK", TEXT_HEADERS)
    yield b"half"
    raise KeyError(environ["wsgi.input"].read())


def fail_in_thread(environ, start_response):
    thread = threading.Thread(target=fail_early, args=(environ, start_response))
    thread.start()
    thread.join()
    return [b"fine"]


def stream_forever(environ, start_response):
    start_response("200 OK", TEXT_HEADERS)
    try:
        while True:
            yield b"more"
            time.sleep(0.002)
    finally:
        print("closed")


def write_until_error(environ, start_response):
    connection.SEND_TIMEOUT_SECONDS = 1
    write = start_response("200 OK", TEXT_HEADERS)
    for _ in range(2):
        try:
            while True:
                write(bytes(int(environ["QUERY_STRING"].removeprefix("bytes="))))
        except OSError as error:
            print(type(error).__name__)
    return []


def save_writer(environ, start_response):
    saved_callbacks["write"] = start_response("200 OK", TEXT_HEADERS)
    return [b"saved"]


def use_saved_writer(environ, start_response):
    start_response("200 OK", TEXT_HEADERS)
    try:
        saved_callbacks["write"](b"for the previous client")
    except OSError:
        return [b"rejected"]
    return [b"written"]


def start_memory_tracing(environ, start_response):
    tracemalloc.start()
    start_response("200 OK", TEXT_HEADERS)
    return [b"tracing"]


def measure_memory(environ, start_response):
    body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
    start_response("200 OK", TEXT_HEADERS)
    return [b"%d %d" % (len(body), tracemalloc.get_traced_memory()[0])]


def create_reference_cycle(environ, start_response):
    """Put `environ` in a reference cycle, as a rejected request's traceback does."""
    cycle = [environ]
    cycle.append(cycle)
    return measure_memory(environ, start_response)


def app(environ, start_response):
    return globals().get(environ["PATH_INFO"][1:] or "echo_environ", echo_environ)(
        environ, start_response
    )
