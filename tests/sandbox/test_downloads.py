"""The first start's downloads, from a mock Hugging Face hub on loopback."""

import hashlib
import os
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import click
import pytest
from huggingface_hub import close_session, constants

from shannon_cli.sandbox import downloads, gguf_converter

MODEL_NAME = "owner/repo/model.gguf"
CONTENT = random.Random(0).randbytes(300_000)
INTERRUPT_OFFSET = 200_000


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves `server.content` at every path. HTTP/1.0, so each request has a new connection."""

    def do_HEAD(self):
        self.send_headers(200, len(self.server.content))

    def do_GET(self):
        hub = self.server
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        hub.requests.append((self.path.rpartition("/")[2], offset))
        offset = offset if hub.supports_range else 0
        self.send_headers(206 if offset else 200, len(hub.content) - offset)
        self.wfile.write(hub.content[offset:])

    def send_headers(self, status, content_length):
        self.send_response(status)
        self.send_header("ETag", f'"{hashlib.sha256(self.server.content).hexdigest()}"')
        self.send_header("Content-Length", str(content_length))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "_get_cache_directory", lambda: tmp_path)
    return tmp_path


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.content, server.requests, server.supports_range = CONTENT, [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", INTERRUPT_OFFSET)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    close_session()


@pytest.fixture
def partial_path(hub, cache_directory):
    """The file that a download leaves when Ctrl-C arrives after its first chunk."""

    def interrupt_second_chunk(progress_bar, byte_count):
        if byte_count < INTERRUPT_OFFSET:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.utils.tqdm.update", interrupt_second_chunk)
        with pytest.raises(KeyboardInterrupt):
            downloads.resolve_model_file(MODEL_NAME)
    hub.requests.clear()
    [path] = cache_directory.rglob("*.partial")
    return path


def test_download_accepts_timeout_variables_that_overflow_epoll(hub, tmp_path):
    environment = os.environ | {
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "hf"),
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
    }
    program = f"import {downloads.__name__} as module; module.resolve_model_file({MODEL_NAME!r})"
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert [path.read_bytes() for path in tmp_path.rglob("model.gguf")] == [CONTENT]


@pytest.mark.parametrize("supports_range", [True, False])
def test_interrupted_download_resumes_at_its_offset(hub, partial_path, supports_range):
    hub.supports_range = supports_range
    for _ in range(2):
        assert downloads.resolve_model_file(MODEL_NAME).read_bytes() == CONTENT
    assert hub.requests == [("model.gguf", INTERRUPT_OFFSET)]
    assert not partial_path.exists()


def test_download_restarts_if_the_file_changed_on_the_hub(hub, partial_path):
    hub.content = CONTENT[::-1]
    assert downloads.resolve_model_file(MODEL_NAME).read_bytes() == hub.content
    assert hub.requests == [("model.gguf", 0)]


def test_corrupt_partial_file_is_reported_and_discarded(hub, partial_path):
    partial_path.write_bytes(bytes(INTERRUPT_OFFSET))
    with pytest.raises(click.ClickException, match=r"Could not fetch model\.gguf .* SHA-256"):
        downloads.resolve_model_file(MODEL_NAME)
    assert downloads.resolve_model_file(MODEL_NAME).read_bytes() == CONTENT


def test_interrupted_conversion_reruns_without_downloading_again(hub, monkeypatch):
    def interrupt_conversion(sources, target):
        target.write_bytes(b"truncated")
        raise KeyboardInterrupt

    monkeypatch.setattr(gguf_converter, "convert_to_gguf", interrupt_conversion)
    with pytest.raises(KeyboardInterrupt):
        downloads.resolve_model_file(None)
    monkeypatch.setattr(
        gguf_converter, "convert_to_gguf", lambda _, target: target.write_bytes(b"whole")
    )
    assert downloads.resolve_model_file(None).read_bytes() == b"whole"
    assert hub.requests == [(name, 0) for name in gguf_converter.SOURCE_FILES]


# Fails with an empty package cache, after filling it; succeeds with a filled one.
FAKE_INSTALLER = """
import pathlib, sys
prefix, package_cache = map(pathlib.Path, sys.argv[1:])
if not package_cache.exists():
    package_cache.mkdir()
    (prefix / "truncated").touch()
    sys.exit(1)
"""


def test_interrupted_llama_install_keeps_its_packages_only(cache_directory, monkeypatch):
    monkeypatch.setattr(downloads, "_INSTALL_COMMAND", (sys.executable, "-c", FAKE_INSTALLER))
    with pytest.raises(click.ClickException, match=r"Could not install llama\.cpp"):
        downloads.ensure_llama_server()
    downloads.ensure_llama_server()
    assert [path.name for path in (cache_directory / "llama.cpp").iterdir()] == ["complete"]
    assert not (cache_directory / "conda").exists()


FAKE_RATTLER = """
import atexit, os
from unittest.mock import AsyncMock, Mock
Gateway, VirtualPackage, solve, install = Mock(), Mock(), AsyncMock(), AsyncMock()
atexit.register(os._exit, 134)
"""


def test_llama_install_succeeds_if_the_installer_would_abort_at_exit(
    cache_directory, tmp_path, monkeypatch
):
    (tmp_path / "rattler.py").write_text(FAKE_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    downloads.ensure_llama_server()
    assert (cache_directory / "llama.cpp" / "complete").exists()
