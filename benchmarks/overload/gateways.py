"""Runs each gateway as a process in front of the model stub, and creates its accounts."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import configs, dynalite, http1, model, peers
from benchmarks.overload import api_host
from benchmarks.overload.model import PROMPT_TOKENS
from benchmarks.overload.parameters import OverloadParameters
from benchmarks.process import Process
from shannon_gateway.accounts import AccountService
from shannon_gateway.config import load_config

_CREDIT = 10**9


@dataclass(frozen=True)
class BillingProbe:
    get_spent_tokens: Callable[[str], int]  # by API key, including reserved tokens
    response_cost: int


@dataclass(frozen=True)
class RunningGateway:
    port: int
    create_account: Callable[[], str]  # returns the API key
    billing: BillingProbe | None = None


@contextmanager
def run_shannon_gateway(
    model_url: str, parameters: OverloadParameters, directory: Path
) -> Iterator[RunningGateway]:
    """Run the gateway with the real ledger, on dynalite: the sandbox's table would be too slow."""
    config_path = configs.write_config(
        configs.build_url_backend_config(model_url) | {"limits": parameters.build_limits()},
        directory,
    )
    gateway_config = load_config(config_path)
    response_cost = gateway_config.calculate_cost(
        gateway_config.models[model.NAME],
        uncached=PROMPT_TOKENS,
        cached=0,
        output=parameters.script.length,
    )
    with dynalite.serve_empty_table() as (table_url, aws):
        accounts = AccountService(aws, dynalite.TABLE, gateway_config, b"benchmark")
        command = [
            sys.executable,
            "-P",
            api_host.__file__,
            str(config_path),
            dynalite.TABLE,
            table_url,
        ]
        with closing(Process(command, {}, directory)) as process:
            port = process.retry_until_ready(lambda: _read_port_from_log(process.log))
            billing = BillingProbe(lambda key: _fetch_spent_tokens(port, key), response_cost)
            yield RunningGateway(
                port, lambda: accounts.create_account("prepaid", _CREDIT).api_key, billing
            )


@contextmanager
def run_litellm(
    model_url: str, _shape: OverloadParameters, directory: Path
) -> Iterator[RunningGateway]:
    """Run LiteLLM without a database, so that all accounts share its one API key."""
    process, port, key = peers.start_litellm(peers.install_litellm(), model_url, directory)
    with closing(process):
        process.retry_until_ready(lambda: http1.HttpConnection.connect(port)).close()
        yield RunningGateway(port, lambda: key)


def _read_port_from_log(log: Path) -> int:
    if match := re.search(r"Serving at http://[\d.]+:(\d+)\n", log.read_text()):
        return int(match[1])
    raise ConnectionRefusedError


def _fetch_spent_tokens(port: int, api_key: str) -> int:
    with closing(http1.HttpConnection.connect(port)) as connection:
        headers = {"Host": http1.HOST, "x-api-key": api_key}
        connection.send(http1.encode_head("GET /v1/balance HTTP/1.1", headers))
        account = json.loads(b"".join(connection.read_body(connection.read_head()[1])))
    return int(_CREDIT - account["balance"] + account["reserved"])
