"""Usage pagination, filters, daily totals, the CSV export and the audit."""

import csv
import io
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from itertools import pairwise, product

import pytest

from shannon_gateway.clients.dynamodb_table import Index, Table
from shannon_gateway.config.models import Price
from shannon_gateway.config.plans import Billing
from shannon_gateway.events import Usage
from shannon_gateway.ledger.record_codec import encode_record
from shannon_gateway.ledger.records import UsageRecord
from shannon_gateway.ledger.reservation_codec import generate_record_id
from shannon_gateway.reports.currency import convert_to_tokens, convert_to_usd, format_usd
from shannon_gateway.reports.export import render_csv
from shannon_gateway.reports.filters import UsageFilter
from shannon_gateway.reports.service import ReportService
from shannon_gateway.reports.totals import GROUP_COLUMNS
from shannon_gateway.reports.usage_reader import ProgressListener
from tests.ledger.ledger_fixture import DAY, NOON, capture_api_error
from tests.ledger.test_upgrade import FORMAT_1_SAMPLE

PRICE = Price(input="0.1", cached_input="0.025", output=4)


class RecordingListener(ProgressListener):
    def __init__(self):
        self.counts, self.warnings = [], []
        self.advance, self.warn = self.counts.append, self.warnings.append


def create_reports(ledger_fixture, listener):
    billing = ledger_fixture.config.billing
    return ReportService(
        ledger_fixture.aws,
        ledger_fixture.table,
        billing,
        clock=ledger_fixture.get_time,
        progress=listener,
    )


def write_random_records(ledger_fixture, account_ids, count):
    """Write `count` seeded records over 40 days. Return (account id, record) pairs, newest first.

    Some records share an arrival millisecond.
    """
    rng, table, records = random.Random(count), Table(ledger_fixture.aws, ledger_fixture.table), []
    arrival_times = [NOON - rng.uniform(0, 40 * DAY) for _ in range(count // 2)]
    for cost in range(count):
        record = UsageRecord(
            id=generate_record_id(rng.choice(arrival_times), str(cost)),
            commit_sequence=0,
            request_id=rng.choice(["x", "y", None]),
            model=rng.choice("ab"),
            endpoint="/v1/messages",
            status=rng.choice(["completed"] * 4 + ["cancelled", "expired"]),
            usage=Usage(7, 2, 5, 1),
            cost=cost,
            calls=rng.randrange(2),
            key=rng.choice([None, "ci", "web"]),
            price=PRICE,
        )
        records.append((account_id := rng.choice(account_ids), record))
        table.put_item((account_id, record.id), encode_record(record))
    return sorted(records, key=lambda pair: pair[1].id, reverse=True)


def get_record_date(record):
    return datetime.fromtimestamp(record.created, UTC).date()


SEPTEMBER = {"first_day": date(2024, 9, 1), "last_day": date(2024, 9, 30)}
FILTERS = [
    ({}, lambda record: True),
    ({"model": "a", "key": "ci"}, lambda record: (record.model, record.key) == ("a", "ci")),
    ({"key": "main"}, lambda record: record.key is None),
    ({"status": "cancelled"}, lambda record: record.status == "cancelled"),
    ({"request_id": "x"}, lambda record: record.request_id == "x"),
    ({"record_or_request_id": "y"}, lambda record: record.request_id == "y"),
    (SEPTEMBER, lambda record: get_record_date(record).month == 9),
    ({"first_day": date.max}, lambda record: False),
    ({"last_day": date.min}, lambda record: False),
]


def test_pages_list_each_record_once_newest_first(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free", 9)
    for cost in range(6):
        ledger_fixture.charge_request(ada, cost)
    pages, after = [], None
    for _ in range(3):
        page = ledger_fixture.reports.get_usage_page(ada.account_id, 2, after)
        pages.append(([record["cost"] for record in page["data"]], page["has_more"]))
        after = page["data"][-1]["id"]
    assert pages == [([5, 4], True), ([3, 2], True), ([1, 0], False)]
    assert ledger_fixture.reports.get_usage_page(ada.account_id, 2, after) == {
        "data": [],
        "has_more": False,
    }
    assert page["data"][0] | {"id": "", "price": None} == {
        "id": "",
        "request_id": "r",
        "created": NOON,
        "model": "m-1.5",
        "endpoint": "/v1/chat/completions",
        "status": "completed",
        "prompt_tokens": 7,
        "cached_tokens": 2,
        "completion_tokens": 5,
        "reasoning_tokens": 1,
        "waived_cost": 0,
        "search_cost": 0,
        "cost": 1,
        "calls": 0,
        "usd": "0.0000002",
        "key": None,
        "price": None,
    }
    for limit, after in ((0, None), (1001, None), (1, "account"), (1, "topup#")):
        assert (
            capture_api_error(
                ledger_fixture.reports.get_usage_page, ada.account_id, limit, after
            ).status
            == 400
        )


def test_daily_totals_split_at_utc_midnight(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.now = NOON + DAY // 2 - 0.003
    ledger_fixture.charge_request(ada, 1)
    ledger_fixture.now = NOON + DAY // 2 - 0.002
    ledger_fixture.charge_request(ada, 2)
    for day, cost in ((date(2024, 10, 4), 1), (date(2024, 10, 5), 2)):
        usage_filter = UsageFilter(first_day=day, last_day=day)
        [total] = ledger_fixture.reports.compute_totals(ada.account_id, ["day"], usage_filter)
        assert (total["day"], total["cost"]) == (day.isoformat(), cost)


@pytest.mark.parametrize("has_index", [True, False])
def test_lists_and_totals_include_each_matching_record_once(ledger_fixture, monkeypatch, has_index):
    monkeypatch.setattr("shannon_gateway.reports.usage_reader.PAGE_SIZE", 7)
    if not has_index:
        monkeypatch.setattr(
            "shannon_gateway.reports.usage_reader.USAGE_INDEX", Index("gone", "status")
        )
    ids = [ledger_fixture.accounts.create_account("free", 5).account_id for _ in range(3)]
    stored, reports = (
        write_random_records(ledger_fixture, ids, 60),
        create_reports(ledger_fixture, listener := RecordingListener()),
    )
    reports.compute_totals(None, ["model"])
    assert (sum(listener.counts), len(listener.warnings)) == (60, 0 if has_index else 1)
    for (fields, matches), account_id in product(FILTERS, (None, ids[0])):
        usage_filter = UsageFilter(**fields)
        expected = [
            (owner_id, record)
            for owner_id, record in stored
            if matches(record) and account_id in (None, owner_id)
        ]
        for limit in (None, 3):
            actual = [
                (record["account_id"], record["id"])
                for record in reports.iter_usage_records(account_id, usage_filter, limit)
            ]
            assert actual == [(owner_id, record.id) for owner_id, record in expected[:limit]]
        sums = Counter()
        for owner_id, record in expected:
            labels = owner_id, record.key, f"{get_record_date(record):%Y-%m}"
            sums.update({(*labels, "cost"): record.cost, (*labels, "calls"): record.calls})
            sums[*labels, "requests"] += 1
        totals = reports.compute_totals(account_id, ["account", "key", "month"], usage_filter)
        assert dict(sums) == {
            (total["account_id"], total["key"], total["month"], name): total[name]
            for total, name in product(totals, ("cost", "calls", "requests"))
        }
        assert totals == sorted(totals, key=lambda total: (total["month"], -total["cost"]))


def test_reading_newest_records_is_independent_of_account_count(dynalite_ledger):
    ledger_fixture = dynalite_ledger
    write_random_records(ledger_fixture, [f"acct_{index:016x}" for index in range(50)], 100)
    with ledger_fixture.trace_calls() as calls:
        assert len(list(ledger_fixture.reports.iter_usage_records(None, limit=5))) == 5
    assert len(calls) == 9
    assert sum(call["ScannedCount"] for call in calls) == 15


def test_totals_regroup_by_fewer_columns(dynalite_ledger):
    write_random_records(dynalite_ledger, ["acct_1"], 20)
    reports = dynalite_ledger.reports
    fine_grained_totals = reports.compute_totals("acct_1", ["model", "key"])
    assert reports.regroup_totals(fine_grained_totals, ["key"]) == reports.compute_totals(
        "acct_1", ["key"]
    )
    assert sum(Decimal(total["usd"]) for total in fine_grained_totals) == Decimal(
        "0.000038"
    )  # 190 tokens


def test_search_paginates_in_both_directions(ledger_fixture):
    records, reports = (
        [record for _, record in write_random_records(ledger_fixture, ["acct_1"], 24)],
        ledger_fixture.reports,
    )
    for fields, matches in FILTERS:
        search = partial(reports.search_usage, "acct_1", UsageFilter(**fields), 4)
        pages = [search()]
        while pages[-1].older:
            pages.append(search(after=pages[-1].older))
        assert [record["id"] for page in pages for record in page.rows] == [
            record.id for record in records if matches(record)
        ]
        assert pages[0].newer is None
        for newer, older in pairwise(pages):
            assert search(before=older.newer) == newer
    [actual] = reports.search_usage(
        "acct_1", UsageFilter(record_or_request_id=records[5].id), 4
    ).rows
    assert actual["id"] == records[5].id
    assert actual["price"] == {"input": "0.10", "cached_input": "0.025", "output": "4.00"}
    assert (
        capture_api_error(reports.search_usage, "acct_1", UsageFilter(), 4, before="account").status
        == 400
    )


def test_sparse_search_returns_empty_page_with_cursor(moto_ledger, monkeypatch):
    monkeypatch.setattr("shannon_cli.sandbox.emulators.dynamodb._MAX_PAGE_ITEMS", 2)
    oldest = write_random_records(moto_ledger, ["acct_1"], 30)[-1][1]
    rare = replace(oldest, id=generate_record_id(0, "r"), model="rare")
    Table(moto_ledger.aws, moto_ledger.table).put_item(("acct_1", rare.id), encode_record(rare))
    search = partial(moto_ledger.reports.search_usage, "acct_1", UsageFilter(model="rare"), 4)
    assert (first := search()).rows == []
    assert [record["id"] for record in search(after=first.older).rows] == [rare.id]


def test_credits_are_listed_newest_first_with_their_causes(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free", 5).account_id
    ledger_fixture.accounts.add_credit(ada, 125_000_000, "z first")
    ledger_fixture.accounts.add_credit(ada, -1, "a second")
    ledger_fixture.now += 1
    ledger_fixture.accounts.add_credit(ada, 0, "m third", "plan_payment", "in_1")
    reports = ledger_fixture.reports
    first = reports.get_credits_page(ada, 3)
    second = reports.get_credits_page(ada, 3, first["data"][-1]["id"])
    assert (first["has_more"], second["has_more"]) == (True, False)
    assert [tuple(record.values())[1:] for record in first["data"] + second["data"]] == [
        (NOON + 1, 0, "0.00", "plan_payment", "in_1"),
        (NOON, -1, "-0.0000002", "refund", "a second"),
        (NOON, 125_000_000, "25.00", "top_up", "z first"),
        (NOON, 5, "0.000001", "opening", None),
    ]
    assert ledger_fixture.accounts.get_top_up(ada, "m third").reference == "in_1"
    assert ledger_fixture.accounts.get_top_up(ada, "none") is None
    for limit, after in ((0, None), (1001, None), (1, "cred_0")):
        assert capture_api_error(reports.get_credits_page, ada, limit, after).status == 400


def test_format_1_records_appear_in_every_report(ledger_fixture):
    for item in FORMAT_1_SAMPLE["items"]:
        ledger_fixture.client.put_item(TableName=ledger_fixture.table, Item=item)
    stored = {item["sk"]["S"]: item for item in FORMAT_1_SAMPLE["items"] if "cost" in item}
    old_cost = sum(int(item["cost"]["N"]) for item in stored.values())
    ledger_fixture.now = NOON + 1
    ledger_fixture.charge_request(ledger_fixture.accounts.create_account("free"), 9)
    new, *old = create_reports(ledger_fixture, listener := RecordingListener()).iter_usage_records(
        None
    )
    assert [record["id"] for record in old] == sorted(stored, reverse=True)
    assert {(record["key"], record["price"]) for record in old} == {(None, None)}
    assert len("".join(render_csv([new, *old])).splitlines()) == len(stored) + 2
    for group in GROUP_COLUMNS:
        totals = ledger_fixture.reports.compute_totals(None, [group], UsageFilter(key="main"))
        assert sum(total["cost"] for total in totals) == old_cost + 9
    credits = ledger_fixture.reports.get_credits_page(FORMAT_1_SAMPLE["ada"]["account_id"], 10)[
        "data"
    ]
    assert [
        (record["amount"], record["cause"], record["reference"]) for record in credits[-3:]
    ] == [
        (-100, "refund", "refund-1"),
        (300, "top_up", "payment-1"),
        (700, "opening", None),
    ]
    assert listener.warnings == []


def test_usd_conversion_is_exact_at_extreme_values():
    billing = Billing(usd_per_million_balance_tokens="999999.999999", default_plan="free")
    assert format_usd(convert_to_usd(10**21 + 1, billing)) == "999999999999000000000.999999999999"
    billing = Billing(usd_per_million_balance_tokens="0.3", default_plan="free")
    assert [convert_to_tokens(Decimal(paid), billing) for paid in ("3", "1")] == [10**7, 3_333_334]


def test_daily_spend_reads_one_item_per_day(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    for days, model in ((0, "old"), (30, "a"), (0, "b"), (0, "a"), (2, "b"), (1, "a"), (0, "a")):
        ledger_fixture.now += days * DAY
        ledger_fixture.charge_request(ada, 3, model=model)
    ledger_fixture.now += DAY
    with ledger_fixture.trace_calls() as calls:
        chart = ledger_fixture.reports.get_daily_spend(ada.account_id)
    assert list(chart.values()) == [*[{}] * 25, {"a": 6, "b": 3}, {}, {"b": 3}, {"a": 6}, {}]
    assert list(chart)[-1] == date(2024, 11, 7)
    assert [call.get("ScannedCount", 1) for call in calls] == [1, 2]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1", "@SUM(A1)", " =1", '"=1')),
        ("a;=1", "a;'=1"),
        *((text, text) for text in ("req-1", 'a,"b"', "a=b")),
    ],
)
def test_csv_export_escapes_formulas(text, cell):
    records = [{"created": NOON, "request_id": text, "cost": 3}] * 1500
    actual = list(csv.reader(io.StringIO("".join(render_csv(records, list(records[0]))))))
    assert actual == [list(records[0]), *[["2024-10-04T12:00:00Z", cell, "3"]] * 1500]


def test_audit_detects_any_modified_amount(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free", 50)
    ledger_fixture.charge_request(ada, 30)
    ledger_fixture.now += DAY
    ledger_fixture.charge_request(ada, 4)
    ledger_fixture.reserve(ada)
    account = ("grant", "spent", "credit", "net_grants", "calls_spent")
    account += ("unreserved", "unheld", "calls_unheld")
    for sk, name in (
        *(("account", name) for name in account),
        (ledger_fixture.list_usage_records(ada)[0]["id"], "cost"),
        ("topup#", "amount"),
        ("day#020000", "calls"),
    ):
        assert ledger_fixture.list_audit_problems() == []
        ledger_fixture.increment_attributes(ada.account_id, sk, **{name: 1})
        assert ledger_fixture.list_audit_problems(), name
        ledger_fixture.increment_attributes(ada.account_id, sk, **{name: -1})


def test_audit_detects_missing_or_corrupt_items(ledger_fixture):
    ada = ledger_fixture.accounts.create_account("free")
    ledger_fixture.charge_request(ada, 30)
    ledger_fixture.now += DAY
    [record] = ledger_fixture.list_usage_records(ada)
    ledger_fixture.get_balance(ada)

    def delete_and_audit(sk):
        key = {"pk": {"S": ada.account_id}, "sk": {"S": sk}}
        ledger_fixture.client.delete_item(TableName=ledger_fixture.table, Key=key)
        return ledger_fixture.list_audit_problems()

    assert delete_and_audit("day#020000") == [
        "the daily spend on m-1.5 is 0, but its records give 30"
    ]
    ledger_fixture.increment_attributes(ada.account_id, record["id"], cost=0.5)
    assert "an item is damaged" in ledger_fixture.list_audit_problems()[0]
    assert delete_and_audit("account") == ["it has records, but its account item is missing"]
