"""Runs the prepare function before any other function gets a new configuration."""

from aws_cdk import CfnResource, CustomResource, Stack
from aws_cdk import aws_s3 as s3
from constructs import Construct

from shannon_cdk.common import acknowledge_finding, make_allow_statement
from shannon_cdk.functions import PREPARE_TIMEOUT_SECONDS, Functions
from shannon_cdk.storage import Storage
from shannon_gateway.config import GatewayConfig


class DeployCheck(Construct):
    """Fails a deployment that would change the USD value of stored balances."""

    def __init__(
        self,
        scope: Construct,
        config: GatewayConfig,
        storage: Storage,
        functions: Functions,
        assets: s3.IBucket,
    ) -> None:
        super().__init__(scope, "Preparation")
        function, is_existing = functions.prepare, bool(config.deployment.existing_table)
        verbs = ["GetItem", "PutItem", "Query"]
        if is_existing:  # an existing table may lack the usage index
            verbs += ["DescribeTable", "UpdateTable"]
        for statement in (
            make_allow_statement([f"dynamodb:{verb}" for verb in verbs], [storage.table.table_arn]),
            make_allow_statement(["cloudformation:DescribeStacks"], [Stack.of(self).stack_id]),
            make_allow_statement(["s3:GetObject"], [assets.arn_for_objects("*")]),
        ):
            function.add_to_role_policy(statement)
        bucket = "cdk-hnb659fds-assets-<AWS::AccountId>-<AWS::Region>"
        reason = "The asset key of the running configuration is known only at run time."
        acknowledge_finding(
            function.role or function,
            f"IAM5[Resource::arn:<AWS::Partition>:s3:::{bucket}/*]",
            reason,
        )
        resource = CustomResource(
            self,
            "Table",
            service_token=function.function_arn,
            properties={
                "Table": storage.table.table_name,
                "Rate": f"{config.billing.usd_per_million_balance_tokens:f}",
                "IsExisting": str(is_existing).lower(),
            },
        )
        cfn_resource = resource.node.default_child
        assert isinstance(cfn_resource, CfnResource)
        # The default is an hour, during which the models' instances are billed. The L2 construct
        # would emit a string, which fails validation against the schema's integer.
        cfn_resource.add_property_override("ServiceTimeout", PREPARE_TIMEOUT_SECONDS + 60)
        deployment, model_logs = config.deployment, functions.backends.model_logs
        if (deployment.kms_key_arn or deployment.tags) and (arns := model_logs.list_group_arns()):
            # These groups are not stack resources, so the function sets their key and tags.
            settings = {
                "Arns": arns,
                "KmsKeyArn": deployment.kms_key_arn or "",
                "Tags": deployment.tags,
            }
            assert function.role
            # As JSON, because an override splits a tag key at each dot.
            cfn_resource.add_property_override("LogGroups", Stack.of(self).to_json_string(settings))
            model_logs.grant_configure(function.role)
            resource.node.add_dependency(model_logs)
        for dependent_function in functions.api, functions.console, functions.settle:
            dependent_function.node.add_dependency(resource)
