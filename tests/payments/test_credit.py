"""Credit purchases, refunds and disputes."""

import pytest

from tests.payments.stripe_fixture import TOKENS_PER_DOLLAR


def test_a_purchase_is_credited_and_listed_with_stripes_id(stripe_fixture):
    session, _ = stripe_fixture.buy_credit(25)
    assert stripe_fixture.get_credit() == 0
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == 25 * TOKENS_PER_DOLLAR
    assert stripe_fixture.list_credit_records() == [
        ("purchase", session["id"], 25 * TOKENS_PER_DOLLAR)
    ]


def test_redelivery_credits_nothing_even_with_new_event_id(stripe_fixture):
    stripe_fixture.buy_credit(25)
    [event] = stripe_fixture.store.take_events()
    redelivered = event | {"id": "evt_another", "type": "checkout.session.async_payment_succeeded"}
    stripe_fixture.deliver_events([event, event, redelivered])
    assert stripe_fixture.get_credit() == 25 * TOKENS_PER_DOLLAR


def test_each_partial_refund_deducts_proportional_credit(stripe_fixture):
    session, intent = stripe_fixture.buy_credit(100)
    refunds = []
    for cents, remaining_usd in ((1000, 90), (3000, 60), (6000, 0)):
        refunds.append(stripe_fixture.simulator.create_refund(intent, cents)["id"])
        stripe_fixture.deliver_events()
        assert stripe_fixture.get_credit() == remaining_usd * TOKENS_PER_DOLLAR
    assert [reference for _, reference, _ in stripe_fixture.list_credit_records()] == [
        session["id"],
        *refunds,
    ]


def test_tax_is_excluded_from_credit_and_refunds(make_stripe_fixture):
    stripe_fixture = make_stripe_fixture({"payments": {"automatic_tax": True}})
    session, intent = stripe_fixture.buy_credit(100)
    stripe_fixture.deliver_events()
    assert (session["amount_total"], stripe_fixture.get_credit()) == (
        12_000,
        100 * TOKENS_PER_DOLLAR,
    )
    stripe_fixture.simulator.create_refund(intent, 3000)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == 75 * TOKENS_PER_DOLLAR
    for cents in (1, 7, 8992):  # amounts that convert to fractional tokens
        stripe_fixture.simulator.create_refund(intent, cents)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == 0


def test_refund_event_may_arrive_before_purchase_event(stripe_fixture):
    session, intent = stripe_fixture.buy_credit(20)
    refund = stripe_fixture.simulator.create_refund(intent, 500)
    purchase_event, refund_event = stripe_fixture.store.take_events()
    stripe_fixture.deliver_events([refund_event])
    expected = {
        ("purchase", session["id"], 20 * TOKENS_PER_DOLLAR),
        ("refund", refund["id"], -5 * TOKENS_PER_DOLLAR),
    }
    assert set(stripe_fixture.list_credit_records()) == expected
    stripe_fixture.deliver_events([purchase_event])
    assert stripe_fixture.get_credit() == 15 * TOKENS_PER_DOLLAR


def test_failed_refund_restores_credit_and_its_stale_event_is_ignored(stripe_fixture):
    _, intent = stripe_fixture.buy_credit(20)
    refund = stripe_fixture.simulator.create_refund(intent)
    old_events = stripe_fixture.store.take_events()
    stripe_fixture.deliver_events(old_events)
    stripe_fixture.simulator.fail_refund(refund)
    stripe_fixture.deliver_events()
    stripe_fixture.deliver_events(old_events)
    assert stripe_fixture.get_credit() == 20 * TOKENS_PER_DOLLAR
    assert (
        "refund_failed",
        refund["id"],
        20 * TOKENS_PER_DOLLAR,
    ) in stripe_fixture.list_credit_records()


@pytest.mark.parametrize(("won", "remaining_usd"), [(True, 15), (False, 0)])
def test_dispute_deducts_unrefunded_credit_and_win_restores_it(stripe_fixture, won, remaining_usd):
    _, intent = stripe_fixture.buy_credit(20)
    stripe_fixture.simulator.create_refund(intent, 500)["created"] -= 60
    stripe_fixture.simulator.create_dispute(intent, inquiry=True)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == 15 * TOKENS_PER_DOLLAR
    dispute = stripe_fixture.simulator.create_dispute(intent)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == 0
    assert (
        "dispute",
        dispute["id"],
        -15 * TOKENS_PER_DOLLAR,
    ) in stripe_fixture.list_credit_records()
    stripe_fixture.simulator.close_dispute(dispute, won=won)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == remaining_usd * TOKENS_PER_DOLLAR
    assert (
        ("dispute_won", dispute["id"], 15 * TOKENS_PER_DOLLAR)
        in stripe_fixture.list_credit_records()
    ) == won


def test_refund_of_spent_credit_creates_debt(stripe_fixture):
    _, intent = stripe_fixture.buy_credit(5)
    stripe_fixture.deliver_events()
    assert stripe_fixture.api_client.post_chat().status_code == 200
    spent = 5 * TOKENS_PER_DOLLAR - stripe_fixture.get_credit()
    stripe_fixture.simulator.create_refund(intent)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == -spent < 0


@pytest.mark.parametrize(
    ("clears", "expected_text"), [(True, "has arrived"), (False, "did not go through")]
)
def test_a_bank_debit_is_pending_until_it_clears(stripe_fixture, clears, expected_text):
    session, intent = stripe_fixture.buy_credit(25, by_bank=True)
    stripe_fixture.deliver_events()
    return_url = f"billing?order={session['id']}"
    assert "Your payment of $25.00 is pending" in stripe_fixture.visitor.get(return_url).text
    assert stripe_fixture.get_credit() == 0
    stripe_fixture.simulator.finish_bank_debit(intent, succeeds=clears)
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == clears * 25 * TOKENS_PER_DOLLAR
    assert expected_text in stripe_fixture.visitor.get(return_url).text


def test_the_page_shows_the_new_balance_before_any_webhook(stripe_fixture):
    session, _ = stripe_fixture.buy_credit(25)
    assert (
        "125,000,000</strong>" in stripe_fixture.visitor.get(f"billing?order={session['id']}").text
    )
    stripe_fixture.deliver_events()
    assert stripe_fixture.get_credit() == 25 * TOKENS_PER_DOLLAR


def test_amounts_accept_dollar_sign_decimals_and_separators(stripe_fixture):
    for usd_text, cents in {"5": 500, " $12.5 ": 1250, "19.99": 1999, "1,000": 100_000}.items():
        session = stripe_fixture.create_session("credit", usd=usd_text)
        assert session["amount_total"] == cents
        assert session["metadata"]["credit"] == str(cents * TOKENS_PER_DOLLAR // 100)
    assert len(stripe_fixture.store.list_objects("customer")) == 1


def test_invalid_amount_is_rejected_before_any_stripe_call(stripe_fixture):
    invalid_amounts = {
        "from $5 to $1,000": ["4.99", "1000.01", "0"],
        "such as 5 or 5.50": ["", "-5", "1e2", "NaN", "12,50", "5.001", "€10", "9" * 5000],
        "Expected usd": [25, None, ["25"]],
    }
    for expected_text, amounts in invalid_amounts.items():
        for usd in amounts:
            response = stripe_fixture.post_billing_action("credit", usd=usd)
            assert (response.status_code, expected_text in response.json()["error"]["message"]) == (
                400,
                True,
            )
    assert not stripe_fixture.store.list_objects("customer")


def test_purchase_requires_session_and_csrf_token(stripe_fixture):
    for path in ("credit", "plan", "portal"):
        assert stripe_fixture.visitor.post(f"billing/{path}", json={"usd": "5"}).status_code == 403
        assert (
            stripe_fixture.api_client.http.post(f"/console/billing/{path}", json={}).status_code
            == 401
        )
    assert "Sign in to buy" in stripe_fixture.api_client.http.get("/console/billing").text


def test_stripe_outage_is_reported_to_the_customer(stripe_fixture):
    session, _ = stripe_fixture.buy_credit(25)
    stripe_fixture.start_stripe_outage()
    assert "payment is pending" in stripe_fixture.visitor.get(f"billing?order={session['id']}").text
    response = stripe_fixture.post_billing_action("credit", usd="5")
    assert (response.status_code, "you were not charged" in response.text) == (503, True)


def test_customer_deleted_in_stripe_is_recreated(stripe_fixture):
    first = stripe_fixture.create_session("credit", usd="5")["customer"]
    stripe_fixture.store.objects[first] = {"id": first, "object": "customer", "deleted": True}
    second = stripe_fixture.create_session("credit", usd="5")["customer"]
    assert first != second == stripe_fixture.create_session("credit", usd="5")["customer"]


def test_quota_error_links_to_billing_page(stripe_fixture):
    message = stripe_fixture.api_client.post_chat().json()["error"]["message"]
    assert message.endswith(f"{stripe_fixture.sandbox.url}/console/billing")


def test_billing_routes_are_absent_without_payments_config(gateway):
    assert gateway.http.get("/console/billing").status_code == 404
    assert gateway.http.post("/console/stripe/webhook").status_code in (401, 404)
    assert "/console/billing" not in gateway.http.get("/console/models").text
