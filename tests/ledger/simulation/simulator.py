"""A seeded scheduler that switches processes at DynamoDB calls, and drops or repeats calls."""

import random
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from botocore.exceptions import ClientError
from greenlet import getcurrent, greenlet

from tests.ledger.ledger_fixture import DAY, NOON
from tests.ledger.simulation.memory import make_client_error

WRITE_METHODS = ("put_item", "update_item", "delete_item")
MAX_SKEW_SECONDS = 4  # seconds between the fastest clock and the slowest
FAULT_WEIGHTS = {
    None: 76,
    "crash before": 1,
    "crash after": 2,
    "throttled": 2,
    "error after": 2,
    "error and delayed write": 1,
    "lost response": 6,
    "delayed duplicate": 8,
    "stall": 2,
    "lost response and stall": 1,
}


# A placeholder that identifies each kind of account update. The first match is used.
_UPDATE_KINDS = {
    ":today": "fast reserve",
    ":parallel": "slow reserve",
    ":waiter": "enqueue",
    ":renewed": "renew",
    ":max_waived": "waive",
    ":fenced": "fence",
    ":base": "commit",
    ":posting": "add pending entry",
    ":holds": "rewrite",
    ":key_hash": "update keys and plan",
    ":unheld": "commit pending entry",
    ":amount": "commit pending entry",
}
_STALLED_KINDS = ("slow reserve", "put day")  # delayed by `write_stall_seconds`


class SimulatedCrash(BaseException):
    pass


def classify_write(method, request):
    """Return the kind of a write, so that one clause in two kinds counts as two conditions."""
    if method == "delete_item":
        return "delete pointer"
    if method == "put_item":
        pk, sk = (request["Item"][key]["S"] for key in ("pk", "sk"))
        return "put " + (sk if pk.startswith("acct_") else pk).replace("#", "_").split("_")[0]
    if (sk := request["Key"]["sk"]["S"]) != "account":
        return "accept" if ":email" in request["ExpressionAttributeValues"] else sk.split("#")[0]
    values = request.get("ExpressionAttributeValues", {})
    return next(
        (kind for placeholder, kind in _UPDATE_KINDS.items() if placeholder in values), "other"
    )


class DynamoDbCall(NamedTuple):
    """A call in flight, with its process's clock and last snapshot at the time it was sent."""

    process: "Process"
    sent_at: float
    last_snapshot: object
    method: str
    request: dict


class Process:
    """One instance running one operation. It also fakes `AwsClients` and their clients."""

    def __init__(self, simulator):
        self._simulator = simulator
        self._skew = simulator.random.uniform(-MAX_SKEW_SECONDS, MAX_SKEW_SECONDS) / 2
        self.wake_time = simulator.now
        self.last_read_time = self.start_time = simulator.now + self._skew
        self.intent = SimpleNamespace()
        self.last_snapshot = None  # the model's state at its last read of the account
        self.throttled_until = self.write_stall_seconds = 0
        for method in (*WRITE_METHODS, "get_item", "batch_get_item", "query"):
            setattr(self, method, partial(self._call_dynamodb, method))

    @property
    def dynamodb(self):
        return self

    def get_client(self, service):
        return self

    def send_message(self, **request):
        """Enqueue an SQS message. It fails at random, independently of DynamoDB."""
        simulator = self._simulator
        self.pause()
        if simulator.is_faulty and simulator.random.random() < 0.1:
            raise make_client_error("InternalError")
        simulator.queue.append(request["MessageBody"])

    def get_time(self):
        self.last_read_time = self._simulator.now + self._skew
        return self.last_read_time

    def sleep(self, _jittered_seconds):
        self.pause(self._simulator.random.uniform(0.2, 2))

    def pause(self, seconds=0):
        """Yield to the scheduler for at least `seconds` of simulated time."""
        self.wake_time = self._simulator.now + seconds
        getcurrent().parent.switch()

    def _call_dynamodb(self, method, **request):
        simulator = self._simulator
        [fault] = (
            simulator.random.choices(list(FAULT_WEIGHTS), FAULT_WEIGHTS.values())
            if simulator.is_faulty
            else [None]
        )
        simulator.counts[f"calls: {fault or 'no fault'}"] += 1
        execute = partial(
            simulator.execute_call,
            DynamoDbCall(self, self.last_read_time, self.last_snapshot, method, request),
        )
        self.pause(simulator.random.choice((5, 80, 700)) if fault == "stall" else 0)
        if (
            self.write_stall_seconds
            and method in WRITE_METHODS
            and classify_write(method, request) in _STALLED_KINDS
        ):
            self.pause(self.write_stall_seconds)
        if fault == "crash before":
            raise SimulatedCrash
        if fault == "throttled" or simulator.now < max(
            self.throttled_until, simulator.outage_until
        ):
            raise make_client_error("ThrottlingException")
        if fault in ("delayed duplicate", "error and delayed write") and method in WRITE_METHODS:
            simulator.in_flight.append(execute)
        elif fault not in (None, "stall"):
            with suppress(ClientError):
                execute()
            self.pause(700 if fault == "lost response and stall" else 0)
        if fault == "crash after":
            raise SimulatedCrash
        if fault in ("error after", "error and delayed write"):
            raise make_client_error("InternalServerError")
        retry_metadata = {"ResponseMetadata": {"RetryAttempts": int(fault not in (None, "stall"))}}
        if request.get("ConsistentRead") is False and simulator.is_faulty:
            return {"Item": simulator.random.choice(simulator.recent_accounts)}
        try:
            return self._record_snapshot(execute() | retry_metadata, request)
        except ClientError as error:
            error.response |= self._record_snapshot(error.response | retry_metadata, request)
            raise

    def _record_snapshot(self, response, request):
        is_account = request.get("Key", {}).get("sk") == {"S": "account"}
        if is_account and ("Item" in response or request.get("ReturnValues") == "ALL_NEW"):
            self.last_snapshot = self._simulator.take_snapshot()
        return response


class Simulator:
    """`removed_condition` is a (write kind, clause) to remove from every condition expression."""

    def __init__(self, seed, client, removed_condition=None):
        self.seed, self.random = seed, random.Random(seed)
        self.client = client
        self.now = float(NOON + self.random.choice((0, 26, 27)) * DAY)  # a month ends soon
        self.is_faulty = False
        self.outage_until = 0  # every DynamoDB call fails until then
        self.in_flight = []
        self.counts = Counter()
        self.conditions = set()
        self.queue = []
        self.recent_accounts = deque(maxlen=4)  # which a read that is not consistent may return
        self.observer = lambda call: None
        self.take_snapshot = lambda: None
        self._removed_condition = removed_condition
        self._late_delivery_probability = self.random.choice(
            (0.01, 0.05, 0.2)
        )  # per scheduler step
        self._running = {}

    def execute_call(self, call):
        method, request = call.method, call.request
        if condition := request.get("ConditionExpression"):
            kind = classify_write(method, request)
            clauses = [(kind, clause) for clause in condition.split(" AND ")]
            self.conditions.update(clauses)
            remaining_condition = " AND ".join(
                clause[1] for clause in clauses if clause != self._removed_condition
            )
            request = request | {"ConditionExpression": remaining_condition}
        response = getattr(self.client, method)(**request)
        self.observer(call)
        return response

    def run_in_isolation(self, operation):
        """Run `operation` alone and without faults, and return its result."""
        results = []
        self._schedule_operations([lambda process: results.append(operation(process))], 1)
        return results[0]

    def run_operations(self, operations, max_concurrency, is_faulty=True):
        self.is_faulty = is_faulty
        self._schedule_operations(operations, max_concurrency)
        self.is_faulty = False
        while self.in_flight:
            self._deliver_delayed_call()

    def _schedule_operations(self, operations, max_concurrency):
        pending = list(reversed(operations))
        while pending or self._running:
            self._advance_clock()
            ready = [process for process in self._running if process.wake_time <= self.now]
            can_start = pending and len(self._running) < max_concurrency
            if self.in_flight and self.random.random() < self._late_delivery_probability:
                self._deliver_delayed_call()
            elif can_start and self.random.random() < 0.3:
                process = Process(self)
                self._running[process] = greenlet(partial(pending.pop(), process))
            elif ready:
                self._resume_process(self.random.choice(ready))
            elif not can_start:
                self.now = min(process.wake_time for process in self._running)

    def _resume_process(self, process):
        with suppress(SimulatedCrash):
            self._running[process].switch()
        if self._running[process].dead:
            del self._running[process]

    def _advance_clock(self):
        self.now += self.random.uniform(0, 0.2)
        if self.is_faulty and self.random.random() < 0.002:
            days = self.random.choice((1, 1, 1, 2, 4))
            self.now = max(self.now, (self.now // DAY + days) * DAY - self.random.uniform(0, 8))
            self.counts["midnights"] += 1

    def _deliver_delayed_call(self):
        with suppress(ClientError):
            self.in_flight.pop(self.random.randrange(len(self.in_flight)))()
