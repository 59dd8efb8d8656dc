"""Subscriptions: an account has a plan for exactly the period that it paid for."""

import time

import pytest

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.stripe.simulator import get_subscription_item
from shannon_gateway.accounts.service import AccountService
from tests.payments.stripe_fixture import DAY
from tests.support.log_lines import get_log_text


@pytest.fixture
def subscription(stripe_fixture):
    created = stripe_fixture.subscribe_to_plan("pro")
    stripe_fixture.deliver_events()
    return created


def get_period_end(subscription):
    return get_subscription_item(subscription)["current_period_end"]


def can_change_plan(stripe_fixture):
    portal = stripe_fixture.store.objects[stripe_fixture.create_session("portal")["configuration"]]
    assert portal["features"]["subscription_cancel"]["enabled"]
    return portal["features"]["subscription_update"]["enabled"]


def test_subscription_sets_plan_immediately_and_adds_no_credit(stripe_fixture, subscription):
    balance = stripe_fixture.api_client.get_balance()
    assert (balance["plan"], balance["allowance"], balance["credit"]) == ("pro", 20_000_000, 0)
    assert stripe_fixture.list_credit_records() == [
        ("plan_payment", stripe_fixture.store.list_objects("invoice")[0]["id"], 0)
    ]
    [session] = stripe_fixture.store.list_objects("checkout.session")
    assert session["_given"]["allowed_payment_method_types"] == ["card"]


def test_plan_stays_active_while_renewal_is_pending(stripe_fixture, subscription):
    invoice = stripe_fixture.simulator.end_period(subscription)
    stripe_fixture.simulator.advance_time(subscription, 3600)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "pro"
    stripe_fixture.simulator.pay_invoice(invoice)
    stripe_fixture.deliver_events()
    assert (stripe_fixture.get_plan(), stripe_fixture.get_plan_end_time()) == (
        "pro",
        get_period_end(subscription) + DAY,
    )


def test_a_failed_renewal_ends_the_plan_until_it_is_paid(stripe_fixture, subscription):
    invoice = stripe_fixture.simulator.end_period(subscription)
    stripe_fixture.simulator.decline_invoice(invoice)
    stripe_fixture.deliver_events()
    assert (stripe_fixture.get_plan(), stripe_fixture.get_plan_end_time()) == ("prepaid", None)
    assert "The last payment for your plan failed" in stripe_fixture.visitor.get("billing").text
    stripe_fixture.simulator.pay_invoice(invoice)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "pro"


@pytest.mark.parametrize("immediately", [False, True])
def test_cancelled_plan_expires_after_paid_period_without_webhook(
    stripe_fixture, subscription, immediately
):
    stripe_fixture.simulator.cancel_subscription(subscription, immediately=immediately)
    stripe_fixture.deliver_events()
    end, sandbox = get_period_end(subscription), stripe_fixture.sandbox
    secret = DataDirectory(stripe_fixture.data_dir).read_key_secret()
    for timestamp, expected in ((end - 1, ("pro", 20_000_000)), (end + DAY, ("prepaid", 0))):
        table, clock = sandbox.settings.table, lambda timestamp=timestamp: timestamp
        account_service = AccountService(sandbox.aws, table, sandbox.config, secret, clock=clock)
        account = account_service.get_summary(stripe_fixture.account_id)
        assert (account["plan"], account["allowance"]) == expected


def test_late_deletion_event_does_not_affect_newer_subscription(stripe_fixture, subscription):
    stripe_fixture.simulator.cancel_subscription(subscription)
    stripe_fixture.simulator.end_period(subscription)
    delayed_events = stripe_fixture.store.take_events()
    assert delayed_events[-1]["type"] == "customer.subscription.deleted"
    stripe_fixture.subscribe_to_plan("max")
    stripe_fixture.deliver_events()
    stripe_fixture.deliver_events(delayed_events)
    assert stripe_fixture.get_plan() == "max"


def test_upgrade_applies_immediately_and_downgrade_at_period_end(stripe_fixture, subscription):
    features = stripe_fixture.store.objects[
        stripe_fixture.create_session("portal")["configuration"]
    ]["features"]
    assert features["subscription_update"]["proration_behavior"] == "always_invoice"
    stripe_fixture.simulator.change_plan(subscription, stripe_fixture.get_price(19_999))
    stripe_fixture.deliver_events()
    assert stripe_fixture.api_client.get_balance()["allowance"] == 90_000_000
    stripe_fixture.simulator.change_plan(subscription, stripe_fixture.get_price(5000))
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "max"
    stripe_fixture.simulator.pay_invoice(stripe_fixture.simulator.end_period(subscription))
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "pro"


def test_portal_disables_plan_changes_after_prorated_downgrade(stripe_fixture, subscription):
    stripe_fixture.simulator.change_plan(subscription, stripe_fixture.get_price(19_999))
    assert can_change_plan(stripe_fixture)
    stripe_fixture.simulator.change_plan(
        subscription, stripe_fixture.get_price(5000), immediately=True
    )
    stripe_fixture.deliver_events()
    assert (stripe_fixture.get_plan(), can_change_plan(stripe_fixture)) == ("pro", False)
    stripe_fixture.simulator.pay_invoice(stripe_fixture.simulator.end_period(subscription))
    assert can_change_plan(stripe_fixture)


def test_refund_shortens_paid_period_proportionally(stripe_fixture, subscription):
    half = stripe_fixture.simulator.create_refund(stripe_fixture.get_latest_payment_intent(), 2500)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan_end_time() == get_period_end(subscription) - 15 * DAY
    assert ("refund", half["id"], 0) in stripe_fixture.list_credit_records()
    stripe_fixture.simulator.create_refund(stripe_fixture.get_latest_payment_intent())
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "prepaid"


def test_refunded_upgrade_reverts_to_previous_plan(stripe_fixture, subscription):
    stripe_fixture.simulator.advance_time(subscription, 20 * DAY)
    stripe_fixture.simulator.change_plan(subscription, stripe_fixture.get_price(19_999))
    stripe_fixture.deliver_events()
    stripe_fixture.simulator.create_refund(stripe_fixture.get_latest_payment_intent())
    stripe_fixture.deliver_events()
    assert (stripe_fixture.get_plan(), stripe_fixture.get_plan_end_time()) == (
        "pro",
        get_period_end(subscription) + DAY,
    )


@pytest.mark.parametrize(("initial_plan", "new_price_cents"), [("max", 5000), ("pro", 19_999)])
def test_plan_change_does_not_restore_plan_after_failed_renewal(
    stripe_fixture, initial_plan, new_price_cents
):
    subscription = stripe_fixture.subscribe_to_plan(initial_plan)
    stripe_fixture.simulator.decline_invoice(
        renewal := stripe_fixture.simulator.end_period(subscription)
    )
    assert not can_change_plan(stripe_fixture)
    stripe_fixture.simulator.change_plan(
        subscription, stripe_fixture.get_price(new_price_cents), immediately=True
    )  # in an older tab
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "prepaid"
    stripe_fixture.simulator.pay_invoice(renewal)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == {5000: "pro", 19_999: "max"}[new_price_cents]


def test_a_dispute_ends_the_plan_and_a_win_restores_it(stripe_fixture, subscription):
    dispute = stripe_fixture.simulator.create_dispute(stripe_fixture.get_latest_payment_intent())
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "prepaid"
    stripe_fixture.simulator.close_dispute(dispute, won=True)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "pro"
    assert {cause for cause, _, _ in stripe_fixture.list_credit_records()} == {
        "plan_payment",
        "dispute",
        "dispute_won",
    }


def test_refund_of_previous_period_does_not_affect_current_period(stripe_fixture, subscription):
    last_month = stripe_fixture.get_latest_payment_intent()
    stripe_fixture.simulator.pay_invoice(stripe_fixture.simulator.end_period(subscription))
    stripe_fixture.simulator.create_refund(last_month)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan_end_time() > time.time() + 30 * DAY


def test_operator_assigned_plan_survives_purchase_and_replayed_events(stripe_fixture, subscription):
    stripe_fixture.simulator.cancel_subscription(subscription)
    stripe_fixture.simulator.end_period(subscription)
    events = stripe_fixture.store.take_events()
    stripe_fixture.deliver_events(events)
    stripe_fixture.accounts.set_plan(stripe_fixture.account_id, "free")
    stripe_fixture.buy_credit(5)
    stripe_fixture.deliver_events(events + stripe_fixture.store.take_events())
    stripe_fixture.visitor.get("billing")
    assert stripe_fixture.get_plan() == "free"


def test_customer_missing_in_stripe_does_not_block_new_subscription(stripe_fixture):
    del stripe_fixture.store.objects[stripe_fixture.create_session("credit", usd="5")["customer"]]
    assert "cannot be reached" not in stripe_fixture.visitor.get("billing").text
    stripe_fixture.subscribe_to_plan("pro")
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "pro"


def test_second_subscription_is_rejected(stripe_fixture):
    other_tab = stripe_fixture.create_session("plan", plan="max")
    stripe_fixture.subscribe_to_plan("pro")
    assert other_tab["status"] == "expired"
    response = stripe_fixture.post_billing_action("plan", plan="max")
    assert (response.status_code, "already have a plan" in response.text) == (400, True)


def test_plan_cannot_be_repurchased_during_its_paid_period(stripe_fixture, subscription):
    stripe_fixture.simulator.cancel_subscription(subscription, immediately=True)
    response = stripe_fixture.post_billing_action("plan", plan="pro")
    assert (response.status_code, "still paid for" in response.text) == (400, True)
    assert stripe_fixture.post_billing_action("plan", plan="max").status_code == 200
    stripe_fixture.simulator.create_refund(stripe_fixture.get_latest_payment_intent())
    assert stripe_fixture.post_billing_action("plan", plan="pro").status_code == 200


def test_only_plans_with_an_active_matching_price_can_be_bought(stripe_fixture, caplog):
    for plan in ("free", "gold"):
        assert stripe_fixture.post_billing_action("plan", plan=plan).status_code == 400
    stripe_fixture.get_price(5000)["active"] = False
    assert stripe_fixture.post_billing_action("plan", plan="pro").status_code == 503
    assert "payments setup" in get_log_text(caplog)
