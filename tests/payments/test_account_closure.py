"""Subscriptions are cancelled when an account is stopped, suspended, deleted or relinked."""

import pytest

from shannon_cli.sandbox.emulators.stripe.simulator import get_subscription_item


@pytest.fixture
def subscription(stripe_fixture):
    created = stripe_fixture.subscribe_to_plan("pro")
    stripe_fixture.deliver_events()
    return created


def load_status(stripe_fixture, stripe_object):
    """Return the status of `stripe_object`, reloading the state file that a command changed."""
    stripe_fixture.store.load_state()
    return stripe_fixture.store.objects[stripe_object["id"]]["status"]


def test_payments_stop_keeps_paid_period_and_detaches_the_customer(stripe_fixture, subscription):
    open_session = stripe_fixture.create_session("credit", usd="10")
    stopped = stripe_fixture.run_cli("payments", "stop", stripe_fixture.account_id)
    assert (stopped.exit_code, subscription["id"] in stopped.output) == (0, True)
    assert stripe_fixture.post_billing_action("portal").status_code == 400
    assert stripe_fixture.create_session("credit", usd="10")["customer"] != subscription["customer"]
    assert (
        load_status(stripe_fixture, subscription),
        load_status(stripe_fixture, open_session),
    ) == (
        "canceled",
        "expired",
    )
    stripe_fixture.deliver_events()
    stripe_fixture.visitor.get("billing")
    expected = "pro", get_subscription_item(subscription)["current_period_end"]
    assert (stripe_fixture.get_plan(), stripe_fixture.get_plan_end_time()) == expected
    assert stripe_fixture.run_cli("audit", "--stripe").exit_code == 0
    stripe_fixture.simulator.create_refund(stripe_fixture.get_latest_payment_intent())
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_plan() == "prepaid"


def test_suspended_account_subscription_is_cancelled_at_renewal(stripe_fixture, subscription):
    stripe_fixture.accounts.set_suspended(stripe_fixture.account_id, True)
    stripe_fixture.simulator.resume_subscription(subscription)  # any change during the paid month
    stripe_fixture.deliver_events()
    assert subscription["status"] == "active"
    stripe_fixture.simulator.end_period(subscription)
    events = stripe_fixture.store.take_events()
    stripe_fixture.deliver_events(events * 2)
    assert subscription["status"] == "canceled"
    stripe_fixture.deliver_events()
    assert stripe_fixture.accounts.get_summary(stripe_fixture.account_id)["plan"] == "prepaid"


def test_deleting_an_account_cancels_its_subscription(stripe_fixture, subscription):
    assert stripe_fixture.run_cli("accounts", "delete", stripe_fixture.account_id).exit_code == 0
    assert load_status(stripe_fixture, subscription) == "canceled"
    stripe_fixture.deliver_events()


def test_account_deletion_fails_if_stripe_cannot_cancel(stripe_fixture, subscription, monkeypatch):
    monkeypatch.setenv("SHANNON_STRIPE_KEY", "sk_test_revoked")
    monkeypatch.setenv("SHANNON_STRIPE_URL", stripe_fixture.emulator.url)
    rejected = stripe_fixture.run_cli("accounts", "delete", stripe_fixture.account_id)
    assert (rejected.exit_code, "may still bill" in rejected.output) == (1, True)
    assert stripe_fixture.get_plan() == "pro"


def test_new_owner_keeps_paid_period_but_not_the_subscription(stripe_fixture, subscription):
    for name, expected in (("ada", "active"), ("ada", "active"), ("bob", "canceled")):
        email = f"{name}@{stripe_fixture.account_id}.example"
        assert (
            stripe_fixture.run_cli(
                "accounts", "link", stripe_fixture.account_id, "--email", email
            ).exit_code
            == 0
        )
        assert load_status(stripe_fixture, subscription) == expected
    assert stripe_fixture.accounts.get_summary(stripe_fixture.account_id)["plan"] == "pro"
