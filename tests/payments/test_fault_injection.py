"""Random payments, with webhooks reordered, duplicated, dropped and crashed, three at a time.

The expected balance is computed from the test's own actions, independently of the gateway.
"""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shannon_cli.sandbox.emulators.stripe.store import InvalidRequestError
from shannon_gateway.clients.dynamodb_table import Table
from tests.payments.stripe_fixture import TOKENS_PER_DOLLAR

STEP_COUNT = 25


class PaymentScenario:
    def __init__(self, stripe_fixture, rng):
        self.stripe_fixture, self.simulator, self.rng = (
            stripe_fixture,
            stripe_fixture.simulator,
            rng,
        )
        self.paid_cents = {}  # PaymentIntent to cents
        self.reversals = {}  # refund or dispute to (PaymentIntent, cents)
        self.subscription, self.plan = None, "prepaid"

    @property
    def expected_credit(self):
        remaining_cents = dict(self.paid_cents)
        for intent, cents in self.reversals.values():
            remaining_cents[intent] -= cents
        return sum(max(0, cents) for cents in remaining_cents.values()) * TOKENS_PER_DOLLAR // 100

    def run_random_step(self):
        steps = [
            self.buy_credit,
            self.resolve_bank_debit,
            self.refund_payment,
            self.refund_payment,
            self.dispute_payment,
            self.undo_reversal,
            self.advance_subscription,
        ]
        with suppress(InvalidRequestError, IndexError):  # the step has no eligible object
            self.rng.choice(steps if self.paid_cents else [self.buy_credit])()

    def buy_credit(self):
        _, intent = self.stripe_fixture.buy_credit(
            self.rng.randint(5, 90), by_bank=self.rng.random() < 0.3
        )
        if intent["status"] == "succeeded":
            self.paid_cents[intent["id"]] = intent["amount"]

    def resolve_bank_debit(self):
        intent = self.rng.choice(
            self.stripe_fixture.store.list_objects("payment_intent", status="processing")
        )
        self.simulator.finish_bank_debit(intent, succeeds=(succeeds := self.rng.random() < 0.7))
        if succeeds:
            self.paid_cents[intent["id"]] = intent["amount"]

    def refund_payment(self):
        self._reverse_payment(self.simulator.create_refund)

    def dispute_payment(self):
        self._reverse_payment(self.simulator.create_dispute)

    def undo_reversal(self):
        reversal = self.stripe_fixture.store.objects[self.rng.choice(list(self.reversals))]
        if reversal["object"] == "refund":
            self.simulator.fail_refund(reversal)
        else:
            self.simulator.close_dispute(reversal, won=True)
        del self.reversals[reversal["id"]]

    def advance_subscription(self):
        if self.subscription is None:
            self.plan = self.rng.choice(["pro", "max"])
            self.subscription = self.stripe_fixture.subscribe_to_plan(self.plan)
        elif self.plan == "pro" and self.rng.random() < 0.5:
            self.simulator.change_plan(self.subscription, self.stripe_fixture.get_price(19_999))
            self.plan = "max"
        elif invoice := self.simulator.end_period(self.subscription):
            if self.rng.random() < 0.6:
                self.simulator.pay_invoice(invoice)
            else:
                self.simulator.decline_invoice(invoice)
                self.plan = "prepaid"
        else:
            self.subscription = None

    def _reverse_payment(self, create_reversal):
        intent = self.stripe_fixture.store.objects[self.rng.choice(list(self.paid_cents))]
        reversal = create_reversal(intent, self.rng.randint(1, intent["amount"] * 2 // 3))
        self.reversals[reversal["id"]] = intent["id"], reversal["amount"]


class CrashInjector:
    """Raises in a webhook handler just before or after a table call, with probability `rate`."""

    def __init__(self, monkeypatch, seed):
        self.rate, self.count, self._rng = 0, 0, random.Random(seed)
        for name in ("get_item", "put_item", "update_item"):
            monkeypatch.setattr(Table, name, self._wrap_call(getattr(Table, name)))

    def _wrap_call(self, call):
        def call_with_crashes(*args, **options):
            self._raise_at_random()
            result = call(*args, **options)
            self._raise_at_random()
            return result

        return call_with_crashes

    def _raise_at_random(self):
        if self._rng.random() < self.rate:
            self.count += 1
            raise RuntimeError("crashed")


@pytest.mark.parametrize(("seed", "loss_rate"), [(1, 0), (2, 0), (3, 0.6)])
def test_ledger_converges_to_stripe_payments_under_faults(
    stripe_fixture, monkeypatch, seed, loss_rate
):
    rng = random.Random(seed)
    scenario, crashes, pending_events = (
        PaymentScenario(stripe_fixture, rng),
        CrashInjector(monkeypatch, seed),
        [],
    )

    def send_batch(pool, crash_rate):
        rng.shuffle(pending_events)
        batch = [pending_events.pop() for _ in range(min(3, len(pending_events)))]
        delayed = [event for event in batch if rng.random() < 0.2]  # dropped, and sent again
        batch = [event for event in batch if event not in delayed]
        crashes.rate = crash_rate
        statuses = [response.status_code for response in pool.map(stripe_fixture.post_event, batch)]
        crashes.rate = 0
        assert set(statuses) <= ({200, 500} if crash_rate else {200})
        pending_events.extend(
            delayed + list(itertools.compress(batch, (status != 200 for status in statuses)))
        )

    with ThreadPoolExecutor(3) as pool:
        for _ in range(STEP_COUNT):
            scenario.run_random_step()
            for event in stripe_fixture.store.take_events():
                if rng.random() >= loss_rate:
                    pending_events.extend([event] * rng.choice([1, 1, 2]))
            send_batch(pool, crash_rate=0.02)
        while pending_events:
            send_batch(pool, crash_rate=0)

    if loss_rate:
        assert stripe_fixture.run_cli("audit", "--stripe").exit_code == 1
        assert stripe_fixture.run_cli("payments", "sync").exit_code == 0
    assert crashes.count
    assert (stripe_fixture.get_credit(), stripe_fixture.get_plan()) == (
        scenario.expected_credit,
        scenario.plan,
    )
    assert (
        sum(amount for _, _, amount in stripe_fixture.list_credit_records())
        == scenario.expected_credit
    )
    assert stripe_fixture.run_cli("audit", "--stripe").exit_code == 0
