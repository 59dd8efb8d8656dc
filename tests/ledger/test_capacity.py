"""The capacity units and wait queue behavior of one busy account, in simulated time."""

import pytest

from shannon_gateway.config import Plan, capacity
from tests.ledger.ledger_fixture import make_config
from tests.ledger.simulation import load


def test_20_requests_per_second_reserve_in_one_call_and_under_500_write_units():
    metrics = load.simulate_steady_load(20, 16, 75)
    assert (metrics.rejections, +metrics.calls) == ({}, {"update_item": 1500})
    peak_write_units = max(metrics.write_units.values())
    assert (
        0.9 * capacity.estimate_write_units(20, 16)
        <= peak_write_units
        <= capacity.estimate_write_units(20, 16) + 20
        < 500
    )


def test_88_waiters_make_under_40_reads_per_second():
    metrics = load.simulate_burst(120, 70)
    assert metrics.calls["get_item"] < 40 * 60


@pytest.mark.parametrize("kind", [load.KILLED, load.KILLED_TOKEN_COUNT])
def test_concurrent_requests_share_recovery_of_expired_reservations(kind):
    killed = [(index / 50, kind) for index in range(32)]
    burst = [(100 + index / 1000, 5) for index in range(32)]
    metrics = load.LoadSimulator().run_requests(killed + burst)
    assert (metrics.rejections, len(metrics.started)) == ({}, 32)
    assert max(metrics.write_units.values()) < 550  # a partition's limit is 1,000


def test_waiters_orphaned_by_outage_do_not_lock_the_account():
    running, waiting = [(index / 100, 9) for index in range(32)], [(0.5, 1)] * 80
    metrics = load.LoadSimulator().run_requests([*running, *waiting, (12, 1)], outage=(5, 8))
    assert (metrics.rejections, metrics.started[-1]) == ({"ledger": 80}, 112)
    assert metrics.finished_at < 12 + 35


@pytest.mark.parametrize(
    ("request_count", "response_seconds", "max_parallel"),
    [(120, 3, 32), (30, 0.5, 2), (8, 0.05, 1)],
)
def test_wait_queue_is_fifo_with_little_idle_time(request_count, response_seconds, max_parallel):
    metrics = load.simulate_burst(request_count, response_seconds, max_parallel=max_parallel)
    assert metrics.started == list(range(request_count))
    assert metrics.finished_at < 2 * (request_count / max_parallel + 1) * response_seconds


def test_stale_waiter_blocks_the_queue_under_8_seconds(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    ledger_fixture.configure(max_parallel=1)
    ada = ledger_fixture.accounts.create_account("free")
    running = ledger_fixture.reserve(ada)

    def kill_process():
        raise SystemExit

    ledger_fixture.on_sleep = kill_process
    with pytest.raises(SystemExit):
        ledger_fixture.reserve(ada)
    ledger_fixture.on_sleep = lambda: None
    ledger_fixture.settle_and_commit(running, 1)
    assert 4 <= ledger_fixture.reserve(ada).waited_seconds < 8


def test_limits_exceeding_item_throughput_are_reported():
    plans = {
        "usual": Plan(),
        "busy": Plan(requests_per_minute=1200, max_parallel=320),
        "too busy": Plan(requests_per_minute=2400, max_parallel=400),
    }
    [problem] = capacity.find_capacity_errors(make_config(plans))
    assert problem.startswith("plans.too busy: with requests_per_minute = 2400 and max_parallel")
    problems = capacity.find_capacity_errors(
        make_config(requests_per_minute=600, max_parallel=1000)
    )
    assert [problem.partition(":")[0] for problem in problems] == ["limits"]
