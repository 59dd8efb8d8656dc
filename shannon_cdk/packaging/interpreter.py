"""Provides an interpreter of Lambda's Python version, to compile bytecode that Lambda can load."""

import asyncio
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from filelock import FileLock

VERSION = "3.13"
_EXCLUDE_NEWER = datetime(2027, 1, 8, tzinfo=UTC)  # later conda-forge builds are ignored


@cache
def ensure_lambda_python(prefix: Path) -> Path:
    """Return the host's Python `VERSION`, or else install conda-forge's under `prefix`."""
    for candidate in (sys.executable, shutil.which(f"python{VERSION}")):
        if candidate and _is_lambda_version(Path(candidate)):
            return Path(candidate)
    python = prefix / "bin/python"
    with FileLock(f"{prefix}.lock"):
        if not _is_lambda_version(python):
            print(f"Installing Python {VERSION} to compile the functions", file=sys.stderr)
            # In a subprocess, because rattler can crash the interpreter at exit.
            subprocess.run([sys.executable, "-P", __file__, prefix], check=False)
    if not _is_lambda_version(python):
        raise SystemExit(f"Could not install Python {VERSION}. Put python{VERSION} on the PATH.")
    return python


def _is_lambda_version(python: Path) -> bool:
    probe = [str(python), "-c", "import compileall, sys; print(sys.implementation.cache_tag)"]
    tag = python.exists() and subprocess.run(probe, capture_output=True, text=True).stdout.strip()
    return tag == "cpython-" + VERSION.replace(".", "")


async def _install_python(prefix: Path) -> None:
    import rattler

    downloads = prefix.with_name("conda")
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {VERSION}.* *_cp{VERSION.replace('.', '')}"],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
        exclude_newer=_EXCLUDE_NEWER,
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install_python(Path(sys.argv[1])))
