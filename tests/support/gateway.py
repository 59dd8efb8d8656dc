"""Runs a sandbox in the test process."""

import tomllib
from contextlib import closing, contextmanager
from unittest.mock import patch

import tomli_w

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.gateway import Sandbox
from shannon_cli.sandbox.upstream import ModelServer
from shannon_gateway.config import load_config
from tests.support import ROOT
from tests.support.api_client import ApiClient, create_http_client
from tests.support.api_role import create_iam_checked_app
from tests.support.virtual_clock import VIRTUAL_CLOCK


class GatewayFixture:
    def __init__(self, sandbox, data_directory):
        self.url = sandbox.url
        self.aws = sandbox.aws
        self.table = sandbox.settings.table
        self.settings = sandbox.settings
        self.config = sandbox.config
        self.accounts = sandbox.accounts
        self.data_dir = data_directory.path
        self.http = create_http_client(self.url)
        self._api_clients = []

    def create_client(self, plan="pro", credit=0):
        account = self.accounts.create_account(plan, credit)
        self._api_clients.append(ApiClient(self.url, account.api_key, account.account_id))
        return self._api_clients[-1]

    def close_clients(self):
        while self._api_clients:
            self._api_clients.pop().close()

    def close(self):
        self.close_clients()
        self.http.close()


@contextmanager
def run_gateway(directory, vllm, faults, overrides=None, **options):
    config_path = write_config(directory / "gateway.toml", overrides)
    data_directory = DataDirectory(directory / "data")
    with (
        patch("shannon_cli.sandbox.gateway.create_app", _create_test_app),
        data_directory.acquire_lock(),
        ModelServer(vllm.url) as model_server,
        Sandbox(
            data_directory,
            load_config(config_path),
            model_server,
            middleware=faults.wrap_app,
            **options,
        ) as sandbox,
    ):
        data_directory.record_run(config_path, sandbox.url)
        with closing(GatewayFixture(sandbox, data_directory)) as gateway:
            yield gateway


def _create_test_app(*args):
    return VIRTUAL_CLOCK.wrap_app(create_iam_checked_app(*args))


def write_config(path, overrides=None):
    """Write the default gateway.toml, merged with `overrides`, to `path`. None removes a key."""
    defaults = tomllib.loads((ROOT / "gateway.toml").read_text(encoding="utf-8"))
    path.write_text(tomli_w.dumps(_merge_overrides(defaults, overrides or {})), encoding="utf-8")
    return path


def _merge_overrides(base, overrides):
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    merged = base | {
        key: _merge_overrides(base.get(key), value) for key, value in overrides.items()
    }
    return {key: value for key, value in merged.items() if value is not None}
