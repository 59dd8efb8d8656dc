"""Playground attachments, and recovery when a model cannot read one."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.console.browser_actions import (
    attach_file,
    click_and_read_clipboard,
    click_button,
    get_sent_messages,
    send_and_wait,
    send_message,
)
from tests.console.helpers import make_png


def test_unsupported_earlier_attachment_is_named_and_can_be_excluded(page, account_id, vllm):
    send_and_wait(page, "Hello")
    attach_file(page, "chart.png", make_png(), "image/png")
    send_and_wait(page, "Explain this chart")
    page.get_by_label("Model").select_option("shannon-2-lite")
    send_message(page, "And in short?")
    expect(page.get_by_role("alert")).to_contain_text(
        "shannon-2-lite cannot read chart.png, from your message 2 (“Explain this chart”)"
    )
    expect(page.get_by_role("button", name="Switch to shannon-1.6-lite")).to_be_visible()
    click_button(page, "Leave the file out")
    send_and_wait(page, "And in short?")
    assert "chart.png was left out" in str(get_sent_messages(vllm))

    page.reload()
    click_button(page, "Left out. Put back")
    click_button(page, "Switch to shannon-1.6-lite")
    send_and_wait(page, "Look again")
    assert "data:image/" in str(get_sent_messages(vllm))


@pytest.mark.parametrize("name", ["broken.png", "broken $&.pdf"])
def test_attachment_error_shows_file_name_instead_of_content_path(page, account_id, name):
    page.get_by_label("Model").select_option("shannon-3")
    page.get_by_label("System prompt").fill("Be brief.")
    send_and_wait(page, "Hello")
    attach_file(page, "fine.png", make_png(), "image/png")
    attach_file(page, name, bytes(range(256)))
    send_message(page, "Read these")
    expect(page.get_by_role("alert")).to_contain_text(f"{name}: ")
    assert "messages[" not in page.inner_text("main")
    click_button(page, "Leave the file out")
    click_button(page, "Send")
    expect(page.locator(".response").nth(1)).to_contain_text("Cost")


def test_text_and_csv_attachments_work_with_text_only_model(page, account_id, vllm):
    page.get_by_label("Model").select_option("shannon-2-lite")
    attach_file(
        page, "sales.csv", "Ort,Preis\r\nKöln,5\r\n".encode("utf-8-sig"), "application/vnd.ms-excel"
    )
    attach_file(page, "NOTES.md", b"# Remember the milk")
    send_and_wait(page, "Sum up")
    assert "Köln,5" in str(get_sent_messages(vllm))
    assert "Remember the milk" in str(get_sent_messages(vllm))


def test_curl_snippet_handles_long_message_and_duplicate_file_names(
    page, account_id, vllm, gateway, tmp_path
):
    def run_curl():
        original_body = vllm.last_request.body
        click_button(page, "View code")
        code = click_and_read_clipboard(
            page, page.get_by_role("dialog").get_by_label("Copy the code")
        )
        page.keyboard.press("Escape")
        vllm.queue_script("Echoed")
        script = f"SHANNON_API_KEY={gateway.accounts.get_main_key(account_id)}\n{code}"
        result = subprocess.run("sh", input=script, cwd=tmp_path, capture_output=True, text=True)
        assert "Echoed" in result.stdout, result.stderr
        assert vllm.last_request.body == original_body

    send_and_wait(page, "größer 'als' " * 10_000)
    run_curl()
    click_button(page, "New chat")
    for color in ("red", "blue"):
        attach_file(page, "image.png", make_png(color), "image/png")
    send_and_wait(page, "Compare")
    for name in ("image.png", "image-2.png"):
        with page.expect_download() as download:
            click_button(page, name)
        download.value.save_as(tmp_path / download.value.suggested_filename)
    run_curl()
