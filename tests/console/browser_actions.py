"""Browser actions shared by the Playwright tests."""

from playwright.sync_api import expect

from tests.console.helpers import generate_email

TIMEOUT_SECONDS = 50  # allows for a loaded machine; below the gateway's 60 s backend read timeout


def sign_in(page, deployment, email=None):
    page.goto(deployment.console_url)
    page.get_by_role("link", name="Sign in").click()
    page.locator("[name=email]").fill(email := email or generate_email())
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Keys and usage")).to_be_visible()
    return deployment.gateway.accounts.resolve_account_id(email)


def send_message(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def get_last_response(page):
    return page.locator(".response").last


def click_and_read_clipboard(page, button):
    page.evaluate("document.getElementById('toast').replaceChildren()")
    button.click()
    expect(page.locator("#toast")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def send_and_wait(page, text):
    """Send `text` and wait until its response is complete."""
    response_count = page.locator(".response").count()
    send_message(page, text)
    expect(page.locator(".response").nth(response_count)).to_contain_text("Cost")


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def confirm_dialog(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()


def attach_file(page, name, content, media_type=""):
    attachment_count = page.locator("#attachments li").count()
    page.set_input_files("#file-input", {"name": name, "mimeType": media_type, "buffer": content})
    expect(page.locator("#attachments li")).to_have_count(attachment_count + 1)


def get_sent_messages(vllm):
    """Return the content of each non-system message in the last request to `vllm`."""
    return [
        turn["content"] for turn in vllm.last_request.body["messages"] if turn["role"] != "system"
    ]
