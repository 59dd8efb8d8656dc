"""Load on one account in simulated time, with capacity units computed by DynamoDB's rules.

Every request runs the real ledger code on a cold instance, and every call takes 3 to 5 ms.
"""

import heapq
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import count

import orjson
from greenlet import getcurrent, greenlet

from shannon_gateway.accounts.service import AccountService
from shannon_gateway.config import Plan
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Usage
from shannon_gateway.ledger import Ledger, Outcome, ReservationRequest
from tests.ledger.ledger_fixture import DEFAULT_CONFIG, KEY_SECRET, NOON, make_config
from tests.ledger.simulation.memory import MemoryClient, make_client_error

MODEL = "shannon-1.6-lite"
HEARTBEAT_SECONDS = 2
KILLED, KILLED_TOKEN_COUNT = "killed", "killed count"  # sentinels for a duration


def measure_attribute_bytes(value):
    """Return the size of `value`, as the DynamoDB guide's "Item sizes and formats" defines it."""
    [(kind, content)] = value.items()
    if kind == "M":
        return 3 + sum(
            len(name.encode()) + measure_attribute_bytes(child) + 1
            for name, child in content.items()
        )
    if kind == "N":
        return math.ceil(len(content.strip("-0")) / 2) + 1 + content.startswith("-")
    return len(content.encode()) if kind == "S" else 1


def measure_item_bytes(item):
    return sum(len(name.encode()) + measure_attribute_bytes(value) for name, value in item.items())


@lru_cache(64)  # most calls leave the account's item unchanged
def _measure_serialized_item(item_json):
    return measure_item_bytes(orjson.loads(item_json))


@dataclass
class LoadMetrics:
    calls: Counter = field(default_factory=Counter)  # by method, counted until the reserve ends
    write_units: Counter = field(default_factory=lambda: defaultdict(float))  # by clock second
    read_units: Counter = field(default_factory=lambda: defaultdict(float))
    max_item_bytes: int = 0
    started: list = field(default_factory=list)  # request indexes, in order of admission
    rejections: Counter = field(default_factory=Counter)
    finished_at: float = 0

    @property
    def out_of_order_count(self) -> int:
        """The number of admitted requests that started before an earlier arrival."""
        started = self.started
        return sum(arrival > min(started[index:]) for index, arrival in enumerate(started))


class LoadSimulator:
    """A discrete-event scheduler that also fakes `AwsClients`, DynamoDB and the clock."""

    def __init__(self, named_keys=0, **limits):
        self._config = make_config({"big": Plan(daily_tokens=10**9 + 7)}, **limits)
        self._memory, self._random, self._now = MemoryClient(), random.Random(1), float(NOON)
        self._wake_queue, self._sequence, self._reserving_tasks = [], count(), set()
        self._outage = 0, 0
        self.metrics = LoadMetrics()
        for method in ("get_item", "batch_get_item", "put_item", "update_item"):
            setattr(self, method, partial(self._call_dynamodb, method))
        self._run_tasks([(0, partial(self._create_account, named_keys))])
        self.metrics = LoadMetrics()

    def run_requests(self, requests, outage=(0, 0)):
        """Run `requests`, each (arrival, duration) in seconds. DynamoDB fails during `outage`."""
        self._outage = [math.ceil(self._now) + seconds for seconds in outage]
        self._run_tasks(
            (start_offset, partial(self._run_request, index, duration_seconds))
            for index, (start_offset, duration_seconds) in enumerate(requests)
        )
        return self.metrics

    @property
    def dynamodb(self):
        return self

    def get_client(self, service):
        return self

    def get_time(self):
        return self._now

    def sleep(self, seconds):
        heapq.heappush(self._wake_queue, (self._now + seconds, next(self._sequence), getcurrent()))
        getcurrent().parent.switch()

    def _run_tasks(self, tasks):
        start = self._now = math.ceil(self._now)
        for start_offset, task in tasks:
            heapq.heappush(
                self._wake_queue, (start + start_offset, next(self._sequence), greenlet(task))
            )
        while self._wake_queue:
            self._now, _, task = heapq.heappop(self._wake_queue)
            task.switch()
        self.metrics.finished_at = self._now - start

    def _create_account(self, named_keys):
        accounts = AccountService(self, "table", self._config, KEY_SECRET, clock=self.get_time)
        credentials = accounts.create_account("big")
        self._key = credentials.api_key
        for index in range(named_keys):
            accounts.create_key(credentials.account_id, f"colleague {index}", 10**7)

    def _run_request(self, request_index, duration_seconds):
        ledger = Ledger(self, "table", self._config, clock=self.get_time, sleep=self.sleep)
        request = ReservationRequest(
            request_id=f"{request_index:012x}",
            model=MODEL,
            endpoint="/v1/chat/completions",
            price=DEFAULT_CONFIG.models[MODEL].price,
            max_tokens=4096,
            worst_cost=self._random.randint(5000, 150_000),
            is_token_count=duration_seconds == KILLED_TOKEN_COUNT,
        )
        options = {
            "start_deadline": math.inf,
            "upgrade_url": "",
            "is_client_disconnected": lambda: False,
        }
        self._reserving_tasks.add(getcurrent())
        try:
            reservation = ledger.reserve(
                ledger.parse_api_key(self._key), request, arrived_at=self._now, **options
            )
        except ApiError as error:
            self.metrics.rejections[error.cause] += 1
            return
        self._reserving_tasks.remove(getcurrent())
        if duration_seconds in (KILLED, KILLED_TOKEN_COUNT):
            return
        self.metrics.started.append(request_index)
        end_time = self._now + duration_seconds
        while self._now + HEARTBEAT_SECONDS < end_time:
            self.sleep(HEARTBEAT_SECONDS)
            reservation.heartbeat.poll_table()
        self.sleep(max(0, end_time - self._now))
        outcome = Outcome("completed", Usage(4321, 0, 321), 4642)
        assert ledger.settle(reservation, outcome).state == "written"
        assert ledger.commit(reservation) is None

    def _call_dynamodb(self, method, **request):
        metrics, half_latency = self.metrics, self._random.uniform(0.0015, 0.0025)
        metrics.calls[method] += getcurrent() in self._reserving_tasks
        self.sleep(half_latency)
        if self._outage[0] <= self._now < self._outage[1]:
            raise make_client_error("InternalServerError")
        key, second = request.get("Key") or request.get("Item"), int(self._now)
        bytes_before = self._get_item_bytes(key)
        try:
            return getattr(self._memory, method)(**request)
        finally:
            item_bytes = max(bytes_before, self._get_item_bytes(key), 1)
            metrics.max_item_bytes = max(metrics.max_item_bytes, item_bytes)
            if method == "batch_get_item":
                metrics.read_units[second] += len(request["RequestItems"]["table"]["Keys"])
            elif method == "get_item":
                units_per_block = 1 if request["ConsistentRead"] else 0.5
                metrics.read_units[second] += math.ceil(item_bytes / 4096) * units_per_block
            else:  # a failed condition is billed too, and a usage record also writes the index
                write_count = 1 + ("status" in request.get("Item", {}))
                metrics.write_units[second] += math.ceil(item_bytes / 1024) * write_count
            self.sleep(half_latency)

    def _get_item_bytes(self, key):
        return _measure_serialized_item(orjson.dumps(self._memory.find_item(key))) if key else 0


def simulate_steady_load(
    per_second: int, response_seconds: float, seconds: int, named_keys: int = 0
) -> LoadMetrics:
    """Send `per_second` requests a second for `seconds`, with limits that admit them all."""
    load = LoadSimulator(named_keys, requests_per_minute=per_second * 70, max_parallel=400)
    return load.run_requests(
        (index / per_second, response_seconds) for index in range(per_second * seconds)
    )


def simulate_burst(request_count: int, response_seconds: float, **limits: int) -> LoadMetrics:
    """Send `request_count` requests 10 ms apart, each lasting `response_seconds` ± 1/6."""
    rng = random.Random(2)
    durations = (response_seconds * rng.uniform(5 / 6, 7 / 6) for _ in range(request_count))
    return LoadSimulator(**limits).run_requests(
        (index / 100, duration) for index, duration in enumerate(durations)
    )
