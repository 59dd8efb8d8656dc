"""Exhaustive type mutations of every field, and a short seeded run of each fuzz target."""

import json
import random

import pytest

from shannon_gateway import dialects
from tests.fuzz import bodies, streams
from tests.fuzz.fuzz import TARGET_NAMES
from tests.fuzz.mutation import JSON, generate_all_mutations, splice_bytes
from tests.fuzz.sandbox import run_isolated_sandbox
from tests.fuzz.targets import make_target

_HEADERS = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with run_isolated_sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running


@pytest.mark.parametrize("name", dialects.DIALECT_PATHS)
def test_no_field_value_causes_a_server_error_or_leaks_a_reservation(sandbox, name):
    """Check every body in-process, and send one body per distinct outcome over HTTP."""
    _, api_client = sandbox
    path, counting_path = dialects.DIALECT_PATHS[name]
    mutated_bodies = [
        JSON.dump(body) for body in generate_all_mutations(json.loads(bodies.SEEDS[name]))
    ]
    outcomes = {bodies.check_request(name, data): data for data in mutated_bodies}
    statuses = set()
    for index, data in enumerate(outcomes.values()):
        response = api_client.http.post(
            path if index % 5 else counting_path, content=data, headers=_HEADERS
        )
        assert '"server_error"' not in response.text, data
        statuses.add(response.status_code)
    assert statuses == {200, 400, 422}
    assert api_client.get_balance()["reserved"] == 0


def test_no_chunk_field_value_corrupts_the_response():
    for seed in streams.SEEDS[::2]:
        for chunks in generate_all_mutations(streams.SSE.load(seed)[-2:]):
            if isinstance(chunks, list):
                streams.check_stream(streams.SSE.dump(chunks))


@pytest.mark.parametrize("name", [name for name in TARGET_NAMES if name != "openapi"])
def test_target_passes_a_short_seeded_run(sandbox, name):
    target, rng = make_target(name, *sandbox), random.Random(1)
    for _ in range(40):
        data = rng.choice(target.seeds)
        for _ in range(3):
            data = target.mutate_input(data, rng, lambda old: splice_bytes(old, rng))
            target.check(data)
    assert sandbox[1].get_balance()["reserved"] == 0
