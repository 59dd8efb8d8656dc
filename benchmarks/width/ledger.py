"""Measures listings, cancellation and operator commands, with dynalite as the table.

Run as a script, it prints the DynamoDB capacity units that one busy account consumes.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from urllib.parse import urlsplit

import orjson

from benchmarks import dynalite
from benchmarks.dialects import CHAT
from benchmarks.measure import run_stubs
from benchmarks.model import NAME
from benchmarks.target import Client, RunningTarget
from benchmarks.width import reports, stack
from benchmarks.width.api import is_ok_and_contains, join_body, start_instance
from benchmarks.width.costs import (
    Cost,
    Costs,
    check_result,
    create_temporary_directory,
    format_row,
    measure_request,
)
from infra import ROOT
from shannon_gateway.accounts import MAX_NAMED_KEYS
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import load_config
from shannon_gateway.events import Usage
from shannon_gateway.ledger import Ledger, Outcome, ReservationRequest
from tests.ledger.sample_items import API_KEY, RECORDS_PER_TOP_UP, generate_stored_items
from tests.ledger.simulation import load

_BATCH_ITEMS = 25


def generate_rows() -> Iterator[str]:
    with (
        dynalite.serve_empty_table() as (url, aws),
        create_temporary_directory() as home,
        stack.serve_stack_stub(home, dynalite.TABLE, url) as environment,
        run_stubs() as default_stubs,
    ):
        stubs = replace(default_stubs, table_port=urlsplit(url).port or 0)

        def measure_records(start: int, stop: int) -> Costs:
            puts = ({"PutRequest": {"Item": item}} for item in generate_stored_items(start, stop))
            while batch := list(islice(puts, _BATCH_ITEMS)):
                aws.get_client("dynamodb").batch_write_item(RequestItems={dynalite.TABLE: batch})
            commands = reports.measure_commands(stack.OPTIONS, environment, stop)
            with start_instance(stubs) as running_target:
                return measure_listings(running_target, stop) | commands

        yield from reports.generate_scaling_rows("dynalite", measure_records)
        yield from reports.generate_key_rows("dynalite", stack.OPTIONS, environment)
        with start_instance(stubs) as running_target:
            yield _measure_cancel_row(running_target, aws)


def generate_load_report() -> Iterator[str]:
    """Yield a summary line per load simulation. The results do not depend on machine speed."""
    for response_seconds, named_keys in (10, 0), (16, 0), (16, MAX_NAMED_KEYS):
        metrics = load.simulate_steady_load(20, response_seconds, 100, named_keys)
        yield (
            f"20 requests a second, {response_seconds} s responses, {named_keys} named keys: "
            f"at most {max(metrics.write_units.values()):.0f} write units and "
            f"{max(metrics.read_units.values()):.0f} read units a second, an item of "
            f"{metrics.max_item_bytes:,} bytes, {metrics.rejections.total()} rejected"
        )
    for response_seconds in 15, 100:
        metrics = load.simulate_burst(120, response_seconds)
        yield (
            f"120 requests at once, {response_seconds} s responses: {len(metrics.started)} served, "
            f"{metrics.out_of_order_count} out of order, "
            f"{metrics.calls['get_item']:,} reads by waiters"
        )


def measure_listings(running_target: RunningTarget, record_count: int) -> Costs:
    def measure_pages(path: str, count: int) -> Cost:
        send_request = partial(_count_paginated_records, running_target.client, path, count)
        return measure_request(running_target.process, send_request, lambda actual: actual == count)

    get_balance = partial(running_target.client.send_request, "/v1/balance", b"", "GET")
    return {
        "`/v1/balance`": measure_request(
            running_target.process, get_balance, partial(is_ok_and_contains, b'"balance":')
        ),
        "`/v1/usage`, first page": measure_pages("/v1/usage", 100),
        "`/v1/usage`, every page": measure_pages("/v1/usage", record_count),
        "`/v1/credits`, first page": measure_pages("/v1/credits", 100),
        "`/v1/credits`, every page": measure_pages(
            "/v1/credits", record_count // RECORDS_PER_TOP_UP
        ),
    }


def _measure_cancel_row(running_target: RunningTarget, aws: AwsClients) -> str:
    """Return the table row for cancellation. This process reserves, in place of other instances."""
    config = load_config(ROOT / "gateway.toml")
    ledger, max_parallel = Ledger(aws, dynalite.TABLE, config), config.limits.max_parallel

    def measure_cancel(request_id: str, count: int) -> Cost:
        reservation_request = ReservationRequest(
            request_id=request_id, model=NAME, endpoint=CHAT.path, max_tokens=1
        )
        reserve = partial(
            ledger.reserve, ledger.parse_api_key(API_KEY), reservation_request, upgrade_url=""
        )
        reservations = [
            reserve(
                arrived_at=time.time(),
                start_deadline=time.time() + 5,
                is_client_disconnected=lambda: False,
            )
            for _ in range(count)
        ]
        send_request = partial(
            running_target.client.send_request, f"/v1/requests/{request_id}/cancel", b""
        )
        cost = measure_request(
            running_target.process,
            send_request,
            partial(is_ok_and_contains, b'"cancelled":%d}' % count),
            run_count=1,
        )
        for reservation in reservations:
            ledger.settle(reservation, Outcome("failed", Usage(), 0))
            ledger.commit(reservation)
        return cost

    measure_cancel("warm-up", 1)
    tenth_size_cost = measure_cancel("a-few", max_parallel // 10)
    return format_row(
        "Cancel, dynalite",
        f"{max_parallel} requests with one id",
        measure_cancel("all", max_parallel),
        tenth_size_cost,
    )


def _count_paginated_records(client: Client, path: str, requested_count: int) -> int:
    """Read `requested_count` records from `path`, and return the number of distinct ids."""
    seen_ids, after = set[str](), ""
    for _ in range(0, requested_count, limit := min(requested_count, 1000)):
        response = client.send_request(f"{path}?limit={limit}{after}", b"", "GET")
        check_result(response.status == 200, response)
        ids = [record["id"] for record in orjson.loads(join_body(response))["data"]]
        seen_ids.update(ids)
        after = f"&after={ids[-1]}"
    return len(seen_ids)


if __name__ == "__main__":
    print(*generate_load_report(), sep="\n")
