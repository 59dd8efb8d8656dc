"""The queue that holds settlements while DynamoDB fails, and its dead-letter queue."""

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from shannon_cdk.common import make_allow_statement

SETTLE_TIMEOUT_SECONDS = 30

_RETENTION_PERIOD = Duration.days(14)  # the SQS maximum
_MAX_RECEIVE_COUNT = 720  # at least six hours of retries


class Settlements(Construct):
    """Each message is an unapplied charge. Applying one is idempotent."""

    def __init__(self, scope: Construct) -> None:
        super().__init__(scope, "Settlements")
        self._dead_letter_queue = sqs.Queue(
            self, "DeadLetters", retention_period=_RETENTION_PERIOD, enforce_ssl=True
        )
        self.queue = sqs.Queue(
            self,
            "Queue",
            retention_period=_RETENTION_PERIOD,
            # Lambda's minimum, because a reservation stays open until its settlement is applied.
            # It must stay below the ledger's `GRACE_PERIOD_SECONDS`.
            visibility_timeout=Duration.seconds(SETTLE_TIMEOUT_SECONDS),
            dead_letter_queue=sqs.DeadLetterQueue(
                queue=self._dead_letter_queue, max_receive_count=_MAX_RECEIVE_COUNT
            ),
            enforce_ssl=True,
        )

    def grant_send(self, role: iam.Role) -> None:
        role.add_to_policy(make_allow_statement(["sqs:SendMessage"], [self.queue.queue_arn]))

    def add_consumer(self, function: lambda_.Function) -> None:
        verbs = ("ReceiveMessage", "DeleteMessage", "GetQueueAttributes")
        function.add_to_role_policy(
            make_allow_statement([f"sqs:{v}" for v in verbs], [self.queue.queue_arn])
        )
        function.add_event_source_mapping(
            "Settlements",
            event_source_arn=self.queue.queue_arn,
            batch_size=10,
            report_batch_item_failures=True,
        )

    def make_dead_letter_metric(self) -> cloudwatch.IMetric:
        """Return the metric for the number of messages in the dead-letter queue."""
        return self._dead_letter_queue.metric_approximate_number_of_messages_visible()
