"""Scenarios in which writes race more often than in `TrafficScenario`."""

from contextlib import suppress
from functools import partial

from shannon_gateway.errors import ApiError
from shannon_gateway.events import Usage
from shannon_gateway.ledger import Outcome, ReservationRequest
from tests.ledger.ledger_fixture import DAY, make_config
from tests.ledger.simulation.model import ModelKey, check_invariant
from tests.ledger.simulation.traffic import MODELS, PLANS, TrafficScenario


class BurstScenario(TrafficScenario):
    """Short, highly concurrent requests on a low balance, so that their writes race."""

    concurrency_choices = (20,)
    heartbeat_intervals = 0, 1, 3
    worst_cost_factors = 1, 1, 2, 3, 50

    def _choose_operations(self, count):
        if self.named_key_share:
            self.named_key_share = 1
            for _ in range(self.random.choice((1, 2))):
                self.simulator.run_in_isolation(self.create_key)
        return [self.count_tokens if self.random.random() < 0.1 else self.run_request] * count


class RaceScenario(TrafficScenario):
    """Five scripted races that random runs seldom produce. In each, a write stalls after its read.

    `seed % 5` selects what happens during the stall. 0: the reservation that the funds check
    excluded as the largest is committed, and others reserve the freed funds. 1: as 0, on a key's
    cap. 2: another request reserves the rest of that cap. 3: as 2, on the balance. 4: the write
    saves the daily totals, while a request adds to them and another process rolls the day over.
    """

    has_faults = False
    concurrency_choices = (20,)
    heartbeat_intervals = (10,)

    def _configure_run(self):
        self.config, race_index = make_config(PLANS), self.simulator.seed % 5
        self.is_upgraded, self.named_key_share = False, race_index in (1, 2)
        if race_index == 4:
            self.simulator.now = (self.simulator.now // DAY + 1) * DAY - 20
        return "ample" if self.named_key_share else "free"

    def _choose_operations(self, _count):
        if self.simulator.seed % 5 == 4:
            return [
                partial(
                    self._run_scripted_request,
                    0,
                    _make_reservation_request(10, 10),
                    duration_seconds=0,
                    cost=10,
                ),
                partial(
                    self._run_scripted_request,
                    0,
                    _make_reservation_request(10, 10),
                    duration_seconds=40,
                    cost=10,
                ),
                partial(self._read_balance_after_delay, 30, stall_seconds=40),
                partial(self._read_balance_after_delay, 55),
            ]
        if self.named_key_share:
            self.simulator.run_in_isolation(
                lambda process: self._create_key(process, ModelKey("a", 1000, None, None))
            )
        if self.simulator.seed % 5 >= 2:
            return [
                partial(self._run_scripted_request, 0, _make_reservation_request(500, 5000)),
                partial(
                    self._run_scripted_request,
                    5,
                    _make_reservation_request(300, 300),
                    stall_seconds=20,
                ),
                partial(self._run_scripted_request, 15, _make_reservation_request(300, 300)),
            ]
        return [
            partial(
                self._run_scripted_request,
                0,
                _make_reservation_request(1, 5000),
                duration_seconds=10,
            ),
            partial(
                self._run_scripted_request, 5, _make_reservation_request(1, 800), stall_seconds=20
            ),
            *[partial(self._run_scripted_request, 15, _make_reservation_request(1, 900))] * 2,
        ]

    def _read_balance_after_delay(self, delay_seconds, process, stall_seconds=0):
        process.pause(delay_seconds)
        process.write_stall_seconds = stall_seconds
        self.read_balance(process)

    def _run_scripted_request(
        self, delay_seconds, request, process, stall_seconds=0, duration_seconds=30, cost=0
    ):
        process.pause(delay_seconds)
        process.write_stall_seconds = stall_seconds
        ledger = self._create_ledger(process)
        reservation = self._reserve_funds(ledger, process, request, list(self.keys)[-1])
        process.pause(duration_seconds)
        process.intent.outcome = Outcome("completed" if cost else "failed", Usage(), cost)
        ledger.settle(reservation, process.intent.outcome)
        self._commit_reservation(ledger, reservation)


class WaiverScenario(TrafficScenario):
    """Concurrent clients that try for free work: every request ends in a provoked failure."""

    concurrency_choices = 3, 20

    def _configure_run(self):
        limit = self.random.choice((0, 300, 10**6))
        self.config = make_config(PLANS, waived_tokens_per_day=limit)
        self.is_upgraded, self.named_key_share = self.random.random() < 0.3, 0
        return self.random.choice(("free", "pro"))

    def _choose_operations(self, count):
        return [self._provoke_failure] * count

    def _provoke_failure(self, process):
        ledger, intent = self._create_ledger(process), process.intent
        request = self._draw_reservation_request(is_billed_per_call=self.random.random() < 0.15)
        reservation = self._reserve_funds(ledger, process, request)
        intent.waiver_cost = request.worst_cost
        is_charged = not ledger.request_waiver(reservation, request.worst_cost)
        cost = request.worst_cost if is_charged and not request.is_billed_per_call else 0
        intent.outcome = Outcome(
            "failed", Usage(), cost, waived_cost=request.worst_cost, is_charged=is_charged
        )
        ledger.settle(reservation, intent.outcome)
        self._commit_reservation(ledger, reservation)


class OutageScenario(TrafficScenario):
    """Streams reserve the whole balance, DynamoDB fails, and more streams arrive as it returns.

    Each stream outlasts the outage, or ends in it and sends its charge to SQS. No process dies, so
    no reservation may be recovered.
    """

    has_faults = False
    concurrency_choices = (20,)

    def _configure_run(self):
        self.config, self.is_upgraded, self.named_key_share = make_config(PLANS), False, 0
        self._outage_start = self.simulator.now + self.random.uniform(20, 60)
        self._outage_end = self._outage_start + (56, 100, 300, 700)[self.simulator.seed % 4]
        return "free"

    def _choose_operations(self, _count):
        start, end = self._outage_start, self._outage_end
        return [
            self._inject_outage,
            *(partial(self._run_stream, 0, end_at) for end_at in (start + 9, end - 9, end + 60)),
            *[partial(self._run_stream, end, end + 60)] * 3,
        ]

    def _inject_outage(self, process):
        """Start the outage, then deliver the queued messages every 30 s, as SQS does."""
        simulator = self.simulator
        process.pause(self._outage_start - simulator.now)
        simulator.outage_until = self._outage_end
        while simulator.now < self._outage_end:
            process.pause(30)
            for message in list(simulator.queue):
                with suppress(ApiError):
                    self._create_ledger(process).apply_settlement(message)

    def _run_stream(self, start_at, end_at, process):
        process.pause(max(0, start_at - self.simulator.now))
        process.start_time = process.get_time()
        ledger = self._create_ledger(process)
        request = _make_reservation_request(1, 400)
        reservation = self._reserve_funds(ledger, process, request, self.main_key)
        while self.simulator.now < end_at:
            process.pause(5)
            reservation.heartbeat.poll_table()
        process.intent.outcome = Outcome("completed", Usage(), 400)
        ledger.settle(reservation, process.intent.outcome)
        self._commit_reservation(ledger, reservation)

    def _check_final_state(self, process):
        super()._check_final_state(process)
        check_invariant(not self.model.late_costs, "an outage ends no live reservation")
        check_invariant(self.model.balance >= -400, "overdraft is at most one request")


def _make_reservation_request(max_tokens, worst_cost):
    return ReservationRequest(
        request_id="", model=MODELS[0], endpoint="", max_tokens=max_tokens, worst_cost=worst_cost
    )
