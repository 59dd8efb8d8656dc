"""The ledger keeps its invariants, and every condition expression and time limit is necessary."""

import math

import pytest

from shannon_gateway.ledger import rate_window, reconciler, reservation_codec, reserve
from tests.ledger.simulation import observer
from tests.ledger.simulation.memory import MemoryClient
from tests.ledger.simulation.model import InvariantViolationError
from tests.ledger.simulation.races import (
    BurstScenario,
    OutageScenario,
    RaceScenario,
    WaiverScenario,
)
from tests.ledger.simulation.sign_in import SignInScenario
from tests.ledger.simulation.simulator import Simulator
from tests.ledger.simulation.traffic import TrafficScenario

ITEM_IS_NEW = "attribute_not_exists(pk)"
OPERATIONS_PER_RUN = {
    TrafficScenario: 200,
    BurstScenario: 25,
    RaceScenario: 0,
    OutageScenario: 0,
    WaiverScenario: 25,
    SignInScenario: 12,
}  # in one run
MAX_SEEDS = 500
UNCHECKED_KINDS = ("counted",)  # the read rate limit, which changes no balance

# Each condition, with a scenario and seed that violate an invariant without it. If a change to the
# ledger alters that run, the test tries the following seeds, and only takes longer.
CONDITIONS = {
    ("update keys and plan", "version = :version"): (TrafficScenario, 2),
    ("commit pending entry", "attribute_exists(holds.#id)"): (TrafficScenario, 0),
    ("commit", "attribute_exists(holds.#id)"): (TrafficScenario, 0),
    ("fence", "fence < :fenced"): (TrafficScenario, 0),
    ("enqueue", "countings < :ceiling"): (TrafficScenario, 62),
    ("enqueue", "requests < :ceiling"): (TrafficScenario, 7),
    ("add pending entry", "version = :version"): (TrafficScenario, 2),
    ("slow reserve", "attribute_exists(holds.#balance_largest)"): (RaceScenario, 0),
    ("slow reserve", "attribute_exists(holds.#key_largest)"): (RaceScenario, 1),
    ("slow reserve", "attribute_not_exists(holds.#id)"): (TrafficScenario, 7),
    ("slow reserve", "calls_unheld > :zero"): (BurstScenario, 244),
    ("slow reserve", "countings < :ceiling"): (TrafficScenario, 221),
    ("slow reserve", "key_sums.#slot.r >= :max_tokens"): (RaceScenario, 2),
    ("slow reserve", "key_sums.#slot.w > :key_floor"): (BurstScenario, 379),
    ("slow reserve", "requests < :ceiling"): (BurstScenario, 26),
    ("slow reserve", "size(holds) < :parallel"): (TrafficScenario, 5),
    ("slow reserve", "unheld > :balance_floor"): (BurstScenario, 66),
    ("slow reserve", "unreserved >= :max_tokens"): (RaceScenario, 3),
    ("slow reserve", "version = :version"): (TrafficScenario, 0),
    ("fast reserve", "#day >= :today"): (TrafficScenario, 0),
    ("fast reserve", "(models = :any OR contains(models, :model))"): (TrafficScenario, 2),
    ("fast reserve", "(named_keys.#slot.m = :any OR contains(named_keys.#slot.m, :model))"): (
        TrafficScenario,
        3,
    ),
    ("fast reserve", "attribute_not_exists(holds.#id)"): (TrafficScenario, 0),
    ("fast reserve", "calls_unheld > :zero"): (TrafficScenario, 2),
    ("fast reserve", "ceiling_from <= :second"): (TrafficScenario, 19),
    ("fast reserve", "fence < :arrived"): (TrafficScenario, 11),
    ("fast reserve", "key_hash = :hash"): (TrafficScenario, 1),
    ("fast reserve", "key_sums.#slot.w >= :max_tokens"): (RaceScenario, 1),
    ("fast reserve", "named_keys.#slot.e > :second"): (TrafficScenario, 1),
    ("fast reserve", "named_keys.#slot.h = :hash"): (TrafficScenario, 14),
    ("fast reserve", "requests < requests_ceiling"): (TrafficScenario, 0),
    ("fast reserve", "size(holds) < max_parallel"): (TrafficScenario, 2),
    ("fast reserve", "size(waiters) = :zero"): (TrafficScenario, 5),
    ("fast reserve", "stamp = :stamp"): (TrafficScenario, 98),
    ("fast reserve", "suspended = :no"): (TrafficScenario, 18),
    ("fast reserve", "unheld >= :max_tokens"): (RaceScenario, 0),
    ("put day", "attribute_not_exists(pk) OR epoch < :epoch"): (RaceScenario, 4),
    ("put topup", "attribute_not_exists(pk) OR #status = :expired"): (TrafficScenario, 0),
    ("put use", "attribute_not_exists(pk) OR #status = :expired"): (TrafficScenario, 0),
    ("put use", "attribute_not_exists(pk)"): (TrafficScenario, 0),
    ("waive", "attribute_exists(holds.#id)"): (WaiverScenario, 12),
    ("waive", "attribute_not_exists(#waiver)"): (WaiverScenario, 12),
    ("waive", "(attribute_not_exists(waived) OR waived <= :max_waived)"): (WaiverScenario, 0),
    ("renew", "holds.#id < :renewed"): (TrafficScenario, 0),
    ("rewrite", "epoch = :epoch"): (TrafficScenario, 2),
    ("rewrite", "size(holds) = :holds"): (TrafficScenario, 32),
} | dict.fromkeys(
    [
        ("put account", ITEM_IS_NEW),
        ("put directory", ITEM_IS_NEW),
        ("put email", ITEM_IS_NEW),
        ("put user", ITEM_IS_NEW),
        ("put user", "account_id = :old"),
        ("delete pointer", "account_id = :this"),
        ("accept", "email = :email"),
        ("accept", "(attribute_not_exists(user_name) OR user_name = :user)"),
    ],
    (SignInScenario, 0),
)


def run_scenario(scenario, seeds, removed_condition=None):
    """Run `scenario` with each of `seeds`, and return the set of conditions that were sent."""
    sent = set()
    for seed in seeds:
        simulator = Simulator(seed, MemoryClient(), removed_condition)
        scenario(simulator).run(OPERATIONS_PER_RUN[scenario])
        sent |= simulator.conditions
    return sent


def test_invariants_hold_and_every_condition_is_listed():
    seed_counts = {
        TrafficScenario: 40,
        BurstScenario: 40,
        WaiverScenario: 14,
        OutageScenario: 8,
        SignInScenario: 300,
    }
    runs = [(scenario, seed) for scenario, count in seed_counts.items() for seed in range(count)]
    sent = set()
    for scenario, seed in dict.fromkeys([*runs, *CONDITIONS.values()]):  # each run once
        sent |= run_scenario(scenario, [seed])
    assert {
        condition for condition in sent if condition[0] not in UNCHECKED_KINDS
    } == CONDITIONS.keys()


@pytest.mark.parametrize("condition", CONDITIONS, ids=": ".join)
def test_removing_a_condition_violates_an_invariant(condition):
    scenario, seed = CONDITIONS[condition]
    with pytest.raises(InvariantViolationError):
        run_scenario(scenario, range(seed, seed + MAX_SEEDS), condition)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        pytest.param(
            reserve.ReserveOperation,
            "_compute_retry_deadline",
            lambda _: math.inf,
            id="no retry deadline",
        ),
        pytest.param(reservation_codec, "LEASE_SECONDS", 60, id="a short lease"),
        pytest.param(reservation_codec, "LEASE_SECONDS", 200, id="a long lease"),
        pytest.param(rate_window, "WINDOW_SECONDS", 59, id="a short window"),
    ],
)
def test_changing_a_time_limit_violates_an_invariant(monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(InvariantViolationError):
        run_scenario(BurstScenario if value == 200 else TrafficScenario, range(MAX_SEEDS))


@pytest.mark.parametrize("grace_seconds", [0, 10])  # too short for a renewal, or for SQS
def test_short_grace_period_violates_an_invariant(monkeypatch, grace_seconds):
    monkeypatch.setattr(reconciler, "GRACE_PERIOD_SECONDS", grace_seconds)
    monkeypatch.setattr(observer, "GRACE_SECONDS", grace_seconds)
    with pytest.raises(InvariantViolationError, match=r"outage|overdraft"):
        run_scenario(OutageScenario, range(12))


@pytest.mark.parametrize(
    ("scenario", "seed", "operations"),
    [(TrafficScenario, 3, 60), (RaceScenario, 0, 0), (RaceScenario, 1, 0), (SignInScenario, 3, 12)],
)
def test_run_is_identical_in_memory_and_on_emulators(
    request, ledger_fixture, scenario, seed, operations
):
    is_moto = request.node.callspec.params["ledger_fixture"] == "moto"
    traces = []
    for client in (MemoryClient(returns_old_items=is_moto), ledger_fixture.client):
        simulator = Simulator(seed, client)
        scenario(simulator, ledger_fixture.table).run(operations)
        traces.append((simulator.counts, simulator.now))
    assert traces[0] == traces[1]
