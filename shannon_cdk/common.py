"""Helpers that several constructs share."""

from aws_cdk import Acknowledgment, ArnFormat, RemovalPolicy, Stack, Validations
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from constructs import Construct, IConstruct


def create_log_group(scope: Construct, id: str, retention_days: int) -> logs.ILogGroup:
    group = logs.LogGroup(scope, id, removal_policy=RemovalPolicy.DESTROY)
    resource = group.node.default_child
    assert isinstance(resource, logs.CfnLogGroup)
    resource.retention_in_days = retention_days  # the L2 construct accepts only enum values
    return group


def make_allow_statement(actions: list[str], resources: list[str]) -> iam.PolicyStatement:
    return iam.PolicyStatement(actions=actions, resources=resources)


def grant_read_secret(role: iam.Role, name: str) -> None:
    """Allow `role` to read the secret `name`, whose ARN ends in six random characters."""
    arn = Stack.of(role).format_arn(
        service="secretsmanager",
        resource="secret",
        resource_name=f"{name}-??????",
        arn_format=ArnFormat.COLON_RESOURCE_NAME,
    )
    role.add_to_policy(make_allow_statement(["secretsmanager:GetSecretValue"], [arn]))


def acknowledge_finding(scope: IConstruct, rule: str, reason: str) -> None:
    """Acknowledge the cdk-nag AWS Solutions finding `rule` on `scope`, with `reason`."""
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))
