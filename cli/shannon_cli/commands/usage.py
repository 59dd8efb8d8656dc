"""`usage`: list, total and export requests."""

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import chain, islice
from typing import BinaryIO, get_args

import click

from shannon_cli import dates
from shannon_cli.account_access import open_accounts
from shannon_cli.output import json_option, print_json_array, print_result
from shannon_cli.progress import show_progress
from shannon_cli.target import Target, pass_target
from shannon_gateway.accounts import AccountService
from shannon_gateway.config import GatewayConfig
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import MAIN_KEY, Status
from shannon_gateway.reports import (
    COLUMNS,
    GROUP_COLUMNS,
    ReportService,
    UsageFilter,
    get_total_columns,
    render_csv,
)

MAX_TABLE_ROWS = 50
_EMAIL_BATCH_SIZE = 100
_TABLE_COLUMNS = (
    *("created", "account_id", "key", "request_id", "model", "status"),
    *("prompt_tokens", "completion_tokens", "cost", "usd"),
)


def _parse_groups(text: str) -> list[str]:
    groups = [group.strip().lower() for group in text.split(",")]
    if not set(groups) <= GROUP_COLUMNS.keys():
        raise click.BadParameter(f"expected {', '.join(GROUP_COLUMNS)}; got {text!r}")
    return groups


@click.command()
@click.option("--account", metavar="ID", help="Only this account, by id or email address.")
@click.option("--key", metavar="NAME", help=f"Only keys of this name. The main key is {MAIN_KEY}.")
@click.option("--model", metavar="ID", help="Only this model.")
@click.option(
    "--status",
    type=click.Choice(get_args(Status), case_sensitive=False),
    metavar="STATUS",
    help=f"Only requests with this status: {', '.join(get_args(Status))}.",
)
@click.option(
    "--day", type=dates.parse_day, metavar="DAY", help="Only this UTC day: YYYY-MM-DD or today."
)
@click.option("--month", type=dates.parse_month, metavar="MONTH", help="YYYY-MM, this or last.")
@click.option("--from", "first_day", type=dates.parse_day, metavar="DAY", help="From this day on.")
@click.option(
    "--to", "last_day", type=dates.parse_day, metavar="DAY", help="Up to the end of this day."
)
@click.option("--request-id", metavar="ID", help="Only requests with this x-request-id.")
@click.option(
    "--by",
    type=_parse_groups,
    multiple=True,
    metavar="GROUPS",
    help="Print totals by account, key, model, day or month. Comma-separated: day,model.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"Only the newest N requests. Default: all, but {MAX_TABLE_ROWS} in a table of requests.",
)
@click.option(
    "--csv",
    "csv_file",
    type=click.File("wb", lazy=True),
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Write CSV to FILE, or without one to standard output.",
)
@json_option
@pass_target
def usage(
    target: Target,
    *,
    account: str | None,
    key: str | None,
    model: str | None,
    status: str | None,
    day: date | None,
    month: dates.DateRange | None,
    first_day: date | None,
    last_day: date | None,
    request_id: str | None,
    by: Sequence[list[str]],
    limit: int | None,
    csv_file: BinaryIO | None,
    as_json: bool,
) -> None:
    """List requests with their tokens and cost, newest first, or total them with --by."""
    if csv_file and as_json:
        raise click.UsageError("give --csv or --json, not both")
    first_day, last_day = _resolve_date_range(day, month, first_day, last_day)
    usage_filter = UsageFilter(
        model=model and _resolve_model_id(target.config, model),
        key=key,
        status=status,
        first_day=first_day,
        last_day=last_day,
        request_id=request_id,
    )
    # Records have no reference cycles, and garbage collection took a third of the time.
    gc.set_threshold(100_000)
    groups = _normalize_groups(by, is_single_account=account is not None)
    is_table = not (csv_file or as_json)
    is_preview = is_table and not (groups or limit)
    with open_accounts(target) as service, show_progress("rows") as progress_bar:
        account_id = None if account is None else service.resolve_account_id(account)
        reports = ReportService(
            target.aws, target.table, target.config.billing, progress=progress_bar
        )
        records: Iterable[JsonObject]
        if groups:
            columns = get_total_columns(groups)
            records = reports.compute_totals(account_id, groups, usage_filter, limit)
        else:
            columns = _TABLE_COLUMNS if is_table else COLUMNS
            records = reports.iter_usage_records(
                account_id, usage_filter, MAX_TABLE_ROWS + 1 if is_preview else limit
            )
        if "account_id" in columns:
            columns, records = _insert_email_column(columns), _add_emails(service, records)
        if is_table:
            table_rows = [_make_table_row(row, columns) for row in records]
            progress_bar.end()
            _print_table(table_rows, MAX_TABLE_ROWS if is_preview else len(table_rows))
            return
        if (csv_file or sys.stdout).isatty():  # the progress bar would corrupt the output
            progress_bar.end()
        if csv_file:
            for chunk in render_csv(records, columns):
                click.echo(chunk.encode(), csv_file, nl=False)
        else:
            print_json_array(records)


def _resolve_date_range(
    day: date | None, month: dates.DateRange | None, first_day: date | None, last_day: date | None
) -> tuple[date | None, date | None]:
    if sum(map(bool, (day, month, first_day or last_day))) > 1:
        raise click.UsageError("give only one of --day, --month and a range with --from and --to")
    if first_day and last_day and first_day > last_day:
        raise click.UsageError(f"--from {first_day} is after --to {last_day}")
    return month or (day or first_day, day or last_day)


def _normalize_groups(by: Sequence[list[str]], is_single_account: bool) -> list[str]:
    groups = [group for group_list in by for group in group_list]
    if "key" in groups and not is_single_account:  # key names are unique only within an account
        groups.insert(groups.index("key"), "account")
    return list(dict.fromkeys(groups))


def _insert_email_column(columns: Sequence[str]) -> tuple[str, ...]:
    """Return `columns` with `email` at its released index, before the columns added since."""
    index = columns.index("waived_cost") if "waived_cost" in columns else len(columns)
    return (*columns[:index], "email", *columns[index:])


def _add_emails(service: AccountService, records: Iterable[JsonObject]) -> Iterator[JsonObject]:
    """Yield each of `records` with its account's email address added.

    One batch read covers the first `_EMAIL_BATCH_SIZE` records. If a later record has another
    account, all email addresses are read.
    """
    records = iter(records)
    first_batch = list(islice(records, _EMAIL_BATCH_SIZE))
    emails = service.get_emails({row["account_id"] for row in first_batch})
    has_all_emails = False
    for row in chain(first_batch, records):
        if row["account_id"] not in emails and not has_all_emails:
            emails, has_all_emails = service.get_emails(), True
        yield row | {"email": emails.get(row["account_id"])}


def _make_table_row(record: JsonObject, columns: Sequence[str]) -> JsonObject:
    """Return `record`'s `columns` for display.

    `email` follows `account_id`; `key` is never empty.
    """
    row: JsonObject = {}
    for name in columns:
        row[name] = (record[name] or MAIN_KEY) if name == "key" else record[name]
        if name == "account_id":
            row["email"] = record["email"]
    return row


def _print_table(table_rows: list[JsonObject], max_rows: int) -> None:
    print_result(table_rows[:max_rows], as_json=False, empty_message="No requests found.")
    if len(table_rows) > max_rows:
        click.echo(
            f"These are the newest {max_rows}. For more, use --limit, --by or --csv.", err=True
        )


def _resolve_model_id(config: GatewayConfig, name: str) -> str:
    """Return the model id for `name`, or `name` itself, which may be that of a removed model."""
    return config.model_ids_by_name.get(name.lower(), name)
