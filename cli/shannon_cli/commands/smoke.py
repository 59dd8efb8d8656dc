"""`smoke`: run smoke tests against a running gateway."""

import re
from collections.abc import Callable

import click
from urllib3.exceptions import HTTPError

from shannon_cli.output import escape_unprintable, json_option, print_result
from shannon_cli.smoke.checks import Checks
from shannon_cli.smoke.client import CheckError, Client


@click.command()
@click.argument("url")
@click.option(
    "--key",
    envvar="SHANNON_API_KEY",
    show_envvar=True,
    required=True,
    help="An API key. Six short responses are charged to it.",
)
@click.option("--model", metavar="ID", help="[default: the gateway's default model]")
@click.option(
    "--wait",
    type=click.IntRange(0),
    default=1800,
    show_default=True,
    metavar="SECONDS",
    help="Timeout for a model to start after it has scaled to zero.",
)
@json_option
def smoke(url: str, key: str, model: str | None, wait: int, as_json: bool) -> None:
    """Test a running gateway in every dialect.

    URL is the stack's ApiUrl or the sandbox's URL, with or without /v1.
    """
    if not re.fullmatch(r"https?://[^\s?#]+", url := url.strip()):
        raise click.BadParameter("expected it to start with https:// or http://", param_hint="URL")
    if not re.fullmatch(r"[!-~]+", key := key.strip()):
        raise click.BadParameter("expected a key, which has no spaces", param_hint="--key")
    checks = Checks(Client(url.rstrip("/").removesuffix("/v1"), key, wait), model)
    results = [_run_check(*check, quiet=as_json) for check in checks.list_prerequisites()]
    if all(result["ok"] for result in results):
        results += [_run_check(*check, quiet=as_json) for check in checks.iter_remaining_checks()]
    passed = all(result["ok"] for result in results)
    if as_json:
        print_result({"ok": passed, "checks": results}, as_json)
    if not passed:
        raise SystemExit(1)


def _run_check(name: str, check: Callable[[], str], *, quiet: bool) -> dict[str, object]:
    try:
        ok, detail = True, check()
    except (CheckError, HTTPError) as error:
        ok, detail = False, str(error)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        ok, detail = False, f"the response is not in the expected format ({error!r})"
    if not quiet:
        click.echo(f"{'ok' if ok else 'FAILED':6}  {name:16}  {escape_unprintable(detail)}")
    return {"check": name, "ok": ok, "detail": detail}
