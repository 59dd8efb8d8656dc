"""Switching a stack from Stripe's test mode to live mode, as the manual describes."""

import pytest

from shannon_cli.sandbox.emulators.stripe import StripeEmulator
from shannon_gateway.clients import Table
from shannon_gateway.payments import CheckoutService, PaymentsContext, connect_stripe
from tests.payments.stripe_fixture import TOKENS_PER_DOLLAR, invoke_cli
from tests.payments.test_commands import KEY, stack  # noqa: F401


@pytest.fixture
def table(stripe_fixture):
    table = Table(stripe_fixture.sandbox.aws, stripe_fixture.sandbox.settings.table)
    yield table
    table.delete_item(("payments", "live"))  # other tests share the sandbox


@pytest.fixture
def live_emulator(stack, table, monkeypatch):  # noqa: F811
    """Stripe's live mode, whose key is already in the stack's secret."""
    with StripeEmulator(mode="live").run_server() as emulator:
        monkeypatch.setenv("SHANNON_STRIPE_URL", emulator.url)
        stack.secrets[KEY] = emulator.api_key
        yield emulator


def run_stack_command(*arguments):
    return invoke_cli(*arguments, "--stack", "shannon-prod")


def test_live_setup_reverses_test_purchases_once(stripe_fixture, stack, live_emulator, table):  # noqa: F811
    account_id, accounts = stripe_fixture.account_id, stripe_fixture.accounts
    accounts.add_credit(account_id, 7, "gift")
    session, intent = stripe_fixture.buy_credit(25)
    stripe_fixture.simulator.create_refund(intent, 500)
    stripe_fixture.subscribe_to_plan("max")
    stripe_fixture.deliver_events(events := stripe_fixture.store.take_events())
    stripe_fixture.buy_credit(10)  # its event arrives after setup
    failed_audit = run_stack_command("audit", "--stripe")
    assert failed_audit.exit_code == 1
    assert f"{session['id']} is test-mode credit (100,000,000 tokens)" in failed_audit.output
    assert "max is a plan that was bought in test mode" in failed_audit.output

    assert stack.run_setup().output.count("Reversed") == 2
    assert (stripe_fixture.get_credit(), stripe_fixture.get_plan()) == (7, "prepaid")
    records = stripe_fixture.list_credit_records()
    assert records[-1] == ("test_mode_reversal", session["id"], -20 * TOKENS_PER_DOLLAR)

    # The sandbox's console is an instance that still has the test key.
    stripe_fixture.deliver_events(events + stripe_fixture.store.take_events())
    assert stripe_fixture.post_billing_action("credit", usd="25").status_code == 400
    assert (stripe_fixture.list_credit_records(), stripe_fixture.get_plan()) == (records, "prepaid")

    connection = connect_stripe(live_emulator.api_key, live_emulator.url)
    context = PaymentsContext(connection, table, accounts, stripe_fixture.sandbox.config)
    checkout = CheckoutService(context, live_emulator.webhook_secret)
    for url in (
        checkout.buy_credit(account_id, "5", "/"),
        checkout.subscribe(account_id, "pro", "/"),
    ):
        live_emulator.simulator.pay_session(live_emulator.store.objects[url.rpartition("/")[2]])
    stack.start_console()
    live_emulator.send_events()
    stripe_fixture.deliver_events(events)
    assert "Reversed" not in stack.run_setup().output
    assert stripe_fixture.get_credit() == 7 + 5 * TOKENS_PER_DOLLAR
    assert stripe_fixture.get_plan() == "pro"
    audit = run_stack_command("audit", "--stripe")
    assert audit.exit_code == 0, audit.output

    stack.secrets[KEY] = stripe_fixture.emulator.api_key
    assert "this gateway has gone live" in stack.run_setup().output


@pytest.mark.parametrize("path", ["/v1/refunds", "/v1/subscriptions"], ids=["credit", "plan"])
def test_purchase_that_races_with_going_live_is_reversed(stripe_fixture, live_emulator, path):
    stripe_fixture.buy_credit(25)
    stripe_fixture.subscribe_to_plan("max")
    results = []

    def go_live_before_write(request):
        if request.path == path:
            stripe_fixture.clear_interceptor()
            results.append(run_stack_command("payments", "sync"))

    stripe_fixture.intercept_request = go_live_before_write
    stripe_fixture.deliver_events()
    assert [result.exit_code for result in results] == [0]
    assert (stripe_fixture.get_credit(), stripe_fixture.get_plan()) == (0, "prepaid")
    causes = [cause for cause, *_ in stripe_fixture.list_credit_records()]
    assert causes.count("test_mode_reversal") == 1
