"""The public construct, which contains the whole gateway."""

import re
from pathlib import Path

from aws_cdk import CfnOutput, Stack
from aws_cdk import aws_apigateway as apigateway
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk.aws_s3_assets import Asset
from constructs import Construct

from shannon_cdk.compliance import Compliance
from shannon_cdk.deploy_check import DeployCheck
from shannon_cdk.functions import Functions
from shannon_cdk.monitoring import Monitoring
from shannon_cdk.oidc import configure_oidc
from shannon_cdk.rest_api import RestApi
from shannon_cdk.storage import Storage
from shannon_cdk.stored_responses import ResponseStore
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.aws_validation import load_deployable_config

# Endpoint names start with the stack's name, and the policy for their log groups relies on it.
_STACK_NAME_PATTERN = re.compile(r"[A-Za-z](-?[A-Za-z0-9])*")
_MAX_STACK_NAME_LENGTH = 40


class Gateway(Construct):
    """The gateway that the gateway.toml at `config_path` describes. A stack can contain only one.

    `stage` names the REST API's stage. `table`, `key_secret` and `kms_key` override the
    `existing_table`, `existing_key_secret` and `kms_key_arn` of `[deployment]`.

    Raises ConfigError if the configuration cannot be deployed, and ValueError for an unusable
    stack name.
    """

    api: apigateway.RestApi
    url: str
    table: dynamodb.ITable
    key_secret: secretsmanager.ISecret
    functions: dict[str, lambda_.Function]  # api, console, media, prepare and settle

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        config_path: str | Path,
        stage: str = "prod",
        table: dynamodb.ITable | None = None,
        key_secret: secretsmanager.ISecret | None = None,
        kms_key: kms.IKey | None = None,
    ) -> None:
        super().__init__(scope, id)
        # Without this flag, a change to a layer alone would publish no new function version.
        self.node.set_context("@aws-cdk/aws-lambda:recognizeLayerVersion", True)
        stack, path = Stack.of(self), Path(config_path).resolve()
        _validate_stack_name(stack.stack_name)
        config = _override_deployment(
            load_deployable_config(path),
            existing_table=table.table_name if table else None,
            existing_key_secret=key_secret.secret_arn if key_secret else None,
            kms_key_arn=kms_key.key_arn if kms_key else None,
        )
        previous_ids = {child.node.id for child in stack.node.children}
        self._create_resources(config, path, stage)
        # The CDK adds its helper functions to the stack, outside this construct.
        helpers = [child for child in stack.node.children if child.node.id not in previous_ids]
        Compliance(self, config.deployment, [self, *helpers])

    def _create_resources(self, config: GatewayConfig, config_path: Path, stage: str) -> None:
        storage = Storage(self, config.deployment)
        functions = Functions(self, config, config_path, storage)
        if config.stored_responses.enabled:
            ResponseStore(self, config.stored_responses, functions.api)
        rest_api = RestApi(self, stage, config.deployment)
        # Lambda updates a function's settings and code separately. An alias switches both
        # atomically.
        rest_api.add_routes(functions.api.add_alias("live"), functions.console.add_alias("live"))
        # Create retained resources after the likeliest failure, so a first rollback leaves none.
        storage.node.add_dependency(functions.backends)
        oidc_environment = configure_oidc(
            self,
            config.console,
            rest_api.url,
            depends_on=functions.backends,
            brand_name=config.brand.name,
        )
        for name, value in oidc_environment.items():
            functions.console.add_environment(name, value)
        config_asset = Asset(self, "Catalog", path=str(config_path))
        DeployCheck(self, config, storage, functions, config_asset.bucket)
        Monitoring(self, config, functions, rest_api)

        self.api, self.url = rest_api.api, rest_api.url
        self.table, self.key_secret = storage.table, storage.key_secret
        self.functions = {
            "api": functions.api,
            "console": functions.console,
            "media": functions.media,
            "prepare": functions.prepare,
            "settle": functions.settle,
        }
        # The CLI reads these outputs to connect to a deployment.
        outputs = {
            "ApiUrl": rest_api.url,
            "TableName": storage.table.table_name,
            "KeySecretArn": storage.key_secret.secret_arn,
            "SettlementQueueUrl": functions.settlements.queue.queue_url,
            "CatalogUrl": config_asset.s3_object_url,
        }
        for name, value in outputs.items():
            CfnOutput(self, name, key=name, value=value)


def _validate_stack_name(name: str) -> None:
    if len(name) > _MAX_STACK_NAME_LENGTH or not _STACK_NAME_PATTERN.fullmatch(name):
        raise ValueError(
            f"expected a top-level stack whose name has at most {_MAX_STACK_NAME_LENGTH} letters, "
            f"digits and single hyphens; got {name!r}"
        )


def _override_deployment(config: GatewayConfig, **values: str | None) -> GatewayConfig:
    """Return `config` with the non-None `values`, unvalidated because they may be CDK tokens."""
    overrides = {key: value for key, value in values.items() if value}
    return config.model_copy(update={"deployment": config.deployment.model_copy(update=overrides)})
