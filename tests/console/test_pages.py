"""Page content, security headers and the number of table reads per page."""

import csv
import html
import json
import random
import re
import subprocess
import sys
import time
from datetime import date, timedelta
from functools import partial

import pytest

from shannon_console import chart, markup
from tests.console.helpers import duplicate_usage_record, extract_text
from tests.support.log_lines import get_log_text


@pytest.mark.parametrize(
    "path", ["", "totals", "credits", "models", "playground", "quickstart", "reference", "nope"]
)
def test_every_page_has_security_headers_and_stage_prefixed_links(
    console_client, api_client, deployment, path
):
    page = console_client.get(path)
    assert page.status_code == (404 if path == "nope" else 200)
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert page.headers["cache-control"] == "no-store"
    assert api_client.api_key not in page.text
    for link in set(re.findall(r'(?:href|src)="([^"#]+)', page.text)):
        if link != "https://shannon-ai.com/plan":
            assert link.startswith("/prod/")
            assert (
                console_client.get(
                    deployment.url + html.unescape(link).removeprefix("/prod")
                ).status_code
                == 200
            )


def test_public_pages_render_without_sign_in_or_ledger(
    make_console_client, console_client, deployment, faults
):
    faults.fail_dynamodb("down")
    assert "The ledger is unreachable" in console_client.get("").text
    assert console_client.get("models").status_code == 200
    client = make_console_client()
    assert "Sign in Models and pricing" in extract_text(client.get(f"{deployment.url}/console"))
    models = extract_text(client.get("models"))
    assert "131,072 65,536 $0.10 $0.02 $0.40" in models
    assert "Pro plan 20M balance tokens a day 500 coder calls a day" in models
    assert "DeepSeek" not in models  # its backend is not deployed
    assert f"{deployment.url}/v1/chat/completions" in extract_text(client.get("quickstart"))
    assert client.get("usage.csv").status_code == 401


def test_pagination_and_export_list_each_own_record_once(console_client, api_client, gateway):
    gateway.create_client().http.post(
        "/v1/messages",
        json={"messages": [{"role": "user", "content": "Hi"}]},
        headers={"x-request-id": "someone-else"},
    ).raise_for_status()
    api_client.post_chat().raise_for_status()
    duplicate_usage_record(gateway, api_client, 44)
    pages = [console_client.get("")]
    while older := re.search(r'(\?after=\w+)#requests">Older', pages[-1].text):
        pages.append(console_client.get(older[1]))
    assert [page.text.count('<td class="timestamp">') for page in pages] == [20, 20, 5]
    reverse_pages = [pages[-1]]
    while newer := re.search(r'(\?before=\w+)#requests">Newer', reverse_pages[-1].text):
        reverse_pages.append(console_client.get(newer[1]))
    assert [page.text for page in reversed(reverse_pages)] == [page.text for page in pages]
    export = console_client.get("usage.csv")
    records = api_client.http.get("/v1/usage").json()["data"]
    assert [row["id"] for row in csv.DictReader(export.iter_lines())] == [r["id"] for r in records]
    assert not any("someone-else" in page.text for page in [*pages, export])
    assert (
        console_client.get("?after=nonsense").status_code
        == console_client.get("?first_day=soon").status_code
        == 400
    )


def test_interrupted_export_ends_with_incomplete_marker(
    console_client, api_client, gateway, faults
):
    api_client.post_chat().raise_for_status()
    duplicate_usage_record(gateway, api_client, 5000)
    faults.fail_dynamodb("error", operation="Query", skip=3)
    received = []
    with (
        console_client.stream("GET", "usage.csv") as export,
        pytest.raises(Exception, match="incomplete"),
    ):
        received.extend(export.iter_lines())
    assert received[-1].startswith("INCOMPLETE")


def test_page_read_count_is_independent_of_record_count(make_sandbox, make_console_client):
    gateway, link = make_sandbox()
    api_client, scanned_counts = gateway.create_client(), []
    api_client.post_chat().raise_for_status()
    client = make_console_client(f"{gateway.url}/console/")
    client.get(link)
    dynamodb_client = gateway.aws.dynamodb

    def count_items(send, *args, **kwargs):
        scanned_counts.append((response := send(*args, **kwargs)).get("ScannedCount", 1))
        return response

    for method in ("_send_request", "query", "batch_get_item"):
        setattr(dynamodb_client, method, partial(count_items, getattr(dynamodb_client, method)))
    counts = []
    for record_count in (1_000, 100_000):
        duplicate_usage_record(gateway, api_client, record_count - 1)
        scanned_counts.clear()
        for path in ("", f"?after=use_{int(time.time() * 1000):013d}{0:012x}", "playground"):
            client.get(path).raise_for_status()
        counts.append(sum(scanned_counts))
    assert 40 < counts[0] == counts[1] < 60


def test_api_function_imports_no_console_modules():
    code = "import sys, shannon_gateway.api.app; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not re.search("flask|authlib|jinja2|markdown_it|pygments|shannon_console", loaded.stdout)


@pytest.mark.parametrize("seed", range(20))
def test_chart_segments_sum_to_total_cost(seed):
    rng = random.Random(seed)
    models, max_cost = [f"m{n}" for n in range(rng.randint(0, 9))], 10 ** rng.randint(0, 12)
    spend = {
        date(2027, 1, 1) + timedelta(day): {
            model: rng.randint(1, max_cost) for model in models if rng.random() < 0.5
        }
        for day in range(30)
    }
    spend_chart = chart.build_chart(spend)
    assert len(spend_chart.series) <= chart.MAX_SERIES
    assert sum(cost for _, cost in spend_chart.series) == sum(bar.total for bar in spend_chart.bars)
    for bar in spend_chart.bars:
        assert sum(segment.cost for segment in bar.segments) == sum(spend[bar.day].values())
        assert all(0 <= segment.top <= 100 for segment in bar.segments)


def test_markdown_emits_only_allowed_tags_and_http_links():
    fragments = [
        *("<script>", "<img src=x>", '"', "[a]", "![a]", "(javascript:a)", "(data:text/html,a)"),
        *("(https://example.test)", "(//example.test)", "(/console/sign-in)", "<javascript:a>"),
        *("\n```", "python", '" onclick="a', "\n", "|a|\n|-:|\n", "*", "`", "&#106;", "[a]: x:y"),
    ]
    allowed = re.compile(
        r"/?(p|br|em|strong|code|pre|span|a|ul|li|table|thead|tbody|tr|th|td|hr)"
        r'( class="[^"]*"| href="https://example.test" target="_blank" rel="[a-z ]+")?'
    )
    rng = random.Random(1)
    for _ in range(2000):
        text = "".join(rng.choices(fragments, k=8))
        for tag in re.findall("<(.*?)>", markup.render_markdown(text)):
            assert allowed.fullmatch(tag), text


def test_invalid_renderer_input_is_rejected_and_not_logged(console_client, monkeypatch, caplog):
    assert console_client.post_with_csrf("markdown", text="a" * 500_001).status_code == 400
    assert console_client.post_with_csrf("markdown", text="a" * 5 * 2**20).status_code == 413
    assert (
        console_client.post_with_csrf("code", body={"import os; x": 1}, files={}).status_code == 400
    )
    assert (
        console_client.post_with_csrf(
            "code", body={"a": json.loads("[" * 400 + "]" * 400)}
        ).status_code
        == 400
    )
    monkeypatch.setattr(markup, "render_markdown", int)  # its ValueError quotes its input
    assert console_client.post_with_csrf("markdown", text="a private thought").status_code == 500
    assert "ValueError" in get_log_text(caplog)
    assert "private" not in get_log_text(caplog)
