"""The balance, request list and top-ups on the account pages."""

import csv
import html
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.console.helpers import duplicate_usage_record, extract_text
from tests.support.steps import HttpError, Reasoning

CODER_MODEL = "shannon-coder-1"


def format_midnight(days=1):
    day = datetime.now(UTC) + timedelta(days)
    return f"{day:%b} {day.day}, 00:00 UTC"


def set_balance(gateway, api_client, balance):
    gateway.accounts.add_credit(
        api_client.account_id, balance - api_client.get_balance()["balance"], str(balance)
    )


def extract_record_ids(page):
    return re.findall(r"<small>(use_\w+)", page.text)


@pytest.mark.parametrize(
    ("balance", "expected_text", "days"),
    [
        (20_000_000, None, None),
        (4096, "Your balance is running low", 1),
        (4095, "Calls are being refused. Each call reserves its max_tokens, which is 4,096", 1),
        (0, "Calls are being refused. Your balance is empty", 1),
        (-500, "You are overdrawn by 500 tokens", 1),
        (-39_999_000, "You are overdrawn by 39,999,000 tokens", 3),
    ],
)
def test_quota_notice_matches_api_rejection(
    console_client, api_client, gateway, balance, expected_text, days
):
    if expected_text:
        set_balance(gateway, api_client, balance)
    for page in map(extract_text, (console_client.get(""), console_client.get("playground"))):
        assert ("being refused" in page) == (balance < 4096)
        assert (
            re.search(f"{expected_text}.* on {format_midnight(days)}.*/plan", page)
            if expected_text
            else "low." not in page
        )
    assert (api_client.post_chat().status_code == 429) == (balance < 4096)


def test_exhausted_quota_notices_name_support_contact_and_reset_time(
    make_sandbox, make_console_client
):
    gateway, link = make_sandbox(
        {
            "brand": {"support": "help@acme.test"},
            "billing": {"upgrade_address": None},
            "plans": {"prepaid": {"daily_coder_calls": 1}},
        }
    )
    api_client, client = (
        gateway.create_client("prepaid"),
        make_console_client(f"{gateway.url}/console/"),
    )
    assert (
        "until credit is added. For credit or another plan, write to help@acme.test"
        in extract_text(client.get(link))
    )
    api_client.post_chat(model=CODER_MODEL).raise_for_status()
    rejection = f"Calls to {CODER_MODEL} are refused on Chat Completions until {format_midnight()}"
    assert rejection in extract_text(client.get(""))


def test_plan_downgrade_shows_remaining_allowance_of_previous_plan(
    console_client, api_client, gateway
):
    gateway.accounts.set_plan(api_client.account_id, "free")
    page = extract_text(console_client.get(""))
    assert "500 Left today from your former plan; then 30 a day" in page
    assert "20,000,000 From your former plan; 1,000,000 a day" in page


def test_filters_find_one_usage_record_among_hundreds(console_client, api_client, gateway, vllm):
    api_client.http.headers["x-request-id"] = "needle & thread"
    vllm.queue_script(HttpError())
    api_client.post_chat(model=CODER_MODEL)
    del api_client.http.headers["x-request-id"]
    [target_record] = api_client.http.get("/v1/usage").json()["data"]
    api_client.post_chat().raise_for_status()
    duplicate_usage_record(gateway, api_client, 400)
    today = datetime.now(UTC).date()
    for query in (
        {"id": " needle & thread "},
        {"id": target_record["id"]},
        {"model": CODER_MODEL, "key": "main", "status": ""},
        {"status": "failed", "first_day": today, "last_day": today},
    ):
        page = console_client.get("", params=query)
        assert extract_record_ids(page) == [target_record["id"]]
        export = html.unescape(re.search(r'console/(usage\.csv[^"]+)', page.text)[1])
        assert [
            row["id"] for row in csv.DictReader(console_client.get(export).iter_lines())
        ] == extract_record_ids(page)
    assert re.search(r"\d\d:\d\d:\d\d UTC main key .* Failed \d+ \d+ Free ", extract_text(page))
    assert "Failed The model or the gateway failed. It is free." in extract_text(page)
    for query in ({"last_day": today - timedelta(2)}, {"key": "ci"}, {"id": "needle"}):
        assert "No request matches" in console_client.get("", params=query).text


def test_totals_are_exact_on_page_and_in_csv(console_client, api_client):
    for model in ("shannon-3", "shannon-3", CODER_MODEL):
        api_client.post_chat(model=model).raise_for_status()
    cost = 20_000_000 - api_client.get_balance()["balance"]
    usd = Decimal(cost) / 5_000_000
    page = extract_text(console_client.get("totals"))
    assert re.search(rf"shannon-3 2 \d+ \d+ 0 {cost} \${usd:f} {CODER_MODEL} 1 \d+ \d+ 1 0 ", page)
    assert re.search(rf"By key .* main 3 \d+ \d+ 1 {cost} \${usd:f} In all 3 ", page)
    totals = csv.DictReader(console_client.get("totals.csv").iter_lines())
    assert [[row[n] for n in ("model", "key", "requests", "calls", "usd")] for row in totals] == [
        ["shannon-3", "main", "2", "0", f"{usd:f}"],
        [CODER_MODEL, "main", "1", "1", "0.00"],
    ]
    assert extract_text(console_client.get("")).count("1 coder call") == 1


def test_waived_cost_is_listed_and_totalled(console_client, api_client, vllm):
    vllm.queue_script(" ")
    api_client.post_chat().raise_for_status()
    api_client.post_chat().raise_for_status()
    completed, waived = api_client.http.get("/v1/usage").json()["data"]
    assert (completed["waived_cost"], waived["cost"]) == (0, 0)
    assert f"Free {waived['waived_cost']} waived" in extract_text(console_client.get(""))
    [total] = csv.DictReader(console_client.get("totals.csv").iter_lines())
    assert list(total.items())[-1] == ("waived_cost", str(waived["waived_cost"]))


def test_top_ups_and_refunds_are_listed_newest_first(console_client, api_client, gateway):
    assert "No top-ups yet" in console_client.get("credits").text
    gateway.accounts.add_credit(api_client.account_id, 125_000_000, "<b>invoice 7</b>")
    gateway.accounts.add_credit(api_client.account_id, -1, "one back")
    gateway.accounts.add_credit(gateway.create_client().account_id, 5, "someone else's")
    page = console_client.get("credits")
    assert re.search(
        r"Worth Refund one back .* -1 -\$0\.0000002 "
        r"Top-up <b>invoice 7</b> .* \+125,000,000 \$25\.00$",
        extract_text(page),
    )
    assert "<b>" not in page.text


def test_model_rules_and_cost_example_match_gateway_behavior(
    make_console_client, gateway, api_client, vllm
):
    page = make_console_client(f"{gateway.url}/console/").get("models")
    rows = re.split(r"which is [\d,]+ balance tokens", extract_text(page))
    for model in api_client.http.get("/v1/models").json()["data"]:
        [expected_text] = [row for row in rows if re.search(rf"{model['id']} .*Example", row)]
        vllm.queue_script(Reasoning("Hm."), "word " * 300)
        response = api_client.post_chat(model=model["id"], max_tokens=20).json()
        [choice], backend_body = response["choices"], vllm.last_request.body
        word_count = len(choice["message"]["content"].split())
        rule = {300: "does not cut", 256: "counts as 256"}.get(
            word_count, "cuts the reply, reasoning"
        )
        assert rule in expected_text
        assert ("does not reason" in expected_text) == (not choice["message"]["reasoning_content"])
        assert ("system prompt goes" in expected_text) == (
            backend_body["messages"][0]["role"] == "system"
        )
        assert (model["description"] or "") in expected_text
        example, usd = re.search(
            r"Example.*?: (.*) = \$([\d.]+)", expected_text.replace(",", "")
        ).groups()
        terms = (re.findall(r"[\d.]+", term) for term in example.split("+"))
        total = sum(sum(map(int, tokens)) * Decimal(price) for *tokens, price in terms)
        assert total / 10**6 == Decimal(usd)


def test_named_key_near_or_at_monthly_cap_shows_warning(console_client, gateway):
    console_client.post_with_csrf("keys", name="roomy", monthly_tokens=4096).raise_for_status()
    assert "Calls that reserve" not in console_client.get("").text
    console_client.post_with_csrf("keys", name="tight", monthly_tokens=4095).raise_for_status()
    assert "tight Too little left Calls that reserve more than 4,095" in extract_text(
        console_client.get("")
    )
    key = console_client.post_with_csrf("keys", name="tiny", monthly_tokens=1).json()["key"]
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    gateway.http.post("/v1/chat/completions", json=body, headers={"x-api-key": key})
    assert "tiny At its cap" in extract_text(console_client.get(""))
    for invalid_fields in ({"name": "tight"}, {"name": "a", "expires": "soon"}, {"name": " "}):
        assert console_client.post_with_csrf("keys", **invalid_fields).status_code in (400, 409)
