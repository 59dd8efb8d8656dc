"""`preflight`: check that an AWS account has what a first deployment needs."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from shannon_cli.config_file import get_default_config_path, report_config_errors
from shannon_cli.output import escape_unprintable, json_option, print_result
from shannon_cli.preflight.checks import AccountChecks
from shannon_cli.preflight.result import CheckResult, run_check
from shannon_cli.region import find_region
from shannon_gateway.config.aws_validation import load_deployable_config

_EXIT_CODES = {"passed": 0, "failed": 1, "unknown": 3}  # click uses 2 for a usage error


@click.command()
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="[default: ./gateway.toml, or else the built-in default]",
)
@click.option(
    "--stack",
    metavar="NAME",
    default="shannon-prod",
    show_default=True,
    help="The stack that you will deploy, in AWS_REGION or your profile's.",
)
@json_option
def preflight(config: Path | None, stack: str, as_json: bool) -> None:
    """Check an AWS account before a first deployment. Changes nothing.

    Each Bedrock or URL backend is called for one token, which its provider bills. The exit code is
    1 if a check failed, and otherwise 3 if a check could not be made.
    """
    with report_config_errors():
        gateway_config = load_deployable_config(config or get_default_config_path())
    if not (region := find_region()):
        raise click.ClickException("No AWS region is configured. Set AWS_REGION.")
    os.environ["AWS_DEFAULT_REGION"] = region  # botocore does not read AWS_REGION
    checks = AccountChecks(gateway_config, stack, region)
    records = [_report_check("credentials", checks.check_credentials, quiet=as_json)]
    if records[0]["status"] == "passed":
        records += [_report_check(*check, quiet=as_json) for check in checks.iter_checks()]
    statuses = {record["status"] for record in records}
    status = next(status for status in ("failed", "unknown", "passed") if status in statuses)
    if as_json:
        print_result({"status": status, "region": region, "checks": records}, as_json)
    raise SystemExit(_EXIT_CODES[status])


def _report_check(name: str, check: Callable[[], CheckResult], *, quiet: bool) -> dict[str, object]:
    result = run_check(check)
    if not quiet:
        click.echo(escape_unprintable(f"{result.status:7}  {name}: {result.detail}"))
        if result.fix:
            click.echo(escape_unprintable(f"{'':7}  Fix: {result.fix}"))
    return {"check": name, **result._asdict()}
