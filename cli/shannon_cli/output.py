"""Output formatting for the commands: aligned text or JSON."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import islice

import click

Record = Mapping[str, object]

_JSON_BATCH_SIZE = 1000
_TIME_COLUMNS = frozenset({"created", "resets_at", "expires", "plan_until"})
_DOLLAR_COLUMNS = frozenset({"usd", "credit_usd"})

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_result(
    result: Record | Sequence[Record], as_json: bool, *, empty_message: str = "Nothing found."
) -> None:
    """Print `result` as JSON, as name-value pairs (a mapping) or as a table, without truncation."""
    if as_json:
        click.echo(json.dumps(result))
    elif isinstance(result, Mapping):
        width = max(map(len, result))
        click.echo(
            "\n".join(f"{name:{width}}  {_format_value(name, result[name])}" for name in result)
        )
    else:
        click.echo(_format_table(result) if result else empty_message)


def print_json_array(records: Iterable[Record]) -> None:
    """Stream `records` as one JSON array. If iteration fails, the output is not valid JSON."""
    records, prefix = iter(records), "["
    while batch := list(islice(records, _JSON_BATCH_SIZE)):
        click.echo(prefix + json.dumps(batch)[1:-1], nl=False)
        prefix = ", "
    click.echo("[]" if prefix == "[" else "]")


def escape_unprintable(text: str) -> str:
    """Return `text` with unprintable characters escaped, so a terminal cannot interpret them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _format_table(records: Sequence[Record]) -> str:
    columns = []
    for name in records[0]:
        cells = [name, *(_format_value(name, record[name]) for record in records)]
        width = max(map(len, cells))
        is_count = name not in _TIME_COLUMNS and any(type(r[name]) is int for r in records)
        numeric = is_count or name in _DOLLAR_COLUMNS
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _format_value(name: str, value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int() if name in _TIME_COLUMNS:
            return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(value))
        case int():
            return f"{value:,}"
        case str() if name in _DOLLAR_COLUMNS:
            return _format_usd(Decimal(value))
        case list() | tuple():
            return escape_unprintable(",".join(value))
        case _:
            return escape_unprintable(str(value))


def _format_usd(amount: Decimal) -> str:
    """Format `amount` with two decimals, or with two significant digits if it is below $0.10."""
    decimal_digits = max(2, 1 - amount.adjusted()) if amount else 2
    whole, _, fraction = f"{abs(amount):,.{decimal_digits}f}".partition(".")
    return f"{'-' if amount < 0 else ''}${whole}.{fraction.rstrip('0'):0<2}"
