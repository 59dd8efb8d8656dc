"""`restore`: compare a restored table with the old one, and carry over the later changes."""

from contextlib import ExitStack
from dataclasses import asdict

import click

from shannon_cli.account_access import open_accounts
from shannon_cli.output import escape_unprintable, json_option, print_result
from shannon_cli.table_merge import TableMerge
from shannon_cli.target import Target, open_other_table, pass_target


@click.command()
@click.option("--old", metavar="TABLE", help="The table that is being replaced.")
@click.option("--restored", metavar="TABLE", help="The table that was restored from a backup.")
@click.option("--apply", "should_apply", is_flag=True, help="Write to the restored table.")
@click.option(
    "--skip",
    multiple=True,
    metavar="VALUE",
    help="Do not carry over the rows with this account_id, kind or reference. Repeatable.",
)
@json_option
@pass_target
def restore(
    target: Target,
    *,
    old: str | None,
    restored: str | None,
    should_apply: bool,
    skip: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show what a restored table lacks, and with --apply carry it over exactly once.

    Give --restored while the gateway still uses the old table, and --old after it has switched. For
    a sandbox, TABLE is a data directory. The old table is only read. It is safe to repeat.
    """
    if not (old or restored):
        raise click.UsageError(
            "Give --restored before the gateway switches tables, or --old after."
        )
    with ExitStack() as stack:
        old_target, restored_target = (
            stack.enter_context(open_other_table(target, name)) if name else target
            for name in (old, restored)
        )
        if old_target.table_id == restored_target.table_id:
            raise click.UsageError(
                f"Expected two tables, but the old and the restored one are {old_target.table_id}."
            )
        stack.enter_context(open_accounts(target))  # converts the ledger's errors
        is_live = restored_target.table_id == target.table_id
        merge = TableMerge(old_target, restored_target, is_live=is_live, skip=skip)
        rows, problems = merge.run_merge(should_apply=should_apply)
    differences = list(map(asdict, rows))
    if as_json:
        print_result({"ok": not problems, "differences": differences, "problems": problems}, True)
    else:
        print_result(differences, False, empty_message="No differences.")
        if not should_apply and any(row.status == "pending" for row in rows):
            click.echo("Nothing was changed. Add --apply to carry over the pending rows.", err=True)
    if problems:
        raise click.ClickException(
            "\n".join(["these need manual action", *map(escape_unprintable, problems)])
        )
