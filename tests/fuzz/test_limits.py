"""Peak memory on the runtime loop. `python -m tests.fuzz.timing` reports durations."""

import sys
import tracemalloc

import orjson
import pytest

from shannon_gateway import dialects
from shannon_gateway.backends.families import DEFAULT_FAMILY
from shannon_gateway.backends.prompt import build_completion_body
from tests.fuzz.bodies import plan_request
from tests.fuzz.function import run_api_function, run_stub_model_gateway
from tests.fuzz.large_bodies import make_conversation, make_over_limit_cases, make_worst_cases

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")

_MAX_MEMORY_MB = 256 - 26  # headroom for Lambda's own process


@pytest.fixture(scope="module")
def stub_model_gateway(tmp_path_factory):
    with run_stub_model_gateway(tmp_path_factory.mktemp("gateway")) as gateway:
        yield gateway


@pytest.fixture
def function(stub_model_gateway, tmp_path):
    api_client = stub_model_gateway.create_client(credit=10**9)
    with run_api_function(tmp_path, stub_model_gateway, api_client.api_key) as running:
        yield running
    assert api_client.get_balance()["reserved"] == 0


def test_consecutive_worst_case_bodies_stay_within_the_memory_limit(function):
    for name, (status, path, make_body) in make_worst_cases().items():
        assert function.post(path, make_body())[0] == status, name
        assert function.get_peak_memory_mb() < _MAX_MEMORY_MB, name


def test_over_limit_body_is_rejected_within_the_memory_limit(function):
    for name, (status, expected_text, path, make_body) in make_over_limit_cases().items():
        actual_status, response = function.post(path, make_body())
        assert (actual_status, expected_text in response.decode()) == (status, True), (
            name,
            response,
        )
        assert function.get_peak_memory_mb() < _MAX_MEMORY_MB, name


@pytest.mark.parametrize("name", dialects.DIALECT_PATHS)
def test_memory_grows_linearly_with_conversation_length(name):
    def measure_peak_bytes(turn_count):
        data = make_conversation(name, turn_count).encode()
        tracemalloc.start()
        try:
            generation_plan, _ = plan_request(name, data)
            orjson.dumps(build_completion_body(generation_plan.prompt, DEFAULT_FAMILY))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(1)  # builds the validators
    assert measure_peak_bytes(1000) < 12 * measure_peak_bytes(100)
