"""Keys and sessions, in the browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.browser_actions import click_and_read_clipboard, click_button, confirm_dialog

MASKED = re.compile("•")


@pytest.fixture
def revealed_key_account_id(page, deployment, signed_in_account_id):
    """Return the id of an account whose main key is revealed in `page`."""
    page.goto(deployment.console_url)
    click_button(page, "Show")
    expect(page.locator("#key")).not_to_have_text(MASKED)
    return signed_in_account_id


def test_lost_rotation_response_never_shows_revoked_key(
    page, revealed_key_account_id, gateway, make_console_client
):
    old_key, intercepted_routes = page.inner_text("#key"), []
    page.route("**/key/replace", lambda route: intercepted_routes.append(route))
    click_button(page, "Replace")
    with page.expect_request("**/key/replace"):
        confirm_dialog(page, "Replace key")
    expect(page.locator("#key")).to_have_text(MASKED)
    expect(page.get_by_role("button", name="Copy")).to_be_disabled()

    [route] = intercepted_routes
    make_console_client().post(
        route.request.url, headers=route.request.all_headers()
    ).raise_for_status()
    route.fulfill(status=504, json={"message": "Endpoint request timed out"})  # with no cookie
    new_key = gateway.accounts.get_main_key(revealed_key_account_id)
    assert new_key != old_key
    expect(page.locator("#key")).to_have_text(new_key)
    assert click_and_read_clipboard(page, page.get_by_role("button", name="Copy")) == new_key


def test_failed_rotation_request_shows_error_and_masks_key(page, revealed_key_account_id):
    page.route("**/key/replace", lambda route: route.fulfill(status=502, body=""))
    click_button(page, "Replace")
    confirm_dialog(page, "Replace key")
    expect(page.locator("#key-state")).to_contain_text("Choose Show to see which one works")
    expect(page.locator("#key")).to_have_text(MASKED)


def test_rotation_masks_key_and_sign_out_propagates_to_other_tabs(
    page, revealed_key_account_id, gateway
):
    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    click_button(other_tab, "Replace")
    confirm_dialog(other_tab, "Replace key")
    expect(other_tab.locator("#key")).not_to_have_text(MASKED)
    expect(page.locator("#key")).to_have_text(MASKED)
    click_button(page, "Show")
    expect(page.locator("#key")).to_have_text(
        gateway.accounts.get_main_key(revealed_key_account_id)
    )
    click_button(other_tab, "Sign out")
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()


def test_named_key_is_created_used_listed_and_revoked(page, revealed_key_account_id, gateway):
    def post_chat(model):
        body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
        return gateway.http.post("/v1/chat/completions", json=body, headers={"x-api-key": key})

    name = "<b>ci</b> & co"
    click_button(page, "New key")
    page.get_by_label("Name", exact=True).fill("main")
    page.get_by_label("Monthly cap").fill("50000")
    page.get_by_label("Last day").fill("2099-01-31")
    page.get_by_text("Limit it to some models").click()
    page.get_by_label("shannon-3", exact=True).check()
    click_button(page, "Create key")
    expect(page.get_by_role("alert")).to_contain_text("stands for the main key")
    page.get_by_label("Name", exact=True).fill(name)
    page.keyboard.press("Enter")
    key = click_and_read_clipboard(page, page.get_by_label("Copy the new key"))
    cost = post_chat("shannon-3").json()["usage"]["balance_tokens"]
    assert post_chat("shannon-3-pro").status_code == 403
    click_button(page, "Done")
    row = page.locator("#named-keys tbody tr")
    expect(row).to_contain_text(
        re.compile(rf"shannon-3\s+Feb 1, 2099.*\s{cost}of 50,000", re.DOTALL)
    )
    assert key not in page.content()

    row.get_by_role("link", name=name).click()
    expect(page.get_by_label("Key", exact=True)).to_have_value(name)
    expect(page.locator(".requests tbody tr")).to_contain_text(f"{name} key")
    click_button(page, f"Revoke {name}")
    confirm_dialog(page, "Revoke key")
    expect(row).to_have_count(0)
    assert post_chat("shannon-3").status_code == 401


def test_mobile_menu_closes_and_sign_in_preserves_url_fragment(page, deployment):
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(page_url := f"{deployment.console_url}reference#v1-balance")
    for close in (lambda: page.keyboard.press("Escape"), lambda: page.mouse.click(5, 780)):
        click_button(page, "Menu")
        expect(page.get_by_role("navigation", name="Console")).to_be_visible()
        close()
        expect(page.get_by_role("navigation", name="Console")).to_be_hidden()
    click_button(page, "Menu")
    page.get_by_role("link", name="Sign in").click()
    page.locator("[name=email]").fill("phone@example.test")
    page.keyboard.press("Enter")
    expect(page).to_have_url(page_url)
