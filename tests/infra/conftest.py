import os
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.infra.template import Template
from tests.support import ROOT


@pytest.fixture(scope="session")
def load_template(tmp_path_factory):
    """A loader of templates, synthesized once for all xdist workers. A cdk-nag finding fails it."""
    shared = tmp_path_factory.getbasetemp()
    output_directory = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "stacks"
    output_directory.mkdir(exist_ok=True)
    with FileLock(output_directory / "lock"):
        if not (output_directory / "done").exists():
            command = [sys.executable, "-m", "tests.infra.synthesize", output_directory]
            subprocess.run(command, cwd=ROOT, check=True)
            (output_directory / "done").touch()
    return lambda name: Template(output_directory / name)


@pytest.fixture(scope="session")
def default_template(load_template):
    return load_template("default")


@pytest.fixture(scope="session")
def full_template(load_template):
    return load_template("full")


@pytest.fixture(scope="session")
def existing_resources_template(load_template):
    return load_template("existing-resources")
