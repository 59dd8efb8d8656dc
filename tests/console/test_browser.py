"""End-to-end tests of the console in Chromium, behind an API Gateway stage."""

import os
import re
import subprocess
import sys

import docx
import pytest
from PIL import Image
from playwright.sync_api import expect

from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.console.browser_actions import (
    click_and_read_clipboard,
    get_last_response,
    send_message,
    sign_in,
)
from tests.console.external_tools import NODE_MODULES
from tests.console.helpers import create_account_with_usage, generate_email
from tests.support.api_client import ApiClient
from tests.support.steps import Gate, Reasoning

HTML_PAYLOAD = "<img src=x onerror=alert(1)>"
MARKDOWN_RESPONSE = (
    "# Plan\n\n- **one** `two`\n\n```python\nprint('a', 1)  # b\n```\n\n|a|b|\n|-|-:|\n|1|2|"
)


def test_sign_in_chat_export_rotate_key_and_sign_out(page, deployment, vllm):
    sign_in(page, deployment)
    expect(page.locator("#balance")).to_have_text("1,000,000")
    api_client = ApiClient(
        deployment.url, click_and_read_clipboard(page, page.get_by_role("button", name="Copy"))
    )
    assert api_client.api_key not in page.content()

    page.get_by_role("link", name="Playground", exact=True).click()
    page.get_by_label("Model").select_option("shannon-3")
    page.get_by_label("System prompt").fill("Be brief.")
    vllm.queue_script(
        Reasoning("Let me see."), "It is **Paris**.\n", gate := Gate(), "Anything else?"
    )
    send_message(page, "The capital of France?")
    # While the response is still streaming.
    expect(get_last_response(page).locator("strong")).to_have_text("Paris")
    expect(page.get_by_text("Let me see.")).to_be_hidden()
    page.get_by_text("Reasoning", exact=True).click()
    expect(page.get_by_text("Let me see.")).to_be_visible()
    gate.open()
    expect(get_last_response(page)).to_contain_text("Cost")
    assert "Be brief." in vllm.last_request.body["messages"][0]["content"]
    [record] = api_client.http.get("/v1/usage").json()["data"]
    usage = (
        f"{record['prompt_tokens']} in · {record['completion_tokens']} out · "
        f"Cost {record['cost']} tokens"
    )
    expect(get_last_response(page)).to_contain_text(usage)
    expect(page.locator("#balance")).to_have_text(f"{1_000_000 - record['cost']:,}")

    page.get_by_role("link", name="Keys and usage").click()
    expect(page.locator("#balance")).to_have_text(f"{1_000_000 - record['cost']:,}")
    expect(page.get_by_role("row").filter(has_text=record["request_id"])).to_contain_text(
        "shannon-3"
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert record["request_id"] in download.value.path().read_text()

    page.get_by_role("button", name="Replace").click()
    page.get_by_role("button", name="Replace key").click()
    expect(page.locator("#key")).to_have_text(re.compile("sk-shannon-[0-9a-f]"))
    assert api_client.post_chat().json()["error"]["message"] == "Invalid API key"
    api_client.http.headers["Authorization"] = f"Bearer {page.inner_text('#key')}"
    assert api_client.post_chat().status_code == 200
    api_client.close()

    page.go_back()
    expect(get_last_response(page)).to_contain_text(usage)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("button", name="Leave").click()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    assert page.url == deployment.console_url


def test_generated_snippets_send_same_request_as_playground(
    page, account_id, vllm, gateway, tmp_path
):
    image_path, document_path = tmp_path / "it's $here.png", tmp_path / "report.docx"
    Image.effect_noise((400, 400), 64).save(image_path)  # too long for a shell's argument
    document = docx.Document()
    document.add_paragraph("Sales rose.")
    document.save(document_path)
    page.set_input_files("#file-input", document_path)
    expect(page.get_by_role("alert")).to_contain_text("shannon-1.6-lite cannot read report.docx")
    page.get_by_role("button", name="Switch to shannon-3").click()
    page.get_by_label("Max tokens").fill("300")
    page.set_input_files("#file-input", image_path)
    expect(page.locator("#attachments li")).to_have_count(2)
    send_message(page, 'It\'s "$HOME" `id` \\n é 😀\nand %s </code>')
    expect(get_last_response(page)).to_contain_text("Cost")
    original_body = vllm.last_request.body
    assert "Sales rose." in str(original_body)
    assert "data:image/" in str(original_body)

    page.get_by_role("button", name="View code").click()
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    env = os.environ | {"SHANNON_API_KEY": gateway.accounts.get_main_key(account_id)}
    for tab, command in [
        ("curl", ["sh"]),
        ("Python", [sys.executable]),
        ("JavaScript", ["node", "--input-type=module"]),
    ]:
        page.get_by_role("tab", name=tab).click()
        code = click_and_read_clipboard(
            page, page.get_by_role("dialog").get_by_label("Copy the code")
        )
        vllm.queue_script("Echoed")
        result = subprocess.run(
            command, input=code, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert "Echoed" in result.stdout, result.stderr
        assert vllm.last_request.body == original_body


def test_large_image_is_downscaled_below_body_limit(page, account_id, vllm, tmp_path):
    Image.effect_noise((3000, 2000), 64).save(photo := tmp_path / "photo.png", compress_level=0)
    assert photo.stat().st_size > 5_000_000
    page.set_input_files("#file-input", photo)
    expect(page.locator("#attachments li")).to_have_count(1)
    send_message(page, "What is this?")
    expect(get_last_response(page)).to_contain_text("Cost")
    assert "data:image/" in str(vllm.last_request.body)


def test_untrusted_html_in_search_results_output_and_request_id_is_escaped(
    page, make_sandbox, vllm
):
    results = f'{{"results": [{{"title": "{HTML_PAYLOAD}", "url": "https://example.test/a"}}]}}'
    with serve_wsgi(lambda _, start: send_json_response(start, 200, results.encode())) as search:
        gateway, link = make_sandbox({"search": {"provider": "searxng", "url": search}})
        api_client = gateway.create_client()
        api_client.http.headers["x-request-id"] = HTML_PAYLOAD
        api_client.post_chat().raise_for_status()
        page.goto(link)
        expect(page.get_by_role("cell", name=HTML_PAYLOAD)).to_be_visible()
        page.goto(f"{gateway.url}/console/playground")
        page.get_by_label("Model").select_option("shannon-3")
        page.locator("#search").click()
        response = f"{HTML_PAYLOAD} ![a](https://example.test/a.png) [b](javascript:alert(1))"
        response += " says [1], [1, 2] and `[1]`. [Join](https://example.test/sign-in?a=1)"
        vllm.queue_script(Reasoning(HTML_PAYLOAD), response)
        send_message(page, HTML_PAYLOAD)
        expect(page.get_by_role("link", name="[1]")).to_be_visible()
    expect(page.locator(".answer a[title]")).to_have_text(["[1]", "1"])  # there is no source 2
    page.evaluate("addEventListener('click', (e) => e.target.href && e.preventDefault())")
    (join := page.get_by_role("link", name="Join")).click()
    expect(join).to_have_attribute("href", "https://example.test/sign-in?a=1")
    page.get_by_text("Reasoning", exact=True).click()
    expect(page.locator(".reasoning .markdown")).to_have_text(HTML_PAYLOAD)
    expect(page.get_by_label("Sources").get_by_role("link")).to_have_text(HTML_PAYLOAD)
    expect(page.locator(".answer .markdown")).to_contain_text(HTML_PAYLOAD)
    assert page.locator("#turns img, #turns a:not([href^='https://example.test/'])").count() == 0


def test_console_is_operable_by_keyboard(page, deployment, gateway, signed_in_account_id):
    def focus_with_tab(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    page.goto(deployment.console_url)
    focus_with_tab("nav a[href$=playground]")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    focus_with_tab("#message")
    page.keyboard.type("Hi\n")
    expect(get_last_response(page)).to_contain_text("Cost")
    page.goto(deployment.console_url)
    focus_with_tab("#show-key")
    page.keyboard.press("Enter")
    expect(page.locator("#key")).to_have_text(gateway.accounts.get_main_key(signed_in_account_id))
    focus_with_tab("#chart")
    expect(page.locator(".tooltip:visible")).to_contain_text("shannon-1.6-lite")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".tooltip:visible")).not_to_contain_text("shannon-1.6-lite")
    page.goto(f"{deployment.console_url}quickstart")
    focus_with_tab("[role=tab]")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tabpanel").first).to_contain_text("from openai import OpenAI")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_pages_have_no_serious_axe_violations_or_horizontal_overflow(
    page, deployment, vllm, scheme, width
):
    def check_page():
        violations = page.evaluate("axe.run({resultTypes: ['violations']}).then(r => r.violations)")
        serious = [rule for rule in violations if rule["impact"] in ("serious", "critical")]
        assert [(rule["id"], rule["nodes"][0]["html"]) for rule in serious] == [], page.url
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url

    create_account_with_usage(deployment.gateway, email := generate_email(), max_requests_per_day=1)
    page.add_init_script(path=NODE_MODULES / "axe-core/axe.min.js")
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(deployment.console_url)
    check_page()
    sign_in(page, deployment, email)
    check_page()
    for path in ("totals", "credits", "models", "quickstart", "reference", "playground"):
        page.goto(deployment.console_url + path)
        check_page()
    vllm.queue_script(MARKDOWN_RESPONSE)
    send_message(page, "Hi")
    expect(get_last_response(page).get_by_role("table")).to_be_visible()
    check_page()
    page.get_by_role("button", name="View code").click()
    expect(page.get_by_role("tabpanel")).to_be_visible()
    check_page()
