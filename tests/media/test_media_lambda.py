"""The media client against the Lambda emulator."""

import errno
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from unittest.mock import Mock

import psutil
import pytest
from botocore.exceptions import ReadTimeoutError

from shannon_cli.sandbox.emulators.media_lambda import MediaLambda
from shannon_cli.sandbox.emulators.server import send_json_response, serve_emulators
from shannon_gateway.attachments.client import MediaClient
from shannon_gateway.config.environment import ResourceSettings
from shannon_gateway.conversation import Attachment
from shannon_gateway.errors import ApiError
from tests.media.files import make_data_url, make_noise_image, save_to_bytes
from tests.support import ROOT, wait_until

SCRIPTED_HANDLER = "tests.media.scripted_handler:handle"


@pytest.fixture
def make_reader():
    with ExitStack() as stack:

        def start_reader(function, payload_bytes=6 * 2**20):
            app = stack.enter_context(function) if isinstance(function, MediaLambda) else function
            aws = stack.enter_context(serve_emulators({"lambda": app}))
            settings = ResourceSettings(
                table="", endpoints={}, media_function="media", media_payload_bytes=payload_bytes
            )
            client = MediaClient(aws, settings)
            return lambda *urls: client.read_attachments(
                [Attachment("image", "here", url) for url in urls], 10**7, account="a"
            )[0]

        yield start_reader


def get_error_status(read, *urls):
    with pytest.raises(ApiError) as caught:
        read(*urls)
    return caught.value.status


def test_instance_is_reused_and_inherits_no_credentials(make_reader, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "key")
    read = make_reader(MediaLambda(handler=SCRIPTED_HANDLER))
    pid, *names = read("report")
    assert read("report")[0] == pid
    assert not [name for name in names if name.startswith(("AWS_", "BRAVE_"))]


def test_calls_run_in_parallel(make_reader, tmp_path):
    read = make_reader(MediaLambda(handler=SCRIPTED_HANDLER))
    with ThreadPoolExecutor(8) as pool:
        assert 3 <= len({parts[0] for parts in pool.map(read, [f"barrier {tmp_path}"] * 8)}) <= 4


@pytest.mark.parametrize(
    ("command", "status"), [("exit", 502), ("raise a prompt", 502), ("allocate", 413)]
)
def test_a_crash_fails_one_call(make_reader, capfd, command, status):
    if command == "allocate" and sys.platform != "linux":
        pytest.skip("memory is capped on Linux only")
    read = make_reader(MediaLambda(handler=SCRIPTED_HANDLER))
    assert get_error_status(read, command) == status
    assert read("report")
    assert "a prompt" not in "".join(capfd.readouterr())


def test_function_timeout_returns_non_retryable_413(make_reader, tmp_path):
    assert (
        get_error_status(
            make_reader(MediaLambda(handler=SCRIPTED_HANDLER, timeout_seconds=0.5)),
            f"hang {tmp_path}",
        )
        == 413
    )


def test_busy_instance_exits_with_its_parent(tmp_path):
    script = f"""
import io, json
from shannon_cli.sandbox.emulators.media_lambda import MediaLambda
event = json.dumps({{"attachments": [{{"url": {f"hang {tmp_path}"!r}}}]}}).encode()
environ = {{"wsgi.input": io.BytesIO(event), "CONTENT_LENGTH": len(event)}}
MediaLambda(handler={SCRIPTED_HANDLER!r})(environ, print)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as parent:
        try:
            wait_until(lambda: any(tmp_path.iterdir()), 20)
            child = psutil.Process(int(next(tmp_path.iterdir()).name))
        finally:
            parent.kill()

    def is_dead():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(is_dead)


def test_payload_limit_applies_to_request_and_response(make_reader):
    read = make_reader(MediaLambda(100_000), 100_000)
    assert get_error_status(read, make_data_url(bytes(80_000))) == 413
    compressed_image = save_to_bytes(make_noise_image(1, (500, 500)), "WEBP", quality=1)
    assert 10_000 < len(read(make_data_url(compressed_image))[0].base64) < 100_000
    assert get_error_status(read, *["a"] * 601) == 413


def test_a_throttled_function_is_a_503(make_reader):
    def respond_throttled(environ, start_response):
        environ["wsgi.input"].read()
        start_response("429 Too Many Requests", [("X-Amzn-ErrorType", "TooManyRequestsException")])
        return [b"{}"]

    assert get_error_status(make_reader(respond_throttled), "a") == 503


@pytest.mark.parametrize("close_count", [1, 2])
def test_closed_connection_is_retried_once(make_reader, close_count):
    payloads = []

    def close_connection(environ, start_response):
        payloads.append(environ["wsgi.input"].read())
        if len(payloads) <= close_count:
            environ["shannon.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError(errno.ECONNRESET, "closed")
        return send_json_response(start_response, 200, b'{"parts": [["text"]]}')

    read = make_reader(close_connection)
    assert read("a") == ["text"] if close_count == 1 else get_error_status(read, "a") == 502
    assert payloads == [payloads[0]] * 2


def test_read_timeout_is_not_retried():
    aws = Mock()
    aws.get_client().invoke.side_effect = ReadTimeoutError(endpoint_url="lambda")
    client = MediaClient(aws, ResourceSettings(table="", endpoints={}, media_function="media"))
    assert (
        get_error_status(
            partial(client.read_attachments, account="a"), [Attachment("image", "here", "a")], 10**7
        )
        == 502
    )
    aws.get_client().invoke.assert_called_once()


def test_the_api_function_imports_no_parser():
    script = (
        "import sys, shannon_gateway.api.app, shannon_gateway.attachments.client;"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"PIL", "pypdfium2", "lxml", "openpyxl", "boto3"} & set(modules)


def test_batches_give_the_result_of_a_single_call():
    """The payload limit also limits the result, so `available_bytes` is below the smaller one."""
    files = [save_to_bytes(make_noise_image(seed, (150, 150)), "PNG") for seed in range(4)]
    files[1:1] = [b"word " * 4000, save_to_bytes(make_noise_image(9, (20, 20)), "PNG")]
    attachments = [
        Attachment("file", f"[{index}]", make_data_url(file)) for index, file in enumerate(files)
    ]
    with MediaLambda() as function, serve_emulators({"lambda": function}) as aws:

        def read_attachments(payload_bytes, available_bytes):
            function._payload_bytes = payload_bytes
            settings = ResourceSettings(
                table="", endpoints={}, media_function="media", media_payload_bytes=payload_bytes
            )
            client = MediaClient(aws, settings)
            return client.read_attachments(attachments, available_bytes, account="a")

        assert read_attachments(150_000, 140_000) == read_attachments(10**6, 140_000)
        with pytest.raises(ApiError) as too_large:
            read_attachments(150_000, 50_000)  # each batch would fit on its own
        attachments[-2] = Attachment("file", "[4]", make_data_url(files[-2][:-999]))
        with pytest.raises(ApiError) as damaged:
            read_attachments(150_000, 140_000)
    assert "the attachments need more than" in too_large.value.message
    assert damaged.value.message.startswith("[4]: the file is damaged")


def test_sandbox_exempts_only_a_single_attachment_from_the_payload_limit(make_reader):
    function = MediaLambda(100_000, allows_large_attachment=True, handler=SCRIPTED_HANDLER)
    read = make_reader(function)
    assert read("x" * 200_000)
    assert get_error_status(read, *["x" * 60_000] * 2) == 413
