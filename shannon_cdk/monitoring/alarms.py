"""The notifying alarms. Each has a section with its name in docs/runbook.md.

No alarm reads API Gateway's 5xx count, which includes the 503 of a model that is scaled to zero,
and none treats missing data as breaching. So an idle system raises no alarm.
"""

from collections.abc import Iterable, Mapping
from math import ceil

from aws_cdk import Aws, CfnOutput, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from aws_cdk.aws_cloudwatch_actions import SnsAction
from aws_cdk.aws_sns_subscriptions import EmailSubscription
from constructs import Construct

from shannon_cdk.monitoring.metrics import Metrics, make_liveness_metrics
from shannon_cdk.payments import create_payment_failure_metric
from shannon_cdk.scaling import make_invocations_metric, make_no_capacity_metric
from shannon_gateway.config import PAYMENT_NOT_APPLIED, WRONG_WEBHOOK_SECRET
from shannon_gateway.config.vllm_server import VllmServer

# Alarm name: (the api function's metric, threshold per five minutes, description).
_COUNT_ALARMS = {
    "InternalErrors": ("Cause.internal", 1, "The gateway's code failed on a request."),
    "LedgerUnreachable": ("Cause.ledger", 3, "Requests are rejected because DynamoDB fails."),
    "FailedSettlements": ("FailedSettlements", 1, "A response was served but not settled."),
    "RecoveredHolds": ("RecoveredHolds", 1, "A process exited with an open reservation."),
    "LineTooLong": ("Cause.line", 5, "Requests timed out in their account's wait queue."),
    "RequestsShed": ("Cause.overloaded", 3, "Requests are rejected by an overloaded model."),
    "FallbackFailures": ("FailedFallbacks", 3, "A fallback was needed, and failed."),
    "StoreFailures": ("StoreFailures", 3, "Stored responses cannot be written or read."),
    "MediaFailures": ("Cause.media", 3, "The media function fails."),
    "SearchFailures": ("Cause.search", 3, "The search provider fails."),
}
_TIMEOUT_METRICS = {
    "unstarted": "Cause.first_token",
    "stalled": "Cause.silence",
    "unanswered": "Cause.deadline",
    "cut_short": "Outcome.timed_out",
}


class Alarms(Construct):
    def __init__(self, scope: Construct, metrics: Metrics, emails: Iterable[str]) -> None:
        super().__init__(scope, "Alarms")
        self.alarms: list[cloudwatch.IAlarm] = []
        self._topic = self._make_topic(emails)
        for name, (metric, count, description) in _COUNT_ALARMS.items():
            self._add_alarm(name, description, metrics.make_total_metric(metric), count)
        description = "Settlements failed for hours, and are in the dead-letter queue."
        self._add_alarm("DeadSettlements", description, metrics.dead_settlements, 1)
        self._add_function_alarms(metrics)
        self._add_model_alarms(metrics)

    def add_payment_alarms(self, console_logs: logs.ILogGroup) -> None:
        for name, description in (
            (PAYMENT_NOT_APPLIED, "An event from Stripe could not be applied to the ledger."),
            (WRONG_WEBHOOK_SECRET, "An event that Stripe sent failed signature verification."),
        ):
            self._add_alarm(name, description, create_payment_failure_metric(console_logs, name), 1)

    def _add_function_alarms(self, metrics: Metrics) -> None:
        for name, description in (
            ("Errors", "A function crashed, timed out or ran out of memory."),
            ("Throttles", "Lambda throttles requests at its concurrency limit."),
        ):
            self._add_alarm(
                f"Function{name}", description, _sum_metrics(metrics.make_function_metrics(name)), 1
            )

    def _add_model_alarms(self, metrics: Metrics) -> None:
        percent_failed = cloudwatch.MathExpression(
            expression="IF(failed >= 3, 100 * failed / requests, 0)",
            using_metrics={
                "failed": metrics.make_total_metric("Cause.backend"),
                "requests": metrics.make_total_metric("Requests"),
            },
        )
        self._add_alarm(
            "BackendFailures", "Backends fail 5% of requests or more.", percent_failed, 5
        )
        first_token = metrics.make_total_metric("TimeToFirstToken", "p50")
        description = "The median time to first token is 15 seconds or more."
        self._add_alarm("SlowFirstToken", description, first_token, 15_000, periods=3)
        description = "A model has been overloaded for 15 minutes."
        self._add_alarm("ModelFull", description, metrics.make_total_metric("Shed"), 1, periods=3)
        timeouts = {key: metrics.make_total_metric(name) for key, name in _TIMEOUT_METRICS.items()}
        self._add_alarm("RequestsTimedOut", "Requests time out.", _sum_metrics(timeouts), 3)
        for name, server in metrics.managed_servers.items():
            self._add_scale_from_zero_alarm(name, server)
            if hours := server.hours_until_scaled_to_zero:
                self._add_scale_to_zero_alarm(name, server, hours)

    def _add_scale_from_zero_alarm(self, name: str, server: VllmServer) -> None:
        rejections = make_no_capacity_metric(name).with_(period=Duration.minutes(10))
        description = "A model still has no replica after being called for longer than startup."
        # Startup may span a partial period at each end.
        periods = ceil(server.cold_start_minutes / 10) + 2
        self._add_alarm(
            "ModelNotWaking", description, rejections, 1, periods=periods, suffix=f"-{server.name}"
        )

    def _add_scale_to_zero_alarm(self, name: str, server: VllmServer, hours: int) -> None:
        """Alarm if `server` runs for over `hours` with no invocations.

        It does not read the in-flight metric, so it still fires if that metric breaks
        scale-to-zero.
        """
        running_without_invocations = cloudwatch.MathExpression(
            expression="IF(FILL(calls, 0) == 0, FILL(copy, 0) + FILL(instance, 0), 0)",
            using_metrics={"calls": make_invocations_metric(name), **make_liveness_metrics(name)},
            period=Duration.hours(1),
        )
        description = "A GPU that should scale to zero has run for hours with no calls."
        suffix = f"-{server.name}"
        self._add_alarm(
            "ModelNotSleeping",
            description,
            running_without_invocations,
            1,
            periods=hours + 1,
            suffix=suffix,
        )

    def _add_alarm(
        self,
        name: str,
        description: str,
        metric: cloudwatch.IMetric,
        threshold: int,
        *,
        periods: int = 1,
        suffix: str = "",
    ) -> None:
        alarm = cloudwatch.Alarm(
            self,
            name + suffix,
            alarm_name=f"{Stack.of(self).stack_name}-{name}{suffix}",
            alarm_description=f"{description} See docs/runbook.md#{name.lower()}",
            metric=metric,
            threshold=threshold,
            evaluation_periods=periods,
            treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
        )
        alarm.add_alarm_action(SnsAction(self._topic))
        self.alarms.append(alarm)

    def _make_topic(self, emails: Iterable[str]) -> sns.Topic:
        topic = sns.Topic(self, "Topic", enforce_ssl=True)
        # The policy that enforces TLS replaces the default policy, which allowed CloudWatch to
        # publish.
        topic.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[topic.topic_arn],
                conditions={"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
            )
        )
        for email in dict.fromkeys(emails):
            topic.add_subscription(EmailSubscription(email))
        CfnOutput(self, "AlarmTopicArn", key="AlarmTopicArn", value=topic.topic_arn)
        return topic


def _sum_metrics(metrics: Mapping[str, cloudwatch.IMetric]) -> cloudwatch.MathExpression:
    expression = " + ".join(f"FILL({key}, 0)" for key in metrics)
    return cloudwatch.MathExpression(expression=expression, using_metrics=metrics)
