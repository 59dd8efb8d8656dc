"""Playground responses: cancellation, failure, rejection, delay, retry, edit and deletion."""

import re

from playwright.sync_api import expect

from shannon_gateway.reports.service import ReportService
from tests.console.browser_actions import (
    TIMEOUT_SECONDS,
    click_button,
    confirm_dialog,
    get_last_response,
    get_sent_messages,
    send_and_wait,
    send_message,
)
from tests.support import wait_until
from tests.support.steps import ErrorFrame, Gate, HttpError, Reasoning


def list_usage_records(gateway, account_id):
    return list(
        ReportService(gateway.aws, gateway.table, gateway.config.billing).iter_usage_records(
            account_id
        )
    )


def test_stop_cancels_request_and_keeps_question_in_history(page, account_id, vllm, gateway):
    page.get_by_label("Model").select_option("shannon-3")
    vllm.queue_script(Reasoning("Let me **see**.\n"), Gate())
    page.get_by_label("Message").fill("A story")
    page.get_by_role("button", name="Send").dblclick(delay=80)
    expect(get_last_response(page)).to_contain_text("Thinking")
    page.get_by_text("Reasoning", exact=True).click()
    expect(page.locator(".reasoning strong")).to_have_text("see")
    assert not vllm.last_request.disconnected.is_set()

    click_button(page, "Stop")  # like AWS, this deployment does not propagate client disconnects
    expect(get_last_response(page)).to_contain_text(re.compile(r"Stopped · \d+ in .* Cost"))
    assert vllm.last_request.disconnected.wait(TIMEOUT_SECONDS)
    [record] = list_usage_records(gateway, account_id)
    assert record["status"] == "cancelled"
    # As the pricing page states.
    assert record["cost"] == 2 * (record["prompt_tokens"] + record["completion_tokens"])
    expect(get_last_response(page)).to_contain_text(f"Cost {record['cost']} token")

    vllm.queue_script("Half", ErrorFrame())
    send_and_wait(page, "Go on")
    expect(get_last_response(page)).to_contain_text("The model backend failed to answer")
    expect(get_last_response(page)).to_contain_text("Cost 0 tokens")
    send_and_wait(page, "And now?")
    assert re.search("A story.*Go on.*Half.*And now", str(get_sent_messages(vllm)))


def test_coder_request_cancelled_before_output_is_not_charged(
    page, account_id, vllm, gateway, deployment
):
    page.get_by_label("Model").select_option("shannon-coder-1")
    vllm.queue_script(gate := Gate())
    send_message(page, "Some code")
    expect(get_last_response(page)).to_contain_text("waiting for shannon-coder-1", ignore_case=True)
    wait_until(lambda: gate.arrival_count, TIMEOUT_SECONDS)
    click_button(page, "Stop")
    expect(get_last_response(page)).to_contain_text("Stopped")
    # Polling the table would slow the gateway.
    assert vllm.last_request.disconnected.wait(TIMEOUT_SECONDS)
    wait_until(lambda: list_usage_records(gateway, account_id), TIMEOUT_SECONDS)
    assert "coder call" not in get_last_response(page).inner_text()
    page.goto(deployment.console_url)
    expect(page.get_by_role("cell", name="Free")).to_be_visible()
    assert gateway.accounts.get_summary(account_id)["coder_calls"] == 30


def test_retry_edit_and_delete_update_conversation_history(page, account_id, vllm):
    page.get_by_label("Model").select_option("Qwen3.5-4B")
    vllm.queue_script("One")
    send_and_wait(page, "First")
    vllm.queue_script(HttpError())
    send_message(page, "Second")
    expect(get_last_response(page)).to_contain_text("failed to answer")
    seeds = {vllm.last_request.body["seed"]}
    for answer in ("Two", "Deux"):
        vllm.queue_script(answer)
        click_button(page, "Retry")
        expect(get_last_response(page)).to_contain_text(re.compile(f"{answer}.*Cost", re.DOTALL))
        seeds.add(vllm.last_request.body["seed"])
    assert (len(seeds), get_sent_messages(vllm)) == (3, ["First", "One", "Second"])

    vllm.queue_script(HttpError())
    click_button(page, "Retry")
    expect(page.get_by_role("alert")).to_contain_text("failed to answer")
    expect(get_last_response(page)).to_contain_text("Deux")

    page.get_by_role("button", name="Edit").first.click()
    page.get_by_label("Your question").fill("Primo")
    page.reload()
    expect(page.get_by_label("Your question")).to_have_value("Primo")
    vllm.queue_script("Uno")
    click_button(page, "Ask again")
    expect(page.locator(".response").first).to_contain_text(re.compile("Uno.*Cost", re.DOTALL))
    assert get_sent_messages(vllm) == ["Primo"]

    click_button(page, "Delete turn")
    confirm_dialog(page, "Delete")
    expect(page.locator(".response")).to_have_count(1)
    page.reload()
    expect(page.locator(".question p")).to_have_text(["Primo"])
    send_and_wait(page, "Third")
    assert get_sent_messages(vllm) == ["Primo", "Uno", "Third"]


def test_quota_rejection_restores_draft_and_refreshes_balance(page, account_id, gateway):
    gateway.accounts.add_credit(account_id, 3954 - 1_000_000, "nearly all")
    send_message(page, "Once more")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Quota exceeded.*needs 4,096"))
    expect(page.get_by_label("Message")).to_have_value("Once more")
    expect(page.locator("#balance")).to_have_text("3,954")
    expect(page.locator("#quota-notices")).to_contain_text("Calls are being refused")
    page.get_by_label("Model").select_option("shannon-coder-1")
    click_button(page, "Send")
    expect(get_last_response(page)).to_contain_text("Cost 1 coder call")
    expect(page.locator(".question p")).to_have_text(["Once more"])


def test_status_text_reports_starting_or_slow_model(page, account_id, vllm, faults):
    page.clock.install()
    faults.fail_sagemaker("no capacity")
    send_message(page, "Anyone there?")
    expect(get_last_response(page)).to_contain_text("shannon-1.6-lite is waking up")
    faults.clear_faults()
    vllm.queue_script("Yes", gate := Gate(), ", now")
    page.clock.fast_forward("02:00")
    expect(get_last_response(page)).to_contain_text("Yes")
    page.clock.fast_forward("00:20")
    expect(get_last_response(page)).to_contain_text(re.compile(r"has sent nothing for 2\d s"))
    gate.open()
    expect(get_last_response(page)).to_contain_text(re.compile("Yes, now.*Cost", re.DOTALL))


def test_math_layout_and_max_tokens_help_are_rendered(page, account_id, vllm):
    vllm.queue_script(r"$5 and $10 buy $a*b*c$: $$\begin{aligned}x&=\frac12\\y+z&=2\end{aligned}$$")
    send_and_wait(page, "Maths")
    expect(page.locator(".answer math")).to_have_count(2)
    expect(page.locator(".answer")).to_contain_text("$5 and $10 buy")
    expect(page.locator("mtd").first).to_have_css("text-align", "right")
    above, below = (part.bounding_box() for part in page.locator("mfrac > *").all())
    assert above["y"] + above["height"] <= below["y"]
    vllm.queue_script(f"So ${'x+' * 99}x$.")
    send_and_wait(page, "A long one")
    expect(get_last_response(page).locator("math")).to_be_visible()
    assert page.locator("#scroll-container").evaluate(
        "part => part.scrollWidth == part.clientWidth"
    )
    for model, rule in [("shannon-3", "does not cut"), ("Qwen3.5-4B", "counts as 256")]:
        page.get_by_label("Model").select_option(model)
        expect(page.locator("#max-tokens-help")).to_contain_text(rule)
