"""Installs MiniStack, and runs it in a network namespace with signatures and IAM enforced.

This module also runs in the namespace, where it relays a Unix socket to MiniStack's port.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import ROOT, wait_until
from tests.support.offline import can_isolate, relay_connections, run_offline

ACCOUNT, REGION = "000000000000", "us-east-1"
BUILD_DIRECTORY = ROOT / "build/deploy"
_ENVIRONMENT_DIRECTORY = BUILD_DIRECTORY / "ministack"
_LOCK_FILE = Path(__file__).with_name("requirements.txt")


def install_ministack(python):
    """Create MiniStack's environment on `python`, which it also uses to run Python functions."""
    installed = _ENVIRONMENT_DIRECTORY / "installed.txt"
    if installed.exists() and installed.read_bytes() == _LOCK_FILE.read_bytes():
        return
    for arguments in (
        ["venv", "--clear", f"--python={python}", _ENVIRONMENT_DIRECTORY],
        [
            *("pip", "sync", "--require-hashes", "--compile-bytecode"),
            *(f"--python={_ENVIRONMENT_DIRECTORY}", _LOCK_FILE),
        ],
    ):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)
    shutil.copy(_LOCK_FILE, installed)


@contextmanager
def run_ministack(log_path, allowed_url):
    """Yield MiniStack's URL. It and its functions can reach only each other and `allowed_url`."""
    assert can_isolate(), "MiniStack opens other ports too, so it requires `unshare --net`"
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        socket_path = f"{directory}/relay"
        # The port is the same on both sides, so the URLs that MiniStack returns are valid here.
        listener = socket.create_server(("127.0.0.1", 0))
        stack.enter_context(relay_connections(listener, socket_path))
        port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": directory,
            "TMPDIR": directory,
            "AUTH": "true",
            "BIND_HOST": "127.0.0.1",
            "MINISTACK_HOST": "127.0.0.1",
            "GATEWAY_PORT": str(port),
            "LAMBDA_EXECUTOR": "local",
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        process = stack.enter_context(
            run_offline(
                [sys.executable, "-m", __name__, socket_path, port],
                allowed_url=allowed_url,
                cwd=ROOT,
                env=environment,
                stdout=stack.enter_context(log_path.open("w")),
                stderr=subprocess.STDOUT,
            )
        )
        wait_until(lambda: process.poll() is not None or Path(socket_path).exists())
        assert process.poll() is None, log_path.read_text()
        yield url


def _serve_in_namespace(socket_path, port):
    """Start MiniStack, and create `socket_path` once it accepts connections on `port`."""
    address = ("127.0.0.1", int(port))
    command = [_ENVIRONMENT_DIRECTORY / "bin/python", "-I", "-m", "ministack"]
    process = subprocess.Popen(command, cwd=os.environ["HOME"])

    def is_listening():
        assert process.poll() is None, f"MiniStack exited with status {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    wait_until(is_listening)
    with relay_connections(socket.create_server(socket_path, family=socket.AF_UNIX), address):
        process.wait()


if __name__ == "__main__":
    _serve_in_namespace(*sys.argv[1:])
