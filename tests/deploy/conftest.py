"""Fixtures that deploy the synthesized template to MiniStack. `make test-deploy` runs these tests.

release        This checkout, synthesized with the default configuration.
aws_account    A bootstrapped MiniStack account; see account.py.
stack          `release` deployed there, shared between tests.
"""

import pytest

from shannon_cdk.packaging.bundles import BUILD
from shannon_cdk.packaging.interpreter import ensure_lambda_python
from shannon_cli.sandbox.emulators.sagemaker import SageMaker
from shannon_cli.sandbox.upstream import ModelServer
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.deploy.account import Account, Stack
from tests.deploy.ministack import install_ministack, run_ministack
from tests.deploy.releases import synthesize_checkout

pytest.register_assert_rewrite("tests.api.dialects", "tests.deploy.scenarios")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return synthesize_checkout(tmp_path_factory.mktemp("assembly"))


@pytest.fixture(scope="session")
def aws_account(_vllm, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ministack", numbered=False)
    python = ensure_lambda_python(BUILD / "python")
    install_ministack(python)
    with (
        ModelServer(_vllm.url) as model_server,
        serve_wsgi(SageMaker(model_server)) as sagemaker_url,
        run_ministack(directory / "ministack.log", sagemaker_url) as url,
        Account(url, sagemaker_url, python, directory) as account,
    ):
        yield account


@pytest.fixture(scope="session")
def stack(aws_account, release):
    with Stack(aws_account, "shannon-prod") as stack:
        stack.deploy(release)
        yield stack
