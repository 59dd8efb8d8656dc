"""Measures the operator commands, on one account with many usage records and on many accounts."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from benchmarks.width import stack
from benchmarks.width.costs import (
    COMMAND,
    Cost,
    Costs,
    build_minimal_environment,
    create_temporary_directory,
    format_row,
    measure_command,
)
from infra import ROOT
from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.dynamodb import TABLE, DynamoDb
from shannon_cli.sandbox.emulators.dynamodb_storage import ItemStore
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.ledger.sample_items import (
    ACCOUNT_ID,
    MODELS,
    MONTH,
    RECORD_COST,
    RECORDS_PER_TOP_UP,
    generate_account_items,
)

RECORD_COUNT = 100_000
ACCOUNT_COUNT, MULTI_ACCOUNT_RECORD_COUNT = 10_000, 200_000
CALL_SECONDS = 0.0075


def measure_commands(
    target_options: Sequence[str], environment: Mapping[str, str], count: int
) -> Costs:
    checks: dict[str, Callable[[str], bool]] = {
        "accounts list": lambda text: ACCOUNT_ID in text,
        "usage": lambda text: text.count(ACCOUNT_ID) == min(count, 50),
        "usage --by account": lambda text: f" {count * RECORD_COST:,} " in text,
        "usage --by model": lambda text: all(model in text for model in MODELS),
        "usage --csv": lambda text: text.count(ACCOUNT_ID) == count,
        "usage --request-id 000000000001": lambda text: text.count(ACCOUNT_ID) == 1,
        "audit": lambda text: f" {count + count // RECORDS_PER_TOP_UP:,} " in text,
    }
    return {
        f"`{arguments}`": measure_command(
            [COMMAND, *arguments.split(), *target_options], check, environment
        )
        for arguments, check in checks.items()
    }


def generate_key_rows(
    label: str, target_options: Sequence[str], environment: Mapping[str, str]
) -> Iterator[str]:
    """Yield a table row for each `keys` command. Each runs once, since it modifies the account."""

    def measure_key_command(verb: str, *extra_arguments: str, expected_text: str) -> Cost:
        command = [str(COMMAND), "keys", verb, ACCOUNT_ID, *extra_arguments, *target_options]
        return measure_command(
            command, lambda text: expected_text in text, environment, run_count=1
        )

    yield format_row(
        f"`keys create`, {label}",
        "",
        measure_key_command("create", "--name=timed", expected_text="sk-"),
    )
    yield format_row(
        f"`keys list`, {label}", "", measure_key_command("list", expected_text="timed")
    )
    yield format_row(
        f"`keys revoke`, {label}", "", measure_key_command("revoke", "timed", expected_text="timed")
    )


def generate_scaling_rows(label: str, measure: Callable[[int, int], Costs]) -> Iterator[str]:
    """Yield table rows that compare the costs at RECORD_COUNT records and at a tenth of that.

    `measure(start, stop)` inserts the records in that index range and returns the costs.
    """
    tenth_size_costs = measure(0, RECORD_COUNT // 10)
    for case, cost in measure(RECORD_COUNT // 10, RECORD_COUNT).items():
        yield format_row(
            f"{case}, {label}", f"{RECORD_COUNT:,} records", cost, tenth_size_costs[case]
        )


def generate_rows() -> Iterator[str]:
    """Yield table rows for many accounts with all usage in one month, on the sandbox's table."""
    with create_temporary_directory() as home:
        data_directory = DataDirectory(home / "data")
        with (
            data_directory.acquire_lock(),
            closing(ItemStore(data_directory.database_path)) as table,
        ):
            data_directory.record_run(ROOT / "gateway.toml", "http://127.0.0.1")
            with table.begin_transaction(is_write=True):
                for item in generate_account_items(ACCOUNT_COUNT, MULTI_ACCOUNT_RECORD_COUNT):
                    table.put_item((item["pk"]["S"], item["sk"]["S"]), orjson.dumps(item))
        with (
            DynamoDb(data_directory.database_path) as local_table,
            serve_wsgi(partial(_serve_with_latency, local_table)) as url,
            stack.serve_stack_stub(home, TABLE, url) as environment,
        ):
            label = f"{CALL_SECONDS * 1000} ms a call"
            yield from _generate_multi_account_rows(label, stack.OPTIONS, environment)
        options = [f"--data-dir={data_directory.path}"]
        yield from _generate_multi_account_rows("sandbox", options, build_minimal_environment(home))


def _generate_multi_account_rows(
    label: str, target_options: Sequence[str], environment: Mapping[str, str]
) -> Iterator[str]:
    def has_expected_total(text: str) -> bool:
        return (
            sum(total["cost"] for total in orjson.loads(text))
            == MULTI_ACCOUNT_RECORD_COUNT * RECORD_COST
        )

    checks: dict[str, Callable[[str], bool]] = {
        "usage": lambda text: text.count("@example.com") == 50,
        f"usage --month {MONTH} --by day --json": has_expected_total,
        f"usage --month {MONTH} --by account --json": has_expected_total,
        f"usage --month {MONTH} --by key --json": has_expected_total,
        "usage --csv": lambda text: text.count("@example.com") == MULTI_ACCOUNT_RECORD_COUNT,
        "accounts list": lambda text: text.count("@example.com") == ACCOUNT_COUNT,
        "audit": lambda text: text.count(" ok\n") == ACCOUNT_COUNT,
    }
    for arguments, check in checks.items():
        cost = measure_command([COMMAND, *arguments.split(), *target_options], check, environment)
        yield format_row(
            f"`{arguments}`, {label}",
            f"{ACCOUNT_COUNT:,} accounts, {MULTI_ACCOUNT_RECORD_COUNT:,} records",
            cost,
        )


def _serve_with_latency(
    table: DynamoDb, environ: WSGIEnvironment, start_response: StartResponse
) -> Iterable[bytes]:
    time.sleep(CALL_SECONDS)
    return table(environ, start_response)
