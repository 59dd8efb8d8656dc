"""The ledger's table, and the secret from which API keys are derived. Both are retained."""

from aws_cdk import RemovalPolicy
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from shannon_cdk.common import acknowledge_finding
from shannon_gateway.config import Deployment


class Storage(Construct):
    """Do not change this construct's id or its children's: CloudFormation would replace them."""

    def __init__(self, scope: Construct, deployment: Deployment) -> None:
        super().__init__(scope, "Storage")
        self.table = self._resolve_table(deployment.existing_table)
        self.key_secret = self._resolve_key_secret(deployment.existing_key_secret)

    def _resolve_table(self, existing_name: str | None) -> dynamodb.ITable:
        if existing_name:
            return dynamodb.Table.from_table_name(self, "Table", existing_name)
        table = dynamodb.Table(
            self,
            "Table",
            partition_key=dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="sk", type=dynamodb.AttributeType.STRING),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            deletion_protection=True,
            removal_policy=RemovalPolicy.RETAIN,
        )
        # Only the operator's reports read this index. See `reports/usage_reader.py`.
        table.add_global_secondary_index(
            index_name="usage",
            partition_key=dynamodb.Attribute(name="status", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="sk", type=dynamodb.AttributeType.STRING),
        )
        return table

    def _resolve_key_secret(self, existing_arn: str | None) -> secretsmanager.ISecret:
        if existing_arn:
            return secretsmanager.Secret.from_secret_complete_arn(self, "KeySecret", existing_arn)
        secret = secretsmanager.Secret(
            self,
            "KeySecret",
            description="API keys are derived from this. Do not rotate or delete it.",
            # Any change to these settings makes CloudFormation generate a new value.
            generate_secret_string=secretsmanager.SecretStringGenerator(
                password_length=64, exclude_punctuation=True
            ),
            removal_policy=RemovalPolicy.RETAIN,
        )
        acknowledge_finding(
            secret, "SMG4", "With another value, no existing key could be shown again."
        )
        return secret
