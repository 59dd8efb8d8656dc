"""A scenario of random client and operator actions on one account, checked after every write."""

import math
from contextlib import suppress

from shannon_gateway.accounts import AccountError
from shannon_gateway.accounts.mutations import AccountMutator
from shannon_gateway.clients.dynamodb_table import Table
from shannon_gateway.config import Plan
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Usage
from shannon_gateway.ledger import Ledger, Outcome, ReservationRequest
from shannon_gateway.ledger.admin import LedgerAdmin, audit_account
from shannon_gateway.reports.service import ReportService
from tests.ledger.ledger_fixture import DAY, KEY_SECRET, make_config
from tests.ledger.simulation import format_1
from tests.ledger.simulation.model import ModelKey, ReferenceModel, check_invariant, has_funds
from tests.ledger.simulation.observer import (
    BILLED_STATUSES,
    GRACE_SECONDS,
    MAX_LEASE_SECONDS,
    Observer,
)

MODELS = ("a-1.6", "b")
CANCEL_INVARIANT = "only a request that was cancelled stops"
PLANS = {
    "free": Plan(daily_tokens=1000, daily_coder_calls=2),
    "pro": Plan(daily_tokens=5000, daily_coder_calls=6),
    "narrow": Plan(daily_tokens=5000, requests_per_minute=6, max_parallel=3, models=MODELS[:1]),
    "ample": Plan(daily_tokens=10**6, daily_coder_calls=20),
    "prepaid": Plan(),
}


class TrafficScenario:
    has_faults = True
    concurrency_choices = 3, 8, 20
    heartbeat_intervals = 1, 1, 5, 5, 30, 30, 30, 30, 100  # seconds
    worst_cost_factors = 1, 1, 2, 6

    def __init__(self, simulator, table="table"):
        self.simulator, self.table, self.random = simulator, table, simulator.random
        plan, day = self._configure_run(), int(simulator.now // DAY)
        self.id, self.main_key = self._create_account(plan, day)
        self.model = ReferenceModel(self.config, plan, day, is_steady=self.random.random() < 0.5)
        self.observer = Observer(simulator, table, self.id, self.model)
        self.keys = {self.main_key: None}  # every API key ever issued, to its `ModelKey`
        self.top_up_amounts, self.new_payments, self.accepted_settlements = {}, set(), {}
        self._cancelled = set()

    def run(self, count):
        operations = map(self._wrap_operation, self._choose_operations(count))
        self.simulator.run_operations(
            list(operations), self.random.choice(self.concurrency_choices), self.has_faults
        )
        self.simulator.now += MAX_LEASE_SECONDS + 5
        self.simulator.run_in_isolation(self._check_final_state)

    def _configure_run(self):
        """Draw this run's configuration, and return the account's plan name."""
        choice = self.random.choice
        self.config = make_config(
            PLANS,
            requests_per_minute=choice((4, 20, 120, 120)),
            max_parallel=choice((2, 4, 32, 32)),
            wait_seconds=choice((3, 20, 100)),
        )
        self.is_upgraded = self.random.random() < 0.3  # the run begins in format 1
        self.named_key_share = choice((0, 0.3, 0.9))
        return choice(list(PLANS))

    def _choose_operations(self, count):
        weights = {
            self.run_request: 70,
            self.add_top_up: 8,
            self.count_tokens: 6,
            self.check_audit: 2,
            self.read_balance: 2,
        }
        weights |= {
            self.rotate_key: 1,
            self.suspend_and_resume: 1,
            self.set_plan: 4 * (not self.model.is_steady),
        }
        weights |= {
            self.create_key: 5 * self.named_key_share,
            self.revoke_key: 2 * self.named_key_share,
        }
        weights |= {self.cancel_request: 3, self.deliver_settlement: 4}
        return self.random.choices(list(weights), weights.values(), k=count)

    def run_request(self, process):
        ledger, intent = self._create_ledger(process), process.intent
        reservation = self._reserve_funds(
            ledger,
            process,
            self._draw_reservation_request(is_billed_per_call=self.random.random() < 0.15),
        )
        for _ in range(self.random.choice((0, 0, 1, 1, 1, 4))):
            process.pause(self.random.choice(self.heartbeat_intervals))
            self._poll_heartbeat(reservation, intent)
        worst_cost = intent.request.worst_cost
        cost = (
            0
            if intent.request.is_billed_per_call
            else self.random.choice((worst_cost, self.random.randint(0, worst_cost)))
        )
        status = self.random.choice((*BILLED_STATUSES, "completed", "refused", "failed"))
        intent.outcome = Outcome(status, Usage(prompt_tokens=1), cost)
        if self.random.random() < 0.1:
            process.throttled_until = self.simulator.now + 30
        settlement = ledger.settle(reservation, intent.outcome)
        check_invariant(
            isinstance(settlement.error, ApiError | None),
            f"settle returns only an ApiError: {settlement.error!r}",
        )
        self.simulator.counts[f"settlements: {settlement.state}"] += 1
        if settlement.state != "lost":
            self.accepted_settlements[reservation.record_id] = intent.outcome
        if settlement.state == "written" and self.random.random() < 0.1:
            self.read_balance(process)
            check_invariant(
                reservation.record_id not in self.model.reservations,
                "a balance includes every finished response",
            )
        self._commit_reservation(ledger, reservation)

    def count_tokens(self, process):
        ledger = self._create_ledger(process)
        reservation = self._reserve_funds(
            ledger, process, self._draw_reservation_request(is_token_count=True)
        )
        process.pause(self.random.choice((0, 1)))
        self._commit_reservation(ledger, reservation)

    def read_balance(self, process):
        self._create_mutations(process).read_reconciled_account(self.id)

    def cancel_request(self, process):
        running = list(self.model.reservations.values())
        active = [*running, *self.model.waiters.values()]
        request_id = self.random.choice(active).request.request_id if active else "none"
        self._cancelled.add(request_id)
        ledger = self._create_ledger(process)
        ledger.cancel_requests(ledger.parse_api_key(self.main_key), request_id)
        for intent in running:
            if intent.request.request_id == request_id:
                intent.is_cancelled = True

    def deliver_settlement(self, process):
        """Apply a random queued message: SQS may redeliver it, also to concurrent instances."""
        if self.simulator.queue:
            self._create_ledger(process).apply_settlement(self.random.choice(self.simulator.queue))

    def add_top_up(self, process):
        key = f"topup#payment {self.random.randrange(len(self.top_up_amounts) + 2)}"
        amounts = (300, 300, 300, 900, *(() if self.model.is_steady else (-200,)))
        amount = process.intent.amount = self.random.choice(amounts)
        admin, account = (
            self._create_admin(process),
            self._create_mutations(process).read_account(self.id),
        )
        record, is_new = admin.add_top_up(account.id, key.removeprefix("topup#"), amount, "top_up")
        if is_new:
            check_invariant(
                key not in self.new_payments, "an idempotency key is new for at most one call"
            )
            self.new_payments.add(key)
        check_invariant(key in self.model.committed_entries, "a top-up that returns is credited")
        check_invariant(
            self.top_up_amounts.setdefault(key, record.amount) == record.amount,
            "an idempotency key has one amount",
        )

    def set_plan(self, process):
        process.intent.plan = self.random.choice(list(PLANS))
        self._create_mutations(process).set_plan(self.id, process.intent.plan)

    def rotate_key(self, process):
        self.main_key = self._create_mutations(process).replace_main_key(self.id)
        self.keys[self.main_key] = None

    def suspend_and_resume(self, process):
        self._create_mutations(process).set_suspended(self.id, True)
        self._create_mutations(process).set_suspended(self.id, False)

    def create_key(self, process):
        choice, expiry_time = self.random.choice, int(self.simulator.now) + 60
        key_limits = choice((None, 600, 1500, 3000)), choice((None, None, MODELS[:1]))
        self._create_key(
            process, ModelKey(choice("abc"), *key_limits, choice((None, None, None, expiry_time)))
        )

    def _create_key(self, process, key):
        process.intent.new_key = key
        with suppress(AccountError):
            mutations = self._create_mutations(process)
            api_key = mutations.create_key(self.id, key.name, key.cap, key.models, key.expires)
            self.keys[api_key] = key

    def revoke_key(self, process):
        process.intent.revokes = self.random.choice("abc")
        with suppress(AccountError):
            self._create_mutations(process).revoke_key(self.id, process.intent.revokes)

    def check_audit(self, process):
        problems = audit_account(Table(process, self.table), self.id).problems
        check_invariant(not problems, f"the audit is clean: {problems}")

    def _create_account(self, plan, day):
        if self.is_upgraded:
            item, key = format_1.make_account_item(KEY_SECRET, plan, PLANS[plan], day)
            self.simulator.client.put_item(TableName=self.table, Item=item)
            return item["pk"]["S"], key
        mutations = self.simulator.run_in_isolation(self._create_mutations)
        account = self.simulator.run_in_isolation(
            lambda p: self._create_mutations(p).create_account(f"acct_{'0' * 16}", plan)
        )
        return account.id, mutations.derive_main_key(account)

    def _draw_reservation_request(self, **kind):
        max_tokens = self.random.choice((1, 20, 100, 400))
        return ReservationRequest(
            request_id=f"request {self.random.randrange(40)}",
            model=self.random.choice((MODELS[0], *MODELS)),
            endpoint="/v1/messages",
            max_tokens=max_tokens,
            worst_cost=max_tokens * self.random.choice(self.worst_cost_factors),
            **kind,
        )

    def _reserve_funds(self, ledger, process, request, api_key=None):
        intent, random_value = process.intent, self.random.random()
        named_keys = [key for key, model_key in self.keys.items() if model_key][-3:]
        is_named = named_keys and random_value < self.named_key_share
        keys = (
            list(self.keys) if random_value > 0.96 else named_keys if is_named else [self.main_key]
        )
        intent.request, intent.api_key = request, api_key or self.random.choice(keys)
        intent.key = self.keys[intent.api_key]
        reservation = ledger.reserve(
            ledger.parse_api_key(intent.api_key),
            request,
            arrived_at=process.start_time,
            start_deadline=math.inf,
            upgrade_url="",
            is_client_disconnected=lambda: self.random.random() < 0.02,
        )
        was_reserved = (
            reservation.record_id in self.model.reservations
            or reservation.record_id in self.model.ended
        )
        check_invariant(
            was_reserved or request.is_token_count, "nothing runs without a reservation"
        )
        return reservation

    def _poll_heartbeat(self, reservation, intent):
        was_cancelled = hasattr(intent, "is_cancelled")
        if (
            reservation.heartbeat.poll_table()
            and was_cancelled
            and reservation.record_id in self.model.reservations
        ):
            self.simulator.counts["cancelled while running"] += 1
            check_invariant(
                reservation.heartbeat.is_cancelled, "a cancellation arrives with the next heartbeat"
            )
        check_invariant(
            intent.request.request_id in self._cancelled or not reservation.heartbeat.is_cancelled,
            CANCEL_INVARIANT,
        )

    def _commit_reservation(self, ledger, reservation):
        error = ledger.commit(reservation)
        check_invariant(
            isinstance(error, ApiError | None), f"commit returns only an ApiError: {error!r}"
        )

    def _wrap_operation(self, operation):
        def run_operation(process):
            self.simulator.counts["operations"] += 1
            try:
                operation(process)
            except ConnectionAbortedError:
                self.simulator.counts["disconnected while queued"] += 1
            except ApiError as error:
                self.simulator.counts[f"rejected: {error.cause}"] += 1
                self._check_rejection(process, error)
                if error.status == 401 and self.random.random() < 0.3:
                    with suppress(ApiError):  # its rotation or suspension may have crashed
                        self._restore_key(process)

        return run_operation

    def _restore_key(self, process):
        mutations = self._create_mutations(process)
        mutations.set_suspended(self.id, False)
        self.main_key = mutations.derive_main_key(mutations.read_account(self.id))
        self.keys[self.main_key] = None

    def _check_rejection(self, process, error):
        intent, last_snapshot = process.intent, process.last_snapshot
        if error.cause == "quota":
            check_invariant(
                not has_funds(intent, last_snapshot),
                "only a request without funds gets a quota error",
            )
        elif error.cause == "forbidden":
            check_invariant(
                not self.model.is_model_allowed(intent, last_snapshot.limits),
                "an allowed model is not rejected",
            )
        elif error.cause == "cancelled":
            check_invariant(intent.request.request_id in self._cancelled, CANCEL_INVARIANT)
        elif error.cause == "flood":
            window = "countings" if intent.request.is_token_count else "requests"
            retry_seconds = int(error.headers["retry-after"])
            self.model.check_rate_limit_rejection(
                window, last_snapshot, int(process.last_read_time), retry_seconds
            )

    def _check_final_state(self, process):
        model, mutations, records = (
            self.model,
            self._create_mutations(process),
            self.observer.records,
        )
        mutations.read_reconciled_account(self.id)
        process.pause(GRACE_SECONDS)
        mutations.read_reconciled_account(self.id)
        check_invariant(
            not (model.reservations or model.waiters),
            "a crashed request is released after its lease expires",
        )
        for message in self.simulator.queue:
            self._create_ledger(process).apply_settlement(message)
        check_invariant(
            set(records) == model.ended.keys() | model.committed_entries,
            "every reservation is committed with a record",
        )
        for record_id, outcome in self.accepted_settlements.items():
            is_billed = records[record_id]["status"]["S"] == outcome.status
            check_invariant(is_billed, "a settlement that was written or queued is never lost")
        summary = mutations.read_reconciled_account(self.id).to_balance_summary()
        actual = [summary[name] for name in ("allowance", "credit", "reserved", "coder_calls")]
        allowance = max(0, model.allowance + min(0, model.credit))  # negative credit reduces it
        expected = [allowance, model.balance - allowance, 0, max(0, model.remaining_calls)]
        check_invariant(actual == expected, "the balance summary matches the model")
        reports = ReportService(process, self.table, self.config.billing, clock=process.get_time)
        listed_cost = sum(record["cost"] for record in reports.iter_usage_records(self.id))
        check_invariant(listed_cost == model.charged, "usage records sum to the charged total")
        chart = [day for day in reports.get_daily_spend(self.id, 1000).values() if day]
        check_invariant(
            chart == [+day for day in model.spend.values() if +day], "daily totals match the model"
        )
        self.check_audit(process)

    def _create_ledger(self, process):
        timing = {"clock": process.get_time, "sleep": process.sleep}
        return Ledger(process, self.table, self.config, "the queue", **timing)

    def _create_mutations(self, process):
        return AccountMutator(
            self._create_admin(process), self.config, KEY_SECRET, process.get_time
        )

    def _create_admin(self, process):
        return LedgerAdmin(Table(process, self.table), self.config, process.get_time)
