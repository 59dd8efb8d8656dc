"""The bucket of stored responses. The api function encrypts each response before upload."""

from aws_cdk import Duration, RemovalPolicy
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_s3 as s3
from constructs import Construct

from shannon_cdk.common import acknowledge_finding, make_allow_statement
from shannon_gateway.config import StoredResponses


class ResponseStore(Construct):
    """Do not change this construct's id or its bucket's.

    CloudFormation would replace the bucket.
    """

    def __init__(self, scope: Construct, settings: StoredResponses, api: lambda_.Function) -> None:
        super().__init__(scope, "ResponseStore")
        self.bucket = s3.Bucket(
            self,
            "Bucket",
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            enforce_ssl=True,
            lifecycle_rules=[s3.LifecycleRule(expiration=Duration.days(settings.days))],
            # CloudFormation cannot delete a non-empty bucket. The lifecycle rule empties it.
            removal_policy=RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        )
        acknowledge_finding(
            self.bucket, "S1", "Its objects are ciphertext, and only the api function reads it."
        )
        actions = ["s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
        api.add_to_role_policy(make_allow_statement(actions, [self.bucket.arn_for_objects("*")]))
        # Without ListBucket, S3 returns 403 for a missing object, as it does for a denied request.
        api.add_to_role_policy(make_allow_statement(["s3:ListBucket"], [self.bucket.bucket_arn]))
        api.add_environment("SHANNON_RESPONSE_BUCKET", self.bucket.bucket_name)
        assert api.role
        objects = f"<{api.stack.get_logical_id(self._get_cfn_bucket())}.Arn>/*"
        acknowledge_finding(
            api.role, f"IAM5[Resource::{objects}]", "Each response is an object of its own."
        )

    def _get_cfn_bucket(self) -> s3.CfnBucket:
        resource = self.bucket.node.default_child
        assert isinstance(resource, s3.CfnBucket)
        return resource
