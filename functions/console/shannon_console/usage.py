"""Routes that search, aggregate and export usage records, with one shared set of filters."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import chain

from flask import Blueprint, Response, abort, render_template, request

from shannon_console.context import get_context
from shannon_console.sessions import require_account
from shannon_gateway import errors
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import FREE_STATUSES, MAIN_KEY, Status
from shannon_gateway.reports import UsageFilter, get_total_columns, render_csv

PAGE_SIZE = 20
TOTALS_DAYS = 30
MAX_TOTALLED_RECORDS = 200_000
STATUS_DESCRIPTIONS: dict[Status, str] = {
    "completed": "The model finished its reply.",
    "cut": "The reply reached its token limit.",
    "timed_out": "The reply reached the time limit.",
    "cancelled": "You stopped it, and paid for its input and the output so far.",
    "abandoned": "The caller left before the end, and paid for the input and the output so far.",
    "refused": "The request could not be used, such as for a broken file or too long a prompt.",
    "failed": "The model or the gateway failed.",
    "expired": "The gateway lost the request before it could record it.",
}
_FILTER_NAMES = ("id", "model", "key", "status", "first_day", "last_day")
_MAX_FILTER_CHARS = 256  # the maximum length of a request id
_GROUP_BY_FIELDS = ("model", "key")

routes = Blueprint("usage", __name__)


def build_requests_context(account_id: str) -> JsonObject:
    """Return the template variables of `requests.html` for `account_id`.

    Without filters it reads one page, regardless of the total record count.
    """
    filters = _parse_filters()
    after, before = request.args.get("after"), request.args.get("before")
    search_result = get_context().reports.search_usage(
        account_id, _to_usage_filter(filters), PAGE_SIZE, after=after, before=before
    )
    return {"search_result": search_result, **_build_filter_context(filters)}


@routes.get("/usage.csv")
def export_usage() -> Response:
    records = get_context().reports.iter_usage_records(
        require_account()["account_id"], _to_usage_filter(_parse_filters())
    )
    return _make_csv_response("usage.csv", render_csv(records))


@routes.get("/totals")
def show_totals_page() -> str:
    account_id, filters = require_account()["account_id"], _parse_filters()
    if not filters:
        first_day = datetime.now(UTC).date() - timedelta(TOTALS_DAYS - 1)
        filters = {"first_day": first_day.isoformat()}
    totals = _query_totals(account_id, filters)
    return render_template(
        "totals.html",
        totals_by_group={
            group: get_context().reports.regroup_totals(totals, [group])
            for group in _GROUP_BY_FIELDS
        },
        overall=get_context().reports.regroup_totals(totals, []),
        is_partial=_is_partial(totals),
        named_keys=get_context().accounts.list_named_keys(account_id),
        **_build_filter_context(filters),
    )


@routes.get("/totals.csv")
def export_totals() -> Response:
    totals = _query_totals(require_account()["account_id"], _parse_filters())
    if _is_partial(totals):
        abort(400, f"Totals cover fewer than {MAX_TOTALLED_RECORDS:,} requests. Choose fewer days.")
    rows = (total | {"key": total["key"] or MAIN_KEY} for total in totals)
    return _make_csv_response("totals.csv", render_csv(rows, get_total_columns(_GROUP_BY_FIELDS)))


def _query_totals(account_id: str, filters: dict[str, str]) -> list[JsonObject]:
    return get_context().reports.compute_totals(
        account_id, _GROUP_BY_FIELDS, _to_usage_filter(filters), MAX_TOTALLED_RECORDS
    )


def _is_partial(totals: list[JsonObject]) -> bool:
    request_count: int = sum(total["requests"] for total in totals)
    return request_count >= MAX_TOTALLED_RECORDS


def _build_filter_context(filters: dict[str, str]) -> JsonObject:
    return {
        "filters": filters,
        "statuses": STATUS_DESCRIPTIONS,
        "free_statuses": FREE_STATUSES,
        "main_key": MAIN_KEY,
    }


def _parse_filters() -> dict[str, str]:
    filters = {name: text for name in _FILTER_NAMES if (text := request.args.get(name, "").strip())}
    for name, text in filters.items():
        if len(text) > _MAX_FILTER_CHARS:
            abort(400, f"{name} must have at most {_MAX_FILTER_CHARS} characters, got {len(text)}.")
    return filters


def _to_usage_filter(filters: dict[str, str]) -> UsageFilter:
    return UsageFilter(
        record_or_request_id=filters.get("id"),
        model=filters.get("model"),
        key=filters.get("key"),
        status=filters.get("status"),
        first_day=_parse_day(filters, "first_day"),
        last_day=_parse_day(filters, "last_day"),
    )


def _parse_day(filters: dict[str, str], name: str) -> date | None:
    text = filters.get(name)
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        abort(400, f"{name} must be a date in YYYY-MM-DD format, such as 2027-01-31.")


def _make_csv_response(filename: str, chunks: Iterator[str]) -> Response:
    # Read before the headers are sent, so that an early failure gets an error status.
    first_chunk = next(chunks)
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(
        chain([first_chunk], _append_truncation_marker(chunks)),
        mimetype="text/csv",
        headers=headers,
    )


def _append_truncation_marker(chunks: Iterator[str]) -> Iterator[str]:
    """Yield `chunks`; on ApiError, yield an INCOMPLETE line and re-raise.

    API Gateway may end a failed stream as if it were complete.
    """
    try:
        yield from chunks
    except errors.ApiError:
        yield "INCOMPLETE: the export broke off here. Download it again.\r\n"
        raise
