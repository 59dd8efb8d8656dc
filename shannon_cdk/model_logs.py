"""SageMaker's log groups, created with a retention but outside the stack, to survive a rollback.

They show why a model failed to start. As retained stack resources, their fixed names would make the
next deployment fail.
"""

from aws_cdk import Aws, CfnResource, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from constructs import Construct

from shannon_cdk.common import acknowledge_finding, make_allow_statement

_ARN_TEMPLATE = "arn:{}:logs:{}:{}:log-group:"
_RETENTION_OPERATIONS = ("CreateLogGroup", "CreateLogStream", "PutLogEvents", "PutRetentionPolicy")


class ModelLogs(Construct):
    def __init__(self, scope: Construct, retention_days: int) -> None:
        super().__init__(scope, "ModelLogs")
        self._retention_days = retention_days
        self._group_names: list[str] = []
        self._group_pattern = f"/aws/sagemaker/*/{Stack.of(self).stack_name.lower()}-*"
        # The CDK's LogRetention function also sets the retention of its own log group.
        patterns = self._group_pattern, "/aws/lambda/*-LogRetention*"
        statement = make_allow_statement(
            [f"logs:{verb}" for verb in _RETENTION_OPERATIONS],
            list(map(_format_log_group_arn, patterns)),
        )
        role = iam.Role(
            self,
            "Role",
            assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"),
            inline_policies={"Logs": iam.PolicyDocument(statements=[statement])},
        )
        for pattern in patterns:
            _acknowledge_wildcard(
                role, pattern, "These are this stage's model logs, and the function's own."
            )
        self.helper_role = role
        # Otherwise the CDK grants access to every log group.
        self._role = role.without_policy_updates()

    def grant_write(self, role: iam.Role, endpoint: str) -> None:
        """Create `endpoint`'s log groups, and allow `role` to write to them.

        `role` depends on the groups, so they exist before SageMaker would create them.
        """
        verbs = ("CreateLogGroup", "CreateLogStream", "DescribeLogStreams", "PutLogEvents")
        for kind in ("Endpoints", "InferenceComponents"):
            name = f"/aws/sagemaker/{kind}/{endpoint}"
            role.node.add_dependency(self._create_log_group(name))
            role.add_to_policy(
                make_allow_statement(
                    [f"logs:{verb}" for verb in verbs], [_format_log_group_arn(f"{name}:*")]
                )
            )
            _acknowledge_wildcard(role, f"{name}:*", "SageMaker names the streams of this group.")

    def grant_configure(self, role: iam.IRole) -> None:
        """Allow `role` to set the KMS key and the tags of the groups."""
        actions = ["logs:AssociateKmsKey", "logs:TagResource"]
        role.add_to_principal_policy(
            make_allow_statement(actions, [_format_log_group_arn(self._group_pattern)])
        )
        _acknowledge_wildcard(role, self._group_pattern, "These are this stage's model log groups.")

    def list_group_arns(self) -> list[str]:
        return list(map(_format_log_group_arn, self._group_names))

    def _create_log_group(self, name: str) -> Construct:
        self._group_names.append(name)
        group = logs.LogRetention(
            self, name, log_group_name=name, retention=logs.RetentionDays.ONE_DAY, role=self._role
        )
        resource = group.node.default_child
        assert isinstance(resource, CfnResource)
        resource.add_property_override(
            "RetentionInDays", self._retention_days
        )  # the L2 construct accepts only enum values
        return group


def _format_log_group_arn(group: str) -> str:
    return _ARN_TEMPLATE.format(Aws.PARTITION, Aws.REGION, Aws.ACCOUNT_ID) + group


def _acknowledge_wildcard(role: iam.IRole, group: str, reason: str) -> None:
    arn = _ARN_TEMPLATE.format("<AWS::Partition>", "<AWS::Region>", "<AWS::AccountId>") + group
    acknowledge_finding(role, f"IAM5[Resource::{arn}]", reason)
