"""Payment fixtures, built from `stripe_fixture.py`.

`stripe_fixture` is a sandbox with payments on the Stripe emulator, and a signed-in customer.
`make_stripe_fixture(overrides)` is the same, with `overrides` merged into the configuration.
"""

from contextlib import ExitStack

import pytest

from tests.console.conftest import browser, page  # noqa: F401
from tests.payments.stripe_fixture import run_stripe_fixture


@pytest.fixture(autouse=True)
def _clear_stripe_environment(monkeypatch):
    for name in ("KEY", "WEBHOOK_SECRET", "URL"):
        monkeypatch.delenv(f"SHANNON_STRIPE_{name}", raising=False)


@pytest.fixture(scope="session")
def _shared_stripe_fixture(_vllm, _faults, tmp_path_factory):
    with run_stripe_fixture(tmp_path_factory.mktemp("payments"), _vllm, _faults) as fixture:
        yield fixture


@pytest.fixture
def stripe_fixture(_shared_stripe_fixture, vllm, faults):
    with _shared_stripe_fixture.sign_in_new_customer():
        yield _shared_stripe_fixture


@pytest.fixture
def make_stripe_fixture(vllm, faults, tmp_path):
    with ExitStack() as stack:

        def start_fixture(overrides):
            fixture = stack.enter_context(run_stripe_fixture(tmp_path, vllm, faults, overrides))
            return stack.enter_context(fixture.sign_in_new_customer())

        yield start_fixture
