"""A gateway backed by real vLLM. The `vllm` fixture is still the fake, for comparison."""

from pathlib import Path

import pytest

from tests.support.aws_faults import AwsFaults
from tests.support.gateway import run_gateway
from tests.vllm.real_vllm import BUDGETS, RealVllm, install_vllm


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:  # the timeout excludes downloads
            item.add_marker(pytest.mark.timeout(300, func_only=True))


@pytest.fixture(scope="session")
def real_vllm():
    install_vllm()
    with RealVllm() as server:
        yield server


@pytest.fixture(scope="session")
def gateway(real_vllm, tmp_path_factory):
    """Run a gateway configured with a larger context window than vLLM's, so vLLM enforces it."""
    directory = tmp_path_factory.mktemp("gateway")
    with run_gateway(directory, real_vllm, AwsFaults(), {"reasoning_budgets": BUDGETS}) as running:
        yield running
