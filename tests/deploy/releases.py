"""Synthesizes the default configuration of this checkout, or of a commit in its history."""

import json
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.deploy.ministack import BUILD_DIRECTORY
from tests.support import ROOT

PREVIOUS_COMMIT = "00e48f6"

# `python -m infra`, with the libraries built for the host's architecture instead of Lambda's.
_SYNTHESIZE_SCRIPT = """
import runpy
from {module} import Bundles
Bundles.__init__.__defaults__ = ({architecture!r}, *Bundles.__init__.__defaults__[1:])
runpy.run_module("infra", run_name="__main__")
"""


@dataclass(frozen=True)
class Release:
    source_directory: Path
    assembly_directory: Path  # the CDK's output

    def read_template(self):
        [path] = self.assembly_directory.glob("*.template.json")
        return json.loads(path.read_bytes())

    def read_assets(self):
        """Return each asset's file or directory, by its key in the CDK's bucket."""
        [path] = self.assembly_directory.glob("*.assets.json")
        return {
            destination["objectKey"]: self.assembly_directory / asset["source"]["path"]
            for asset in json.loads(path.read_bytes())["files"].values()
            for destination in asset["destinations"].values()
        }

    def run_python(self, script, *args, variables):
        """Run `script` with this release's packages, and return its stdout."""
        patterns = ("cli", "functions/*", "layers/*")
        paths = [str(path) for pattern in patterns for path in self.source_directory.glob(pattern)]
        result = subprocess.run(
            [sys.executable, "-c", script, *map(str, args)],
            cwd=self.source_directory,
            env=os.environ | variables | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


def synthesize_checkout(output_directory):
    release = Release(ROOT, output_directory)
    _synthesize(release, "shannon_cdk.packaging")
    return release


def synthesize_previous_release():
    """Extract and synthesize `PREVIOUS_COMMIT`, unless an earlier run did."""
    directory = BUILD_DIRECTORY / PREVIOUS_COMMIT
    release = Release(directory, directory / "cdk.out")
    if not (directory / "synthesized").exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        archive = subprocess.run(["git", "archive", PREVIOUS_COMMIT], cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"the git history must contain {PREVIOUS_COMMIT}"
        subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
        (directory / "build").mkdir()
        (directory / "build/lambda").symlink_to(ROOT / "build/lambda")  # shares Python 3.13
        _synthesize(release, "infra.packaging")
        (directory / "synthesized").touch()
    return release


def _synthesize(release, packaging_module):
    script = _SYNTHESIZE_SCRIPT.format(module=packaging_module, architecture=platform.machine())
    release.run_python(script, variables={"CDK_OUTDIR": str(release.assembly_directory)})
