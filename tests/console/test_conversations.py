"""Conversation persistence in the browser, and its isolation between users."""

import base64
import re

from playwright.sync_api import expect

from tests.console.browser_actions import (
    TIMEOUT_SECONDS,
    attach_file,
    click_button,
    confirm_dialog,
    get_last_response,
    get_sent_messages,
    send_and_wait,
    send_message,
    sign_in,
)
from tests.console.helpers import make_png
from tests.support import wait_until
from tests.support.steps import Gate, HttpError


def get_title_links(page):
    return page.get_by_role("list", name="Conversations").get_by_role("link")


def test_reload_during_stream_keeps_turn_and_cancels_request(page, account_id, vllm):
    vllm.queue_script("Once upon", Gate())
    send_message(page, "A story")
    expect(get_last_response(page)).to_contain_text("Once upon")
    page.get_by_label("Message").fill("Not sent yet")
    page.reload()
    expect(get_last_response(page)).to_contain_text(
        re.compile("Once upon.*Stopped.*Cost", re.DOTALL)
    )
    assert vllm.last_request.disconnected.wait(TIMEOUT_SECONDS)
    expect(page.get_by_label("Message")).to_have_value("Not sent yet")
    send_and_wait(page, "Go on")
    assert get_sent_messages(vllm) == ["A story", "Once upon", "Go on"]


def test_retry_and_edit_preserve_answers_across_reload(page, account_id, vllm):
    def reload_during_retry(*steps):
        vllm.queue_script(*steps, gate := Gate())
        click_button(page, "Retry")
        wait_until(lambda: gate.arrival_count, TIMEOUT_SECONDS)
        expect(page.locator(".answer")).to_have_text("".join(steps))
        page.reload()

    vllm.queue_script("Whole")
    send_and_wait(page, "A story")
    reload_during_retry()
    expect(page.locator(".answer")).to_have_text("Whole")
    reload_during_retry("Half")
    expect(page.locator(".answer")).to_have_text("Half")

    vllm.queue_script(HttpError())
    click_button(page, "Edit")
    page.get_by_label("Your question").fill("A poem")
    click_button(page, "Ask again")
    click_button(page, "Version 3 of 3")
    expect(page.locator(".turn")).to_contain_text(re.compile("A story.*Whole", re.DOTALL))
    page.reload()
    expect(page.get_by_role("button", name="Version 1 of 3")).to_be_visible()
    send_and_wait(page, "Go on")
    assert get_sent_messages(vllm) == ["A story", "Whole", "Go on"]


def test_page_with_invalidated_session_sends_no_model_request(page, account_id, vllm, gateway):
    vllm.queue_script("")
    send_and_wait(page, "Before")
    expect(get_last_response(page)).to_contain_text("The model gave no answer")
    gateway.accounts.end_sessions(account_id)  # as signing out in another browser does
    send_message(page, "After")
    expect(page.get_by_role("alert")).to_contain_text("You are signed out")
    expect(page.get_by_label("Message")).to_have_value("After")
    assert len(vllm.requests) == 1


def test_draft_attachment_and_settings_persist_across_navigation(page, account_id, deployment):
    content = bytes(range(256)) * 16_000
    send_and_wait(page, "Before")
    page.get_by_label("Model").select_option("shannon-3")
    page.get_by_label("System prompt").fill("Be brief.")
    attach_file(page, "large.pdf", content, "application/pdf")
    page.get_by_label("Message").fill("Half a thought")
    page.goto(f"{deployment.console_url}models")
    page.get_by_role("link", name="Playground").click()
    expect(page.get_by_label("Message")).to_have_value("Half a thought")
    expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
    expect(page.get_by_label("Model")).to_have_value("shannon-3")
    expect(page.locator(".question p")).to_have_text(["Before"])
    with page.expect_download() as download:
        click_button(page, "large.pdf")
    assert download.value.path().read_bytes() == content


def test_conversation_list_supports_open_rename_export_and_delete(page, account_id, vllm, tmp_path):
    (image_path := tmp_path / "dot.png").write_bytes(make_png())
    page.set_input_files("#file-input", image_path)
    vllm.queue_script("It is ", gate := Gate(), "a dot.\n```\ncut short")
    send_message(page, "What is this?")
    expect(get_last_response(page)).to_contain_text("It is")
    click_button(page, "New chat")  # the first response keeps streaming
    send_and_wait(page, "Another matter")
    assert get_sent_messages(vllm) == ["Another matter"]
    gate.open()
    expect(get_title_links(page)).to_have_text(["Another matter", "What is this?"])

    get_title_links(page).last.click()
    expect(get_last_response(page)).to_contain_text(re.compile("It is a dot.*Cost", re.DOTALL))
    click_button(page, "Rename")
    page.get_by_label("Title").fill("<b>Dots</b>")
    page.keyboard.press("Enter")
    expect(get_title_links(page)).to_have_text(["Another matter", "<b>Dots</b>"])
    with page.expect_download() as download:
        click_button(page, "Export")
    exported = download.value.path().read_text()
    assert re.search("# <b>Dots</b>.*dot.png.*What is this.*It is a dot", exported, re.DOTALL)
    assert "cut short\n```\n\n[attachment-1]: data:" in exported
    assert base64.b64encode(make_png()).decode() in exported

    click_button(page, "Delete conversation")
    confirm_dialog(page, "Delete")
    expect(page.locator(".response")).to_have_count(0)
    page.reload()
    expect(get_title_links(page)).to_have_text(["Another matter"])


def test_two_tabs_share_one_conversation(page, account_id, vllm):
    send_and_wait(page, "One")
    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    vllm.queue_script("Slowly", gate := Gate())
    send_message(page, "Two")
    expect(get_last_response(other_tab)).to_contain_text(
        re.compile("Slowly.*another tab", re.DOTALL)
    )
    gate.open()
    expect(get_last_response(other_tab)).to_contain_text("Cost")
    send_and_wait(other_tab, "Three")
    assert get_sent_messages(vllm)[2:] == ["Two", "Slowly", "Three"]
    expect(page.locator(".question p")).to_have_text(["One", "Two", "Three"])

    vllm.queue_script("Never ending", Gate())
    send_message(other_tab, "Four")
    expect(get_last_response(page)).to_contain_text("Never ending")
    other_tab.close()
    expect(get_last_response(page)).to_contain_text("Stopped")


def test_conversations_are_isolated_between_users(page, deployment, gateway):
    def switch_user(email):
        click_button(page, "Sign out")
        click_button(page, "Leave")
        page.wait_for_url(deployment.console_url)
        sign_in(page, deployment, email)
        page.goto(conversation_url)
        expect(page.get_by_label("Message")).to_be_enabled()

    first_email = gateway.accounts.get_summary(sign_in(page, deployment))["email"]
    page.goto(f"{deployment.console_url}playground")
    send_and_wait(page, "A private matter")
    conversation_url = page.url
    switch_user(None)
    assert "private" not in page.content()
    switch_user(first_email)
    expect(page.locator(".question p")).to_have_text("A private matter")


def test_storage_failure_shows_error_and_preserves_saved_turns(page, account_id):
    send_and_wait(page, "Kept")
    page.evaluate(
        "() => { IDBObjectStore.prototype.put = function () { this.transaction.abort(); }; }"
    )
    send_and_wait(page, "Not kept")
    expect(page.get_by_text("could not save")).to_be_visible()
    page.reload()
    expect(page.locator(".question p")).to_have_text(["Kept"])
