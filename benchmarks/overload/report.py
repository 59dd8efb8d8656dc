"""Prints the overload benchmark's metrics with their allowed ranges."""

from collections.abc import Mapping

from benchmarks.overload.parameters import OverloadParameters
from benchmarks.overload.scenario import Metrics
from shannon_cli.output import print_result

# The (minimum, maximum) allowed value of each metric.
ALLOWED_RANGES = {
    "cut_replies": (0, 0),
    "capacity_in_whole_replies_percent": (90, 100),
    "charged_beyond_whole_replies": (0, 0),
    "refused_without_503_and_retry_after": (0, 0),
    "slowest_refusal_seconds": (0, 1),
    "light_requests_unanswered": (0, 0),
    "most_slots_given_before_a_light_request": (0, 0),
}


def print_table(results: Mapping[str, Metrics], parameters: OverloadParameters) -> None:
    rows = []
    for key in next(iter(results.values())):
        row = {"overload": key} | {
            name: _format_value(metrics[key]) for name, metrics in results.items()
        }
        rows.append(
            row | (_evaluate_range(key, results["gateway"][key]) if "gateway" in results else {})
        )
    print_result(rows, as_json=False)
    print(
        f"\n{parameters.client_count} clients request {parameters.response_seconds:g} s responses "
        f"from a model with {parameters.slots} slots and a capacity of {parameters.capacity}.\n"
        "See docs/performance.md."
    )


def _evaluate_range(key: str, value: float | None) -> dict[str, str]:
    if key not in ALLOWED_RANGES:
        return {"target": "", "met": ""}
    minimum, maximum = ALLOWED_RANGES[key]
    is_met = value is not None and minimum <= value <= maximum
    return {"target": f"{minimum}-{maximum}" if maximum else "0", "met": "yes" if is_met else "NO"}


def _format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:g}"
