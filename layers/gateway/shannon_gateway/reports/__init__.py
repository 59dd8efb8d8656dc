"""Usage, credit and cost reports from the ledger's records.

Generation requests use none of this package. See docs/accounts.md.
"""

from shannon_gateway.reports.currency import convert_to_tokens, convert_to_usd, format_usd
from shannon_gateway.reports.exchange_rate import (
    ExchangeRateError,
    enforce_rate,
    find_rate_mismatch,
    store_rate,
)
from shannon_gateway.reports.export import COLUMNS, render_csv
from shannon_gateway.reports.filters import UsageFilter
from shannon_gateway.reports.pagination import MAX_PAGE_SIZE, Paginator
from shannon_gateway.reports.service import ReportService
from shannon_gateway.reports.totals import GROUP_COLUMNS, get_total_columns
from shannon_gateway.reports.usage_reader import ProgressListener

__all__ = [
    "COLUMNS",
    "GROUP_COLUMNS",
    "MAX_PAGE_SIZE",
    "ExchangeRateError",
    "Paginator",
    "ProgressListener",
    "ReportService",
    "UsageFilter",
    "convert_to_tokens",
    "convert_to_usd",
    "enforce_rate",
    "find_rate_mismatch",
    "format_usd",
    "get_total_columns",
    "render_csv",
    "store_rate",
]
