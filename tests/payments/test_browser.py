"""Payment flows in Chromium, with the emulator serving Stripe's pages."""

from playwright.sync_api import expect

from tests.console.browser_actions import click_button, get_last_response, send_and_wait
from tests.support import wait_until


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def click_dashboard_button(page, stripe_fixture, button):
    page.goto(stripe_fixture.emulator.dashboard_url)
    with page.expect_navigation():
        click_button(page, button)


def test_purchase_request_and_refund_update_the_balance(stripe_fixture, page, vllm):
    page.goto(stripe_fixture.sandbox.sign_in_link)
    expect(page.locator("#balance")).to_have_text("0")
    click_link(page, "Buy credit or a plan")
    assert "shannon" not in page.content().lower()
    page.get_by_label("Amount in dollars").fill("2")
    click_button(page, "Buy this amount")
    expect(page.locator("#toast")).to_have_text("Choose an amount from $5 to $1,000.")
    click_button(page, "Buy $25")
    expect(page.get_by_role("heading", name="Acme credit")).to_be_visible()
    click_button(page, "Pay by card")
    expect(page.locator(".notice.payment")).to_contain_text("$25.00 has arrived")
    expect(page.locator("#balance")).to_have_text("125,000,000")

    vllm.queue_script("Paris.")
    page.goto(f"{stripe_fixture.sandbox.url}/console/playground")
    send_and_wait(page, "What is the capital of France?")
    expect(get_last_response(page)).to_contain_text("Paris.")
    cost = wait_until(lambda: 125_000_000 - stripe_fixture.get_credit())

    click_dashboard_button(page, stripe_fixture, "Refund half")
    page.goto(f"{stripe_fixture.sandbox.url}/console/billing")
    expect(page.locator("#balance")).to_have_text(f"{62_500_000 - cost:,}")
    click_link(page, "Top-ups and refunds")
    for kind in ("checkout.session", "refund"):
        expect(page.locator("main")).to_contain_text(
            stripe_fixture.store.list_objects(kind)[0]["id"]
        )


def test_subscription_lifecycle(stripe_fixture, page):
    def assert_plan_shown(plan, expected_text):
        assert stripe_fixture.get_plan() == plan  # set by the webhook, before the page can sync it
        page.goto(f"{stripe_fixture.sandbox.url}/console/billing")
        expect(page.locator("#plan")).to_have_text(f"{plan.capitalize()} plan")
        expect(page.locator("#renewal")).to_contain_text(expected_text)

    def click_portal_button(button):
        click_button(page, "Manage billing")
        expect(page.get_by_role("heading", name="Your billing")).to_be_visible()
        with page.expect_navigation():
            click_button(page, button)

    page.goto(stripe_fixture.sandbox.sign_in_link)
    click_link(page, "Billing")
    click_button(page, "Subscribe to Pro")
    click_button(page, "Pay by card")
    expect(page.locator(".notice.payment")).to_contain_text("$50.00 has arrived")
    assert_plan_shown("pro", "$50.00 a month renews on")
    click_dashboard_button(page, stripe_fixture, "End the month")
    assert_plan_shown("pro", "renews on")
    click_portal_button("Change to Acme Max plan")
    assert_plan_shown("max", "$199.99 a month renews on")
    click_dashboard_button(page, stripe_fixture, "End the month, with the card declined")
    assert_plan_shown("prepaid", "The last payment for your plan failed")
    click_portal_button("Pay the invoice")
    assert_plan_shown("max", "renews on")
    click_portal_button("Cancel the plan")
    assert_plan_shown("max", "After that you are on the Prepaid plan")
    click_dashboard_button(page, stripe_fixture, "End the month")
    assert_plan_shown("prepaid", "")
    expect(page.get_by_role("button", name="Subscribe to Max")).to_be_visible()
