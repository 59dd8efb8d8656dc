"""The CloudWatch dashboard, with sections for availability, latency, spend and GPU utilization."""

from collections.abc import Iterable

from aws_cdk import Aws, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk.aws_cloudwatch import IWidget, Metric
from aws_cdk.aws_logs import ILogGroup
from constructs import Construct

from shannon_cdk.monitoring.metrics import COMPONENT_NAMESPACE, Metrics
from shannon_cdk.monitoring.queries import TOP_ACCOUNTS_QUERY

_OUTCOMES = ("completed", "cut", "timed_out", "cancelled", "abandoned", "refused", "failed")
_CAUSES = {
    "Rejections by cause": (
        *("authentication", "forbidden", "invalid_request", "not_found", "context_length"),
        *("flood", "quota", "abandoned", "cancelled", "client_timeout"),
    ),
    "Models starting, overloaded or slow": (
        *("model_starting", "overloaded", "first_token", "silence", "deadline", "line"),
    ),
    "Failures by cause": ("backend", "schema", "ledger", "media", "search", "store", "internal"),
}
_FALLBACK_METRICS = ("Shed", "Fallbacks", "FailedFallbacks")
_BACKGROUND_FAILURE_METRICS = (
    *("EndedReasoning", "RecoveredHolds", "QueuedSettlements", "FailedSettlements"),
    *("StoreFailures", "AbortedValidations"),
)
_FULL_WIDTH = 24


def add_dashboard(
    scope: Construct, metrics: Metrics, alarms: list[cloudwatch.IAlarm], api_logs: ILogGroup
) -> None:
    rows = {
        "Is it up?": [_make_alarm_status_widget(alarms), *_make_health_widgets(metrics)],
        "Is it slow?": _make_latency_widgets(metrics),
        "Who is spending?": [*_make_cost_widgets(metrics), _make_top_accounts_widget(api_logs)],
        "Are the GPUs busy?": _make_gpu_widgets(metrics),
    }
    dashboard = cloudwatch.Dashboard(
        scope,
        "Dashboard",
        dashboard_name=f"{Stack.of(scope).stack_name}-{Aws.REGION}",  # dashboard names are global
        default_interval=Duration.hours(6),
    )
    for title, widgets in rows.items():
        heading = cloudwatch.TextWidget(markdown=f"## {title}", width=_FULL_WIDTH, height=1)
        dashboard.add_widgets(heading)
        dashboard.add_widgets(*widgets)


def _make_alarm_status_widget(alarms: list[cloudwatch.IAlarm]) -> IWidget:
    return cloudwatch.AlarmStatusWidget(alarms=alarms, width=_FULL_WIDTH, height=4)


def _make_health_widgets(metrics: Metrics) -> list[IWidget]:
    def make_count_metrics(prefix: str, names: Iterable[str]) -> list[Metric]:
        return [metrics.make_total_metric(f"{prefix}.{name}", label=name) for name in names]

    error_metrics = [
        *metrics.make_function_metrics("Errors").values(),
        *metrics.make_function_metrics("Throttles").values(),
    ]
    api = metrics.rest_api
    return [
        _make_graph("Requests by outcome", make_count_metrics("Outcome", _OUTCOMES), stacked=True),
        *(
            _make_graph(title, make_count_metrics("Cause", causes), stacked=True)
            for title, causes in _CAUSES.items()
        ),
        _make_graph(
            "Shed by a backend, and fallbacks", map(metrics.make_total_metric, _FALLBACK_METRICS)
        ),
        _make_graph("At API Gateway", [api.metric_count(), api.metric_server_error()]),
        _make_graph("Lambda errors and throttles", error_metrics),
        _make_graph(
            "Failures not visible to clients",
            map(metrics.make_total_metric, _BACKGROUND_FAILURE_METRICS),
        ),
    ]


def _make_latency_widgets(metrics: Metrics) -> list[IWidget]:
    def make_percentile_metrics(name: str) -> list[Metric]:
        return [
            metrics.make_total_metric(name, percentile, label=percentile)
            for percentile in ("p50", "p90", "p99")
        ]

    return [
        _make_graph("Time to first token, ms", make_percentile_metrics("TimeToFirstToken")),
        _make_graph(
            "Median time to first token, ms", metrics.make_model_metrics("TimeToFirstToken", "p50")
        ),
        _make_graph(
            "Median tokens per second", metrics.make_model_metrics("TokensPerSecond", "p50")
        ),
        _make_graph("Time in the wait queue, ms", make_percentile_metrics("WaitInLine")),
        _make_graph(
            "Requests that waited", [metrics.make_total_metric("WaitInLine", "SampleCount")]
        ),
        _make_graph(
            "Lambda concurrency",
            metrics.make_function_metrics("ConcurrentExecutions", "Maximum").values(),
        ),
    ]


def _make_cost_widgets(metrics: Metrics) -> list[IWidget]:
    return [
        _make_graph("Cost, balance tokens", metrics.make_model_metrics("Cost"), stacked=True),
        _make_graph(
            "Waived balance tokens, and denied waivers",
            map(metrics.make_total_metric, ("WaivedCost", "DeniedWaivers")),
        ),
        _make_graph("Prompt tokens", metrics.make_model_metrics("PromptTokens"), stacked=True),
        _make_graph(
            "Completion tokens", metrics.make_model_metrics("CompletionTokens"), stacked=True
        ),
    ]


def _make_top_accounts_widget(api_logs: ILogGroup) -> IWidget:
    return cloudwatch.LogQueryWidget(
        title="Top accounts",
        log_group_names=[api_logs.log_group_name],
        query_lines=TOP_ACCOUNTS_QUERY,
        width=_FULL_WIDTH,
    )


def _make_gpu_widgets(metrics: Metrics) -> list[IWidget]:
    graphs = {
        "GPU use, % (none while scaled to zero)": (
            COMPONENT_NAMESPACE,
            "GPUUtilizationNormalized",
            "Average",
        ),
        "Requests in flight per replica": ("AWS/SageMaker", "ConcurrentRequestsPerCopy", "Maximum"),
        "Calls while scaled to zero": ("AWS/SageMaker", "NoCapacityInvocationFailures", "Sum"),
    }
    return [
        _make_graph(title, metrics.make_component_metrics(*source))
        for title, source in graphs.items()
    ]


def _make_graph(title: str, series: Iterable[Metric], *, stacked: bool = False) -> IWidget:
    return cloudwatch.GraphWidget(
        title=title,
        left=list(series),
        stacked=stacked,
        width=_FULL_WIDTH // 3,
        left_y_axis=cloudwatch.YAxisProps(min=0, show_units=False),
    )
