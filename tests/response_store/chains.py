"""Writes long conversations directly to the response store.

`python -m tests.response_store.chains` benchmarks them.
"""

import contextlib
import io
import json
import tempfile
from pathlib import Path

from shannon_gateway.dialects.responses import ids
from shannon_gateway.response_store import Bucket, ResponseStore
from shannon_gateway.response_store.history import NewTurn
from tests.fuzz.function import run_api_function, run_stub_model_gateway

PATH = "/v1/responses"


def store_chain(gateway, account_id, turn_count, content, role="assistant"):
    """Store `turn_count` turns. Return two follow-up bodies: by previous id, by item references."""
    store = ResponseStore(Bucket(gateway.aws, gateway.settings.response_bucket), 30)
    secrets, references = [], []
    for _ in range(turn_count):
        secret = ids.generate_secret()
        item_id = ids.format_item_id("message", ids.ItemLocation(secret, "output", 0))
        output_item = {"id": item_id, "type": "message", "role": role, "content": content}
        turn = NewTurn([{"role": "user", "content": "Go on."}], secrets)
        store.write_response(account_id, secret, turn.serialize_sections({"output": [output_item]}))
        secrets.append(secret)
        references += [*turn.input, {"id": item_id}]
    chained = {"input": "Go on.", "previous_response_id": ids.format_response_id(secrets[-1])}
    return json.dumps(chained), json.dumps({"input": references})


def _measure_cpu_ms(function, body, repeat_count):
    assert function.post(PATH, body)[0] == 200
    before = function.get_cpu_seconds()
    for _ in range(repeat_count):
        function.post(PATH, body)
    return (function.get_cpu_seconds() - before) / repeat_count * 1000


def _run_benchmark(directory):
    with run_stub_model_gateway(directory) as gateway:
        api_client = gateway.create_client(credit=10**9)
        with run_api_function(directory, gateway, api_client.api_key) as function:
            bodies = {
                "store: false": ('{"input": "Hi", "store": false}', 40),
                "stored": ('{"input": "Hi"}', 40),
            }
            for turn_count in (20, 200, 2000):
                chained, by_reference = store_chain(
                    gateway, api_client.account_id, turn_count, "word " * 400
                )
                bodies[f"{turn_count} turns of 2 kB, chained"] = chained, 3
                bodies[f"{turn_count} turns of 2 kB, referred to"] = by_reference, 3
            for name, (body, repeat_count) in bodies.items():
                cpu_ms = _measure_cpu_ms(function, body, repeat_count)
                peak_mb = function.get_peak_memory_mb()
                yield f"{name:36}{cpu_ms:8.2f} ms of CPU{peak_mb:6.0f} MB at the peak"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(io.StringIO()):
        lines = list(_run_benchmark(Path(temporary)))
    print("\n".join(lines))
