"""dynalite, a second DynamoDB emulator: moto accepts expressions that DynamoDB rejects."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

PACKAGE_DIRECTORY = Path(__file__).parent
# The server exits when its standard input closes, so it cannot outlive the tests.
_SERVER_SCRIPT = """
const server = require("dynalite")({ createTableMs: 0 });
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.on("end", process.exit).resume();
"""


def _install_dynalite() -> None:
    modules_directory, expected_lockfile = (
        PACKAGE_DIRECTORY / "node_modules",
        (PACKAGE_DIRECTORY / "package-lock.json").read_bytes(),
    )
    installed_lockfile = modules_directory / "installed.json"
    # `npm ci` empties node_modules, so the lock file is outside it.
    with FileLock(PACKAGE_DIRECTORY.parents[1] / "build" / "dynalite.lock"):
        if not (
            installed_lockfile.exists() and installed_lockfile.read_bytes() == expected_lockfile
        ):
            command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
            environment = os.environ | {"npm_config_update_notifier": "false"}
            subprocess.run(command, cwd=PACKAGE_DIRECTORY, env=environment, check=True)
            installed_lockfile.write_bytes(expected_lockfile)


@contextmanager
def run_dynalite() -> Iterator[str]:
    """Start dynalite on a loopback port and yield its URL."""
    assert shutil.which("npm"), "These tests run dynalite, which needs Node.js and npm."
    _install_dynalite()
    command, pipe = ["node", "--eval", _SERVER_SCRIPT], subprocess.PIPE
    with subprocess.Popen(command, cwd=PACKAGE_DIRECTORY, stdin=pipe, stdout=pipe) as process:
        assert process.stdout
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"
