"""Locates the external programs that the console tests need, and installs missing ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

TEST_DIRECTORY = Path(__file__).parent
NODE_MODULES = TEST_DIRECTORY / "node_modules"
# The headless shell has no window, and uses about 40% less CPU.
_BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def ensure_chromium():
    def find_browser():
        return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _BROWSERS)), None)

    with _make_install_lock():
        return (
            find_browser()
            or _install_apt_package(_BROWSERS[0], "or name a browser in CHROMIUM")
            or find_browser()
        )


def install_node_modules():
    lock, installed = TEST_DIRECTORY / "package-lock.json", NODE_MODULES / "installed.json"
    with _make_install_lock():
        if not shutil.which("npm"):
            _install_apt_package("npm", "with Node.js 18 or later")
        if not installed.exists() or installed.read_bytes() != lock.read_bytes():
            _run_command(
                "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"
            )
            shutil.copy(lock, installed)


def _make_install_lock():
    """Return a file lock that serializes installation across pytest workers."""
    (TEST_DIRECTORY / "__pycache__").mkdir(exist_ok=True)
    return FileLock(TEST_DIRECTORY / "__pycache__/tools.lock")


def _install_apt_package(package, hint):
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        pytest.fail(f"The console's tests need {package}. Install it, {hint}.", pytrace=False)
    # May fail if another apt process holds the lock.
    _run_command("apt-get", "update", "-q", check=False)
    lock_options = ("-o", "DPkg::Lock::Timeout=200")
    _run_command("apt-get", *lock_options, "install", "-qy", "--no-install-recommends", package)


def _run_command(*command, check=True):
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    result = subprocess.run(command, cwd=TEST_DIRECTORY, env=env, capture_output=True, text=True)
    if check and result.returncode:
        pytest.fail(f"`{' '.join(command)}` failed:\n{result.stderr}", pytrace=False)
