"""The console function's access to the Stripe secrets, and the metrics for payment failures."""

from aws_cdk import Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs

from shannon_cdk.common import grant_read_secret
from shannon_gateway.config import SecretNames


def grant_stripe_secrets(console: lambda_.Function, role: iam.Role) -> None:
    """Pass the Stripe secrets' names to `console`, and allow `role` to read them.

    The operator creates the API key secret, and `payments setup` creates the webhook secret.
    """
    names = SecretNames.from_stack_name(Stack.of(console).stack_name)
    console.add_environment("SHANNON_STRIPE_KEY_NAME", names.api_key)
    console.add_environment("SHANNON_STRIPE_WEBHOOK_SECRET_NAME", names.webhook_secret)
    for name in names:
        grant_read_secret(role, name)


def create_payment_failure_metric(console_logs: logs.ILogGroup, marker: str) -> cloudwatch.Metric:
    """Return a metric that counts the lines of `console_logs` that contain `marker`."""
    counter = console_logs.add_metric_filter(
        marker,
        filter_pattern=logs.FilterPattern.all_terms(marker),
        metric_namespace=f"ShannonGateway/{Stack.of(console_logs).stack_name}",
        metric_name=marker,
    )
    return counter.metric(statistic="Sum")
