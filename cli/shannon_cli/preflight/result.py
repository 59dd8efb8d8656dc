"""The result of a check, and the classification of AWS errors."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from shannon_gateway.clients import get_error_code


class CheckResult(NamedTuple):
    status: Literal["passed", "failed", "unknown"]
    detail: str
    fix: str | None = None  # a command, or an edit to the configuration


Check = tuple[str, Callable[[], CheckResult]]  # a name, and the function that runs it


def run_check(check: Callable[[], CheckResult]) -> CheckResult:
    """Run `check`. An AWS error that it does not handle, such as a denial, proves nothing."""
    try:
        return check()
    except ClientError as error:
        return CheckResult("unknown", f"{error.operation_name} returned {get_error_code(error)}")
    except BotoCoreError as error:
        return CheckResult("unknown", str(error))
