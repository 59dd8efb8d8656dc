"""Measures CLI startup, and the startup, requests and console of `serve --backend-url`."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import orjson
import requests

from benchmarks import configs, http1, model
from benchmarks.client import HttpClient
from benchmarks.dialects import CHAT
from benchmarks.measure import run_stubs
from benchmarks.process import Process
from benchmarks.target import RunningTarget, Stubs, Target
from benchmarks.width import features, ledger, reports
from benchmarks.width.costs import (
    COMMAND,
    Cost,
    Costs,
    build_minimal_environment,
    create_temporary_directory,
    format_row,
    measure_command,
    measure_request,
)
from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.dynamodb_storage import ItemStore
from tests.ledger.sample_items import ACCOUNT_ID, API_KEY, generate_stored_items

_PAGES = ("", "totals", "credits", "billing", "models", "quickstart", "reference", "playground")


def generate_rows() -> Iterator[str]:
    yield format_row(
        "`--help`", "", measure_command([COMMAND, "--help"], lambda text: "audit" in text)
    )
    with run_stubs() as stubs, create_temporary_directory() as directory:
        for start in "first start", "second start":
            with _run_sandbox(stubs, directory) as (_, cost):
                yield format_row("`serve --backend-url`", start, cost)
        yield from reports.generate_scaling_rows(
            "sandbox", partial(_measure_with_records, stubs, directory)
        )
        target_options = [f"--data-dir={directory / 'data'}"]
        yield from reports.generate_key_rows(
            "sandbox", target_options, build_minimal_environment(directory)
        )
        serve = Target("serve", "", model.NAME, (CHAT,), _start_target)
        yield from features.generate_request_rows("Through `serve`", serve, stubs)
        with (
            create_temporary_directory() as empty_directory,
            _start_target(stubs, empty_directory) as running_target,
        ):
            yield from features.generate_chain_rows("through `serve`", running_target, stubs)


@contextmanager
def _run_sandbox(stubs: Stubs, directory: Path) -> Iterator[tuple[Process, Cost]]:
    """Run `serve` with a raised rate limit, and yield its process and startup cost."""
    config = configs.load_default_config()
    config["limits"]["requests_per_minute"] = 10_000
    configs.write_config(config, directory)
    backend = f"--backend-url=http://{http1.HOST}:{stubs.model_port}"
    command = [str(COMMAND), "serve", "--port=0", "--data-dir=data", "--try-payments", backend]
    environment = {"SHANNON_WIKIPEDIA_URL": f"http://{http1.HOST}:{stubs.model_port}"}
    with closing(Process(command, environment, directory)) as process:
        process.retry_until_ready(partial(_read_printed_value, process, "Ctrl-C"))
        wall = time.perf_counter() - process.started_at
        yield (
            process,
            Cost(process.read_cpu_seconds_when_idle(), wall, process.read_peak_rss_bytes()),
        )


def _read_printed_value(process: Process, label: str) -> str:
    if not (match := re.search(rf"{label} +(\S+)", process.log.read_text())):
        raise OSError(f"The process has not printed {label!r}")
    return match[1]


def _measure_with_records(stubs: Stubs, directory: Path, start: int, stop: int) -> Costs:
    data_directory = DataDirectory(directory / "data")
    with (
        closing(ItemStore(data_directory.database_path)) as table,
        table.begin_transaction(is_write=True),
    ):
        for item in generate_stored_items(start, stop):
            table.put_item((item["pk"]["S"], item["sk"]["S"]), orjson.dumps(item))
    with _run_sandbox(stubs, directory) as (process, start_cost), requests.Session() as browser:
        browser.trust_env = False
        link = _read_printed_value(process, "Console")
        browser.get(link)

        def measure_page(page: str, marker: str, expected_count: int = 1) -> Cost:
            send_request = partial(
                browser.get, link.partition("callback")[0] + page, allow_redirects=False
            )
            return measure_request(
                process,
                send_request,
                lambda page: page.ok and page.text.count(marker) == expected_count,
            )

        costs = {"`serve`'s start": start_cost}
        for page in _PAGES:
            costs[f"`/console/{page}`"] = measure_page(page, "</h1>")
        costs["`/console/usage.csv`"] = measure_page("usage.csv", ACCOUNT_ID, stop)
        costs["`/console/totals.csv`"] = measure_page("totals.csv", model.NAME, 2)  # two keys
        with closing(_create_client(process, API_KEY)) as client:
            costs |= ledger.measure_listings(RunningTarget(process, client), stop)
    return costs | reports.measure_commands(
        [f"--data-dir={data_directory.path}"], build_minimal_environment(directory), stop
    )


@contextmanager
def _start_target(stubs: Stubs, directory: Path) -> Iterator[RunningTarget]:
    with (
        _run_sandbox(stubs, directory) as (process, _),
        closing(_create_client(process, _read_printed_value(process, "API key"))) as client,
    ):
        yield RunningTarget(process, client)


def _create_client(process: Process, api_key: str) -> HttpClient:
    port = int(_read_printed_value(process, "Base URL").rpartition(":")[2].removesuffix("/v1"))
    return HttpClient(port, {"x-api-key": api_key})
