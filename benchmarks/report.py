"""Summarizes the rounds' metrics as medians, ranges and ratios, in JSON and in tables."""

from collections.abc import Mapping, Sequence
from statistics import median

from benchmarks.dialects import CHAT, DIALECTS
from benchmarks.measure import Metrics
from benchmarks.workloads import STORE_MS
from shannon_cli.output import print_result
from shannon_gateway.conversation import JsonObject

METRIC_NAMES = (
    "first_token_ms_4ms",
    "whole_reply_ms_4ms",
    "first_token_ms",
    "cpu_ms_request",
    "cpu_ms_200kb",
    "cpu_us_chunk_burst",
    "cpu_us_chunk_paced",
    "cold_start_s",
    "rss_mb",
)
# (required, goal) ratios of LiteLLM's value to the gateway's.
REQUIRED_RATIOS = {
    "first_token_ms_4ms": (1.2, 1.2),
    "first_token_ms": (8, 12),
    "cpu_ms_request": (5, 8),
    "cpu_ms_200kb": (4, 6),
    "cpu_us_chunk_burst": (40, 100),
    "cpu_us_chunk_paced": (5, 8),
    "cold_start_s": (25, 35),
    "rss_mb": (7, 10),
}
METHOD = """\
Each value is the median of the rounds, with the range in brackets. The gateway
checks a key, keeps a balance, logs metrics, and stores each Responses API response. The peers
have no database: they enforce no balance and store nothing.
- first_token_ms_4ms is the added latency to the first text, when each call to DynamoDB or S3 takes
  4 ms. Its aim is to be within 0.5 ms of one such call. In first_token_ms they take 0 ms.
- whole_reply_ms_4ms is the added latency of a small response that is not streamed.
- The aim for cold_start_s includes being ahead of TensorZero.
docs/performance.md has the full method."""

_FIRST_TOKEN_GOAL_MS = STORE_MS + 0.5

Rounds = Mapping[str, Mapping[str, Sequence[Metrics]]]  # by target, then dialect


def summarize_rounds(rounds: Rounds) -> JsonObject:
    """Return a summary per target: Chat's metrics at the top level, other dialects' nested."""
    report: JsonObject = {}
    for name, by_dialect in rounds.items():
        summaries = {
            dialect: _summarize_metrics(metrics) for dialect, metrics in by_dialect.items()
        }
        if name == "gateway":
            absolute_goals = _get_absolute_goals(rounds)
            for dialect, litellm_rounds in rounds.get("litellm", {}).items():
                gateway_summary = summaries[dialect]
                gateway_summary["against_litellm"] = _compare_with_litellm(
                    gateway_summary, _summarize_metrics(litellm_rounds), absolute_goals
                )
        report[name] = summaries.pop(CHAT.name) | summaries
    return report


def print_tables(report: JsonObject, names: Sequence[str]) -> None:
    for dialect in DIALECTS:
        summaries = {
            name: report[name] if dialect is CHAT else report[name].get(dialect.name)
            for name in names
        }
        if columns := {name: summary for name, summary in summaries.items() if summary}:
            print_result(
                [{dialect.name: key} | _build_row(key, columns) for key in METRIC_NAMES],
                as_json=False,
            )
            print()
    print(METHOD)


def _summarize_metrics(rounds: Sequence[Metrics]) -> JsonObject:
    values = {key: [round(metrics[key], 3) for metrics in rounds] for key in METRIC_NAMES}
    medians = {key: round(median(samples), 3) for key, samples in values.items()}
    return {
        **medians,
        "spread": {key: [min(samples), max(samples)] for key, samples in values.items()},
    }


def _get_absolute_goals(rounds: Rounds) -> Metrics:
    """Return the goals that are absolute values rather than ratios."""
    absolute_goals = {"first_token_ms_4ms": _FIRST_TOKEN_GOAL_MS}
    if "tensorzero" in rounds:
        absolute_goals["cold_start_s"] = _summarize_metrics(rounds["tensorzero"][CHAT.name])[
            "cold_start_s"
        ]
    return absolute_goals


def _compare_with_litellm(
    gateway_summary: JsonObject, litellm_summary: JsonObject, absolute_goals: Metrics
) -> JsonObject:
    comparison = {}
    for key, (target, goal) in REQUIRED_RATIOS.items():
        ratio = litellm_summary[key] / gateway_summary[key]
        if key in absolute_goals:
            goal = max(goal, litellm_summary[key] / absolute_goals[key])
        comparison[key] = {
            "ratio": round(ratio, 2),
            "target": target,
            "met": ratio >= target,
            "aim": round(goal, 2),
            "aim_met": ratio >= goal,
        }
    return comparison


def _build_row(key: str, columns: Mapping[str, JsonObject]) -> dict[str, object]:
    row: dict[str, object] = {
        name: "{} ({}-{})".format(*map(_format_number, (summary[key], *summary["spread"][key])))
        for name, summary in columns.items()
    }
    if comparison := columns.get("gateway", {}).get("against_litellm"):
        cells = comparison.get(key) or dict.fromkeys(comparison["rss_mb"], "")
        row |= {
            name: f"{value:g}x" if type(value) in (int, float) else value
            for name, value in cells.items()
        }
    return row


def _format_number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
