"""The Lambda functions, each with its own log group, role and minimal set of libraries."""

import json
from collections.abc import Mapping
from pathlib import Path

from aws_cdk import Aws, Duration, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from shannon_cdk.backends import Backends
from shannon_cdk.common import (
    acknowledge_finding,
    create_log_group,
    grant_read_secret,
    make_allow_statement,
)
from shannon_cdk.packaging import Bundles
from shannon_cdk.payments import grant_stripe_secrets
from shannon_cdk.settlements import SETTLE_TIMEOUT_SECONDS, Settlements
from shannon_cdk.storage import Storage
from shannon_gateway.attachments import limits as media_limits
from shannon_gateway.config import GatewayConfig

_PYTHON = lambda_.Runtime.PYTHON_3_13
_ARM = lambda_.Architecture.ARM_64
_LEDGER_OPERATIONS = ("BatchGetItem", "GetItem", "PutItem", "Query", "UpdateItem")
PREPARE_TIMEOUT_SECONDS = 300
_FUNCTION_NAMES = ("api", "console", "media", "prepare", "settle")


class Functions(Construct):
    def __init__(
        self, scope: Construct, config: GatewayConfig, config_path: Path, storage: Storage
    ) -> None:
        super().__init__(scope, "Functions")
        self._config = config
        self._config_path = config_path
        self._storage = storage
        self._bundles = Bundles()
        self._runtime_layer = self._create_layer(
            "RuntimeLayer", self._bundles.build_runtime_layer()
        )
        self._gateway_layer = self._create_layer(
            "GatewayLayer", self._bundles.build_gateway_layer()
        )
        self._roles = {name: self._create_role(name) for name in _FUNCTION_NAMES}
        self._library_layers: dict[str, lambda_.LayerVersion] = {}
        self.logs: dict[str, logs.ILogGroup] = {}
        self.backends = Backends(scope, config, self._roles["api"])
        self.media = self._create_function(
            "media",
            "handle",
            memory_mb=media_limits.MEMORY_MB,
            timeout_seconds=media_limits.TIMEOUT_SECONDS,
        )
        self.prepare = self._create_function(
            "prepare", "handle", memory_mb=512, timeout_seconds=PREPARE_TIMEOUT_SECONDS
        )
        self.settlements = Settlements(scope)
        self.settle = self._create_settle_function()
        self.api = self._create_api_function()
        self.console = self._create_console_function()
        if config.payments:
            grant_stripe_secrets(self.console, self._roles["console"])

    def _create_settle_function(self) -> lambda_.Function:
        environment = self._grant_ledger_access("settle")
        function = self._create_function(
            "settle", "handle", 256, SETTLE_TIMEOUT_SECONDS, environment
        )
        self.settlements.add_consumer(function)
        return function

    def _create_api_function(self) -> lambda_.Function:
        config, role = self._config, self._roles["api"]
        role.add_to_policy(
            make_allow_statement(["lambda:InvokeFunction"], [self.media.function_arn])
        )
        self.settlements.grant_send(role)
        if config.search.provider == "agentcore":
            tool = f"arn:{Aws.PARTITION}:bedrock-agentcore:{Aws.REGION}:aws:tool/web-search.v1"
            role.add_to_policy(make_allow_statement(["bedrock-agentcore:InvokeWebSearch"], [tool]))
        if config.search.provider == "brave" and config.search.key_secret:
            grant_read_secret(role, config.search.key_secret)
        return self._create_web_function(
            "api",
            memory_mb=config.deployment.api_memory_mb,
            timeout_seconds=config.limits.function_timeout_seconds,
            environment={
                "SHANNON_MEDIA_FUNCTION": self.media.function_name,
                "SHANNON_SETTLEMENT_QUEUE": self.settlements.queue.queue_url,
            },
            concurrency=config.deployment.api_concurrency,
        )

    def _create_console_function(self) -> lambda_.Function:
        role, key_secret = self._roles["console"], self._storage.key_secret.secret_arn
        role.add_to_policy(make_allow_statement(["secretsmanager:GetSecretValue"], [key_secret]))
        if client_secret := self._config.console.client_secret:
            grant_read_secret(role, client_secret)
        environment = {"SHANNON_KEY_SECRET": key_secret}
        return self._create_web_function(
            "console", memory_mb=1024, timeout_seconds=120, environment=environment
        )

    def _create_web_function(
        self,
        name: str,
        *,
        memory_mb: int,
        timeout_seconds: int,
        environment: Mapping[str, str],
        concurrency: int | None = None,
    ) -> lambda_.Function:
        """Create the function `name` as a WSGI app on the streaming runtime, with ledger access."""
        environment = {
            "AWS_LAMBDA_EXEC_WRAPPER": "/opt/shannon-runtime",
            "SHANNON_ENDPOINTS": json.dumps(self.backends.endpoints, separators=(",", ":")),
            **self._grant_ledger_access(name),
            **environment,
        }
        function = self._create_function(
            name, "app", memory_mb, timeout_seconds, environment, concurrency
        )
        # Switch to an endpoint only when it is in service.
        function.node.add_dependency(self.backends)
        return function

    def _grant_ledger_access(self, name: str) -> dict[str, str]:
        """Allow the function `name` to use the table, and return the ledger's variables."""
        table, actions = self._storage.table, [f"dynamodb:{verb}" for verb in _LEDGER_OPERATIONS]
        self._roles[name].add_to_policy(make_allow_statement(actions, [table.table_arn]))
        # The path is relative to the function's working directory, which contains its code.
        return {"SHANNON_CATALOG": "gateway.toml", "SHANNON_TABLE": table.table_name}

    def _create_function(
        self,
        name: str,
        handler: str,
        memory_mb: int,
        timeout_seconds: int,
        environment: Mapping[str, str] | None = None,
        concurrency: int | None = None,
    ) -> lambda_.Function:
        role, id = self._roles[name], name.title()
        self.logs[name] = create_log_group(self, f"{id}Logs", self._config.deployment.log_days)
        self.logs[name].grant_write(role)
        function = lambda_.Function(
            self,
            id,
            runtime=_PYTHON,
            architecture=_ARM,
            handler=f"shannon_{name}.handler.{handler}",
            code=_make_code_asset(
                self._bundles.build_function_code(name, self._config_path if environment else None)
            ),
            layers=[
                self._ensure_library_layer("api" if name == "settle" else name),
                self._gateway_layer,
                self._runtime_layer,  # also defines the log format
            ],
            memory_size=memory_mb,
            timeout=Duration.seconds(timeout_seconds),
            environment={"SHANNON_SERVICE": Stack.of(self).stack_name, **(environment or {})},
            reserved_concurrent_executions=concurrency,
            role=role,
            log_group=self.logs[name],
        )
        acknowledge_finding(
            function, "L1", "The wheels and bytecode are built and tested for Python 3.13."
        )
        return function

    def _ensure_library_layer(self, name: str) -> lambda_.LayerVersion:
        if name not in self._library_layers:
            bundle = self._bundles.build_library_layer(name)
            self._library_layers[name] = self._create_layer(f"{name.title()}Libraries", bundle)
        return self._library_layers[name]

    def _create_role(self, name: str) -> iam.Role:
        principal = iam.ServicePrincipal("lambda.amazonaws.com")
        return iam.Role(self, f"{name.title()}Role", assumed_by=principal)

    def _create_layer(self, id: str, bundle: Path) -> lambda_.LayerVersion:
        return lambda_.LayerVersion(
            self,
            id,
            layer_version_name=f"{Stack.of(self).stack_name}-{id}",
            code=_make_code_asset(bundle),
            compatible_runtimes=[_PYTHON],
            compatible_architectures=[_ARM],
        )


def _make_code_asset(bundle: Path) -> lambda_.Code:
    """Return `bundle` as an asset.

    Its name contains its hash, so the CDK need not hash its files.
    """
    return lambda_.Code.from_asset(str(bundle), asset_hash=bundle.name)
