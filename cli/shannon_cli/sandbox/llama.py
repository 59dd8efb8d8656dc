"""Runs a GGUF model in llama.cpp's server, as a subprocess of the sandbox."""

import os
import secrets
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from shannon_cli.sandbox.downloads import ensure_llama_server
from shannon_cli.sandbox.supervised_process import run_supervised
from shannon_cli.sandbox.upstream import ModelServer

# Four parallel requests share one context window, and the RAM prompt cache is disabled.
_FIXED_OPTIONS = (
    "--host 127.0.0.1 --alias sandbox --parallel 4 --kv-unified --cache-ram 0 "
    "--no-ui --no-slots --offline --no-prefill-assistant"
)
_MAX_THREADS = 8
_MAX_LOG_LINES = 8


@contextmanager
def run_llama_server(model: Path, context_window: int) -> Iterator[ModelServer]:
    port = _find_free_port()
    threads = min(_MAX_THREADS, max(1, _count_cpu_cores() // 2))
    options = f"{_FIXED_OPTIONS} --port {port} --threads {threads} --ctx-size {context_window}"
    # Without a key, any web page could call the port. An environment variable is hidden from `ps`.
    api_key = secrets.token_hex(16)
    with (
        run_supervised(
            [str(ensure_llama_server()), "--model", str(model), *options.split()],
            env=os.environ | {"LLAMA_API_KEY": api_key},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process,
        ModelServer(f"http://127.0.0.1:{port}/v1", api_key=api_key) as server,
    ):
        # The log can contain a prompt, so it stays in memory and is shown only if startup fails.
        log: deque[bytes] = deque(maxlen=_MAX_LOG_LINES)
        reader = threading.Thread(target=log.extend, args=[process.stderr], daemon=True)
        reader.start()
        try:
            while server.fetch_server_info() is None:
                if not reader.is_alive():
                    log_tail = b"".join(log).decode(errors="replace")
                    raise click.ClickException(
                        f"llama.cpp could not run {model} (exit code {process.wait()}). "
                        f"It must be a GGUF model that fits in memory.\n{log_tail}"
                    )
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()
            reader.join()


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


def _count_cpu_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
