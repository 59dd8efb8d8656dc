"""A sandbox for fuzzed requests, with rate limits raised and URL downloads blocked."""

import io
import json
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from shannon_cli.sandbox.emulators.server import send_json_response
from tests.support.gateway import run_gateway
from tests.support.scripted_vllm import ScriptedVllm
from tests.support.wikipedia import serve_wikipedia

_REJECTION = json.dumps({"refused": {"index": 0, "status": 400, "cause": "not fetched"}}).encode()


@contextmanager
def run_isolated_sandbox(directory):
    """Yield the gateway and an API client with effectively unlimited credit."""
    faults = SimpleNamespace(
        wrap_app=lambda name, app: _block_downloads(app) if name == "lambda" else app
    )
    limits = {"limits": {"requests_per_minute": 10**6}}
    with (
        patch("shannon_gateway.ledger.read_rate_limit.CALLS_PER_MINUTE", 10**6),
        serve_wikipedia() as wikipedia,
        ScriptedVllm() as vllm,
        run_gateway(
            directory,
            vllm,
            faults,
            limits | {"search": {"provider": "wikipedia", "url": wikipedia.url}},
        ) as gateway,
    ):
        vllm.requests = vllm.tokenize_requests = wikipedia.requests = deque(maxlen=1)
        vllm.respond = lambda body: ["{}"]  # any other text would violate `json_object`
        yield gateway, gateway.create_client(credit=10**12)


def _block_downloads(media_function):
    def handle_invocation(environ, start_response):
        event = environ["wsgi.input"].read()
        if not all(
            attachment["url"].startswith("data:") for attachment in json.loads(event)["attachments"]
        ):
            return send_json_response(start_response, 200, _REJECTION)
        return media_function(environ | {"wsgi.input": io.BytesIO(event)}, start_response)

    return handle_invocation
