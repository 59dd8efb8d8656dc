"""Applies `[deployment]`'s tags, KMS key, permissions boundary, web ACL and VPC to each resource.

It sets properties by resource type, after all resources exist. So it also reaches the resources
that the CDK creates itself, and changes no logical id.
"""

from collections.abc import Mapping, Sequence

from aws_cdk import Aws, CfnOutput, CfnResource, Tags
from aws_cdk import aws_apigateway as apigateway
from aws_cdk import aws_cognito as cognito
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct, IConstruct

from shannon_cdk.common import acknowledge_finding, create_log_group
from shannon_cdk.model_logs import ModelLogs
from shannon_cdk.vllm_endpoint import VllmEndpoint
from shannon_gateway.config import Deployment, Vpc

_FUNCTION_TYPE = "AWS::Lambda::Function"
_KMS_ACTIONS = ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey"]
_FUNCTION_KMS_SERVICES = ("dynamodb", "lambda", "logs", "s3", "secretsmanager", "sqs")
_LAMBDA_NETWORK_ACTIONS = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
]
_SAGEMAKER_NETWORK_ACTIONS = [
    "ec2:CreateNetworkInterface",
    "ec2:CreateNetworkInterfacePermission",
    "ec2:DeleteNetworkInterface",
    "ec2:DeleteNetworkInterfacePermission",
    "ec2:DescribeDhcpOptions",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSecurityGroups",
    "ec2:DescribeSubnets",
    "ec2:DescribeVpcEndpoints",
    "ec2:DescribeVpcs",
]


class Compliance(Construct):
    """Applies `deployment` to every resource under `scopes`, of which one must contain `scope`."""

    def __init__(
        self, scope: Construct, deployment: Deployment, scopes: Sequence[IConstruct]
    ) -> None:
        super().__init__(scope, "Compliance")
        self._scopes = scopes
        if deployment.kms_key_arn or deployment.tags:
            self._create_helper_log_groups(deployment.log_days)
        if deployment.vpc:
            self._attach_to_vpc(deployment.vpc)
        if deployment.kms_key_arn:
            self._encrypt_resources(deployment.kms_key_arn)
        if deployment.web_acl_arn:
            self._associate_web_acl(deployment.web_acl_arn)
        if arn := deployment.permissions_boundary_arn:
            self._set_properties({"AWS::IAM::Role": {"PermissionsBoundary": arn}})
        for tagged_scope in scopes:
            for key, value in deployment.tags.items():
                Tags.of(tagged_scope).add(key, value)

    def _create_helper_log_groups(self, retention_days: int) -> None:
        """Give the CDK's helper function a log group: Lambda's default has no key and no tags."""
        for resource in self._list_resources():
            if resource.cfn_resource_type == _FUNCTION_TYPE and not isinstance(
                resource, lambda_.CfnFunction
            ):
                group = create_log_group(self, "HelperLogs", retention_days)
                resource.add_property_override("LoggingConfig.LogGroup", group.log_group_name)
                [model_logs] = [c for c in self._list_constructs() if isinstance(c, ModelLogs)]
                group.grant_write(model_logs.helper_role)

    def _attach_to_vpc(self, vpc: Vpc) -> None:
        # A new security group allows all egress and no ingress.
        group_id = ec2.CfnSecurityGroup(
            self,
            "SecurityGroup",
            group_description="Gateway functions and models",
            vpc_id=vpc.vpc_id,
        ).attr_group_id
        CfnOutput(self, "SecurityGroupId", key="SecurityGroupId", value=group_id)
        groups, subnets = {"SecurityGroupIds": [group_id]}, list(vpc.subnet_ids)
        sagemaker_properties = {"VpcConfig": groups | {"Subnets": subnets}}
        functions = self._set_properties(
            {_FUNCTION_TYPE: {"VpcConfig": groups | {"SubnetIds": subnets}}}
        )
        self._set_properties(
            {
                "AWS::SageMaker::EndpointConfig": sagemaker_properties,
                "AWS::SageMaker::Model": sagemaker_properties,
            }
        )
        statements = [
            iam.PolicyStatement(actions=_LAMBDA_NETWORK_ACTIONS, resources=["*"]),
            # Only Lambda itself needs these actions. This key is set on calls by a function's code.
            iam.PolicyStatement(
                effect=iam.Effect.DENY,
                actions=_LAMBDA_NETWORK_ACTIONS,
                resources=["*"],
                conditions={"Null": {"lambda:SourceFunctionArn": "false"}},
            ),
        ]
        policy = self._create_function_policy("NetworkAccess", statements, functions)
        acknowledge_finding(
            policy, "IAM5[Resource::*]", "Lambda requires these actions on all resources."
        )
        self._grant_to_models(
            iam.PolicyStatement(actions=_SAGEMAKER_NETWORK_ACTIONS, resources=["*"])
        )

    def _encrypt_resources(self, key_arn: str) -> None:
        resources = self._set_properties(_make_encryption_properties(key_arn))
        statement = _make_key_statement(key_arn, _FUNCTION_KMS_SERVICES)
        self._create_function_policy("KeyAccess", [statement], resources)
        self._grant_to_models(_make_key_statement(key_arn, ["logs"]))

    def _associate_web_acl(self, web_acl_arn: str) -> None:
        for construct in self._list_constructs():
            if isinstance(construct, apigateway.Stage):
                resource_arn = construct.stage_arn
            elif isinstance(construct, cognito.UserPool):
                resource_arn = construct.user_pool_arn
            else:
                continue
            CfnResource(
                self,
                f"WebAcl{type(construct).__name__}",
                type="AWS::WAFv2::WebACLAssociation",
                properties={"ResourceArn": resource_arn, "WebACLArn": web_acl_arn},
            )

    def _create_function_policy(
        self, id: str, statements: list[iam.PolicyStatement], dependents: list[CfnResource]
    ) -> iam.Policy:
        """Attach `statements` to every function's role before `dependents` are created or updated.

        Otherwise the running functions would lose access to a store when it gets a new key.
        """
        policy = iam.Policy(self, id, statements=statements)
        for construct in self._list_constructs():
            if isinstance(construct, lambda_.Function) and construct.role:
                policy.attach_to_role(construct.role)
            elif isinstance(construct, ModelLogs):
                policy.attach_to_role(construct.helper_role)
        for resource in dependents:
            resource.node.add_dependency(policy)
        return policy

    def _grant_to_models(self, statement: iam.PolicyStatement) -> None:
        for construct in self._list_constructs():
            if isinstance(construct, VllmEndpoint):
                construct.role.add_to_policy(statement)

    def _set_properties(
        self, properties_by_type: Mapping[str, Mapping[str, object]]
    ) -> list[CfnResource]:
        """Set the properties of each resource whose type is listed, and return those resources."""
        resources = [r for r in self._list_resources() if r.cfn_resource_type in properties_by_type]
        for resource in resources:
            for name, value in properties_by_type[resource.cfn_resource_type].items():
                resource.add_property_override(name, value)
        return resources

    def _list_resources(self) -> list[CfnResource]:
        return [item for item in self._list_constructs() if isinstance(item, CfnResource)]

    def _list_constructs(self) -> list[IConstruct]:
        return [construct for scope in self._scopes for construct in scope.node.find_all()]


def _make_encryption_properties(key_arn: str) -> dict[str, dict[str, object]]:
    """Return the properties that select `key_arn`, by resource type. All update in place.

    SageMaker's endpoint configuration is absent: it rejects a key for instances with local NVMe.
    """
    bucket_rule = {
        "BucketKeyEnabled": True,
        "ServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key_arn},
    }
    return {
        "AWS::Cognito::UserPool": {
            "KeyConfiguration": {"KeyType": "CUSTOMER_MANAGED_KEY", "KmsKeyArn": key_arn}
        },
        "AWS::DynamoDB::Table": {
            "SSESpecification": {"SSEEnabled": True, "SSEType": "KMS", "KMSMasterKeyId": key_arn}
        },
        _FUNCTION_TYPE: {"KmsKeyArn": key_arn},
        "AWS::Logs::LogGroup": {"KmsKeyId": key_arn},
        "AWS::S3::Bucket": {
            "BucketEncryption": {"ServerSideEncryptionConfiguration": [bucket_rule]}
        },
        "AWS::SNS::Topic": {"KmsMasterKeyId": key_arn},
        "AWS::SQS::Queue": {"KmsMasterKeyId": key_arn},
        "AWS::SecretsManager::Secret": {"KmsKeyId": key_arn},
    }


def _make_key_statement(key_arn: str, services: Sequence[str]) -> iam.PolicyStatement:
    """Allow use of `key_arn` only through `services`, each of which checks its own permissions."""
    hosts = [f"{service}.{Aws.REGION}.amazonaws.com" for service in services]
    return iam.PolicyStatement(
        actions=_KMS_ACTIONS,
        resources=[key_arn],
        conditions={"StringEquals": {"kms:ViaService": hosts}},
    )
