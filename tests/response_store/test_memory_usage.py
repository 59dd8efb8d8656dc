"""The api function's imports and peak memory with stored responses, on its runtime loop."""

import json
import sys

import pytest

from tests.fuzz.function import run_api_function, run_stub_model_gateway
from tests.media.files import make_data_url, make_noise_image, save_to_bytes
from tests.response_store.chains import PATH, store_chain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

_MAX_MEMORY_MB = 256 - 26  # headroom for Lambda's own process


@pytest.fixture
def running_function(tmp_path):
    with run_stub_model_gateway(tmp_path) as gateway:
        api_client = gateway.create_client(credit=10**9)
        with run_api_function(tmp_path, gateway, api_client.api_key) as function:
            yield gateway, api_client.account_id, function


def test_cryptography_is_imported_only_when_a_response_is_stored(running_function):
    *_, function = running_function
    assert function.post(PATH, '{"input": "Hi", "store": false}')[0] == 200
    # rejected, so nothing is stored
    assert function.post(PATH, '{"input": "Hi", "model": "unknown"}')[0] == 400
    assert not function.has_loaded("cryptography")
    assert function.post(PATH, '{"input": "Hi"}')[0] == 200
    assert function.has_loaded("cryptography")


def test_longest_conversations_stay_within_the_memory_limit(running_function):
    gateway, account_id, function = running_function
    wide = "\N{GRINNING FACE}"  # forces four bytes per character in a Python string
    for turn_count, content, status in (
        (200, wide + "x" * 30_000, 200),  # nearly the largest prompt
        (16, wide + "x" * 10**6, 413),  # nearly the most history that is read
        (16, "x" * 10**6, 413),
        (40, "x" * 10**6, 413),
        (16, [{"type": "text", "text": ""}] * 6000, 200),  # nearly the most JSON values
        (16, [{"type": "text", "text": ""}] * 35_000, 413),
    ):
        for body in store_chain(gateway, account_id, turn_count, content):
            assert function.post(PATH, body)[0] == status, turn_count
            assert function.get_peak_memory_mb() < _MAX_MEMORY_MB, turn_count


def test_large_body_with_large_history_stays_within_the_memory_limit(running_function):
    gateway, account_id, function = running_function
    for content in (
        "\N{GRINNING FACE}" + "x" * 5_900_000,
        [{"type": "text", "text": ""}] * 99_000,
    ):
        chained, _ = store_chain(gateway, account_id, 1, content)
        body = json.loads(chained) | {"input": [{"role": "user", "content": content}]}
        status, response = function.post(PATH, json.dumps(body, ensure_ascii=False))
        assert (status, b"With its stored items" in response) == (413, True)
        assert function.get_peak_memory_mb() < _MAX_MEMORY_MB


def test_largest_chain_with_a_large_field_fits_the_function(running_function):
    gateway, account_id, function = running_function
    wide = "\N{GRINNING FACE}"
    photo = save_to_bytes(make_noise_image(0, (64, 64)), "JPEG").ljust(2_500_000, b"\0")
    image = {"type": "input_image", "image_url": make_data_url(photo)}
    photo_chain, _ = store_chain(gateway, account_id, 5, [image], role="user")
    base64_like = [{"type": "input_text", "text": text} for text in ("x" * 4_100_000, wide)]
    text_chain, _ = store_chain(gateway, account_id, 4, base64_like, role="user")
    text = wide + "x" * 5_700_000
    for chain, fields, expected_status, expected_text in (
        (photo_chain, {"metadata": {"a": text}}, 413, b"metadata: at most"),
        (photo_chain, {"instructions": text}, 200, b"completed"),
        (text_chain, {"instructions": text}, 413, b"6 MiB of text"),
    ):
        body = json.dumps(json.loads(chain) | fields, ensure_ascii=False)
        status, response = function.post(PATH, body)
        assert (status, expected_text in response) == (expected_status, True)
        assert function.get_peak_memory_mb() < _MAX_MEMORY_MB
