"""Runs real npm clients, configured as in docs/clients.md, against the scripted model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.offline import run_offline

TEST_DIRECTORY = Path(__file__).parent
INSTALL_DIRECTORY = ROOT / "build" / "clients"
OPT_OUT_VARIABLES = [
    "DO_NOT_TRACK",
    "DISABLE_AUTOUPDATER",
    "DISABLE_TELEMETRY",
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_MODELS_FETCH",
    "OPENCODE_DISABLE_SHARE",
]


def pytest_collection_modifyitems(items):
    for item in items:
        if TEST_DIRECTORY in item.path.parents:  # the timeout excludes fixture downloads
            item.add_marker(pytest.mark.timeout(600, func_only=True))


@pytest.fixture(scope="session")
def node_modules():
    lock, installed = TEST_DIRECTORY / "package-lock.json", INSTALL_DIRECTORY / "installed.json"
    if not installed.exists() or installed.read_bytes() != lock.read_bytes():
        INSTALL_DIRECTORY.mkdir(parents=True, exist_ok=True)
        for name in ("package.json", "package-lock.json"):
            shutil.copy(TEST_DIRECTORY / name, INSTALL_DIRECTORY)
        subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=INSTALL_DIRECTORY, check=True)
        shutil.copy(lock, installed)
    return INSTALL_DIRECTORY / "node_modules"


@pytest.fixture(scope="session")
def frameworks_python():
    """Return the interpreter of a separate venv, so framework pins never constrain ours."""
    venv, requirements = (
        ROOT / "build" / "frameworks",
        TEST_DIRECTORY / "frameworks" / "requirements.txt",
    )
    installed = venv / requirements.name
    if not installed.exists() or installed.read_bytes() != requirements.read_bytes():
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        subprocess.run([venv / "bin" / "pip", "install", "--quiet", "-r", requirements], check=True)
        shutil.copy(requirements, installed)
    return venv / "bin" / "python"


class User:
    """A user with an account and an empty home directory, who follows docs/clients.md."""

    def __init__(self, api_client, home, node_modules):
        self.api_client = api_client
        self.home = home
        self.project = home / "project"
        self.project.mkdir(parents=True)
        (home / "tmp").mkdir()
        (home.parent / "node_modules").symlink_to(node_modules)
        path_entries = [node_modules / ".bin", Path(shutil.which("node")).parent, os.defpath]
        self._env = dict.fromkeys(OPT_OUT_VARIABLES, "1") | {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": os.pathsep.join(map(str, path_entries)),
            "SHELL": shutil.which("bash"),
            "LANG": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
            "npm_config_offline": "true",
        }

    def read_docs_snippet(self, heading, language):
        """Return the `language` code block under `heading`, with this user's URL and API key."""
        manual = (ROOT / "docs" / "clients.md").read_text(encoding="utf-8")
        section = manual.split(f"## {heading}\n")[1].split("\n## ")[0]
        block = re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]
        block = block.replace("https://llm.example.com", self.api_client.url)
        return block.replace("YOUR_API_KEY", self.api_client.api_key)

    def write_file(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def run_command(self, *command, profile="", expected_status=0):
        """Run `command` after the shell code in `profile`, and return its stdout."""
        shell_command = ["sh", "-c", f'{profile}\nexec "$@"', "sh", *command]
        stdout_path, stderr_path = self.home / "stdout", self.home / "stderr"
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            options = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            options |= {"cwd": self.project, "env": self._env}
            with run_offline(shell_command, allowed_url=self.api_client.url, **options) as process:
                process.wait(280)
        output = stdout_path.read_text(encoding="utf-8")
        error_output = stderr_path.read_text(encoding="utf-8")
        assert process.returncode == expected_status, output + error_output
        return output


@pytest.fixture
def user(api_client, tmp_path, node_modules):
    return User(api_client, tmp_path / "home", node_modules)
