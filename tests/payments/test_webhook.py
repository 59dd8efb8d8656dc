"""Webhook verification, event filtering, failures and races between handlers."""

import json
import time

import pytest

from shannon_gateway.config.payments import PAYMENT_NOT_APPLIED, WRONG_WEBHOOK_SECRET
from shannon_gateway.payments import webhook
from tests.payments.stripe_fixture import TOKENS_PER_DOLLAR
from tests.support.log_lines import get_log_text


def test_unverified_event_changes_nothing(stripe_fixture):
    stripe_fixture.buy_credit(25)
    [event] = stripe_fixture.store.take_events()
    body, now = json.dumps(event), int(time.time())
    signature = stripe_fixture.post_event(event | {"type": "ping"}).request.headers[
        "Stripe-Signature"
    ]
    responses = [
        stripe_fixture.post_event(event, secret="whsec_another"),
        stripe_fixture.post_event(event, secret=""),
        stripe_fixture.post_event(event, timestamp=now - 301),
        stripe_fixture.post_event(event | {"livemode": True}),
        stripe_fixture.post_webhook_body(body, {}),
        stripe_fixture.post_webhook_body(body, {"Stripe-Signature": signature}),  # of another body
        stripe_fixture.post_webhook_body(body, {"Stripe-Signature": f"t={now},v1=é".encode()}),
        stripe_fixture.post_webhook_body(
            body, {"Stripe-Signature": f"t={now},v1=00,secret=whsec_****0000"}
        ),
        stripe_fixture.post_webhook_body(b"\xff", {"Stripe-Signature": signature}),
    ]
    assert [response.status_code for response in responses] == [400] * len(responses)
    assert not any(
        stripe_fixture.emulator.webhook_secret[-4:] in response.text for response in responses
    )
    assert stripe_fixture.list_credit_records() == []
    stripe_fixture.deliver_events([event])
    assert stripe_fixture.get_credit() == 25 * TOKENS_PER_DOLLAR


def test_only_a_pending_event_logs_the_wrong_secret_marker(stripe_fixture, caplog, monkeypatch):
    monkeypatch.setattr(webhook, "_LOOKUP_INTERVAL_SECONDS", 0)
    stripe_fixture.buy_credit(25)
    stripe_fixture.buy_credit(10)
    delivered, pending = stripe_fixture.store.take_events()
    assert stripe_fixture.emulator.send_event(delivered)
    for event in (pending | {"id": "evt_forged"}, delivered):
        assert stripe_fixture.post_event(event, secret="whsec_another").status_code == 400
    assert WRONG_WEBHOOK_SECRET not in get_log_text(caplog)
    assert stripe_fixture.post_event(pending, secret="whsec_another").status_code == 400
    assert f"{WRONG_WEBHOOK_SECRET} {pending['id']}" in get_log_text(caplog)


def test_forged_events_cause_at_most_one_stripe_call_per_interval(stripe_fixture, monkeypatch):
    monkeypatch.setattr(webhook, "_LOOKUP_INTERVAL_SECONDS", 3600)
    paths = []
    stripe_fixture.intercept_request = lambda request: paths.append(request.path)
    for index in range(3):
        stripe_fixture.post_event({"id": f"evt_{index}"}, secret="whsec_another")
    assert len(paths) <= 1


def test_event_payload_is_verified_against_stripe(stripe_fixture):
    stripe_fixture.buy_credit(25, by_bank=True)
    [event] = stripe_fixture.store.take_events()
    event["data"]["object"]["payment_status"] = "paid"
    stripe_fixture.deliver_events([event])
    assert stripe_fixture.list_credit_records() == []


@pytest.mark.parametrize("metadata", [{}, {"gateway": "gw_of_another_stage"}])
def test_payments_of_other_products_are_ignored(stripe_fixture, metadata):
    session, intent = stripe_fixture.buy_credit(25)
    subscription = stripe_fixture.subscribe_to_plan()
    stripe_fixture.simulator.create_refund(intent, 100)
    stripe_fixture.simulator.create_refund(stripe_fixture.get_latest_payment_intent(), 100)
    for other in (session, subscription):
        del other["metadata"]["gateway"]
        other["metadata"].update(metadata)
    stripe_fixture.deliver_events()
    assert (stripe_fixture.list_credit_records(), stripe_fixture.get_plan()) == ([], "prepaid")


def test_unapplied_event_returns_500_and_logs_the_alarm_marker(stripe_fixture, caplog):
    stripe_fixture.buy_credit(25)
    [event] = stripe_fixture.store.take_events()
    stripe_fixture.start_stripe_outage()
    assert stripe_fixture.post_event(event).status_code == 500
    assert (
        f"{PAYMENT_NOT_APPLIED} {event['id']} checkout.session.completed: APIError 500"
        in get_log_text(caplog)
    )
    assert stripe_fixture.emulator.api_key not in get_log_text(caplog)
    stripe_fixture.clear_interceptor()
    stripe_fixture.deliver_events([event])
    assert stripe_fixture.get_credit() == 25 * TOKENS_PER_DOLLAR


def test_payment_for_unknown_account_returns_500(stripe_fixture, caplog):
    session, _ = stripe_fixture.buy_credit(25)
    session["metadata"]["account_id"] = "acct_0123456789abcdef"
    assert stripe_fixture.post_event(*stripe_fixture.store.take_events()).status_code == 500
    assert "no account acct_0123456789abcdef" in get_log_text(caplog)


def test_refund_is_deducted_from_suspended_account(stripe_fixture):
    _, intent = stripe_fixture.buy_credit(25)
    stripe_fixture.deliver_events()
    stripe_fixture.accounts.set_suspended(stripe_fixture.account_id, True)
    stripe_fixture.simulator.create_refund(intent)
    stripe_fixture.deliver_events()
    assert stripe_fixture.accounts.get_summary(stripe_fixture.account_id)["credit"] == 0


def serve_stale_response(stripe_fixture, path, concurrent_action):
    """Compute the next response for `path`, run `concurrent_action`, and then return it."""

    def intercept_request(request):
        if request.path == path:
            stripe_fixture.clear_interceptor()
            stale = stripe_fixture.emulator.app.dispatch_request()
            concurrent_action()
            return stale
        return None

    stripe_fixture.intercept_request = intercept_request


def test_stale_handler_does_not_deduct_a_refund_that_later_failed(stripe_fixture):
    _, intent = stripe_fixture.buy_credit(25)
    stripe_fixture.deliver_events()
    refund = stripe_fixture.simulator.create_refund(intent)
    events = stripe_fixture.store.take_events()
    serve_stale_response(
        stripe_fixture,
        "/v1/refunds",
        lambda: (stripe_fixture.simulator.fail_refund(refund), stripe_fixture.deliver_events()),
    )
    stripe_fixture.deliver_events(events)
    assert stripe_fixture.get_credit() == 25 * TOKENS_PER_DOLLAR


def test_handlers_racing_for_one_idempotency_key_both_succeed(stripe_fixture):
    _, intent = stripe_fixture.buy_credit(25)
    stripe_fixture.deliver_events()
    stripe_fixture.simulator.create_refund(intent, 500)
    events = stripe_fixture.store.take_events()

    def deliver_earlier_refund():
        stripe_fixture.simulator.create_refund(intent, 300)["created"] -= 60
        stripe_fixture.deliver_events()

    serve_stale_response(stripe_fixture, "/v1/refunds", deliver_earlier_refund)
    stripe_fixture.deliver_events(events)
    assert (stripe_fixture.get_credit(), len(stripe_fixture.list_credit_records())) == (
        17 * TOKENS_PER_DOLLAR,
        3,
    )


def test_stale_handler_does_not_undo_later_plan_change(stripe_fixture):
    subscription = stripe_fixture.subscribe_to_plan("pro")
    [updated] = [
        event for event in stripe_fixture.store.take_events() if event["type"].endswith(".updated")
    ]

    def upgrade_plan():
        stripe_fixture.simulator.change_plan(subscription, stripe_fixture.get_price(19_999))
        stripe_fixture.deliver_events()

    serve_stale_response(stripe_fixture, "/v1/invoices", upgrade_plan)
    stripe_fixture.deliver_events([updated])
    assert stripe_fixture.get_plan() == "max"
