"""Installs conda-forge's llama.cpp. Run as a program, with arguments PREFIX CACHE_DIRECTORY."""

import asyncio
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve

# The macOS build uses Metal. On other platforms, the GPU builds add gigabytes of drivers.
_PACKAGE = "llama.cpp[version='==9222'" + ("]" if sys.platform == "darwin" else ", build=cpu*]")
_EXCLUDE_NEWER = datetime(2027, 1, 8, tzinfo=UTC)  # pins the versions of its dependencies


async def _install(prefix: Path, cache_directory: Path) -> None:
    records = await solve(
        ["conda-forge"],
        [_PACKAGE],
        gateway=Gateway(cache_dir=cache_directory / "index", show_progress=True),
        virtual_packages=VirtualPackage.detect(),
        exclude_newer=_EXCLUDE_NEWER,
    )
    await install(records, prefix, cache_dir=cache_directory / "packages")


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error))
    # rattler's native threads sometimes abort the process while the interpreter finalizes.
    os._exit(0)
