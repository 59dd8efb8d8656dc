"""An endpoint for each backend with `weights`, and the api role's permission to invoke backends."""

import hashlib

from aws_cdk import Aws, Stack
from aws_cdk import aws_iam as iam
from constructs import Construct

from shannon_cdk.common import grant_read_secret, make_allow_statement
from shannon_cdk.model_logs import ModelLogs
from shannon_cdk.vllm_endpoint import VllmEndpoint
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.vllm_server import VllmServer, list_vllm_servers

_BEDROCK_ACTIONS = ["bedrock:InvokeModel", "bedrock:InvokeModelWithResponseStream"]
_SAGEMAKER_ACTIONS = ["sagemaker:InvokeEndpoint"]


class Backends(Construct):
    """An endpoint's name is its construct id, and changes with any setting SageMaker cannot update.

    So CloudFormation creates the new endpoint alongside the old one, switches the api function, and
    only then deletes the old endpoint and the policy for it.
    """

    def __init__(self, scope: Construct, config: GatewayConfig, api_role: iam.Role) -> None:
        super().__init__(scope, "Backends")
        self.endpoints: dict[str, tuple[str, str | None]] = {}
        self.managed_servers: dict[
            str, VllmServer
        ] = {}  # keyed by endpoint name, which is also the component name
        self.model_logs = ModelLogs(self, config.deployment.log_days)
        for server in list_vllm_servers(config):
            name = server.build_endpoint_name(Stack.of(self).stack_name)
            VllmEndpoint(self, name, server, self.model_logs)
            self.endpoints[server.name] = name, name
            self.managed_servers[name] = server
        if self.managed_servers:
            self._grant_invoke_managed_endpoints(api_role)
        for key, backend in config.backends.items():
            if backend.endpoint:
                self.endpoints[key] = backend.endpoint, backend.component
            if backend.key_secret:
                grant_read_secret(api_role, backend.key_secret)
        for model in sorted(
            {backend.bedrock for backend in config.backends.values() if backend.bedrock}
        ):
            self._grant_invoke_bedrock(api_role, model)
        for endpoint, component in dict.fromkeys(self.endpoints.values()):
            if endpoint not in self.managed_servers:
                self._grant_invoke_existing_endpoint(api_role, endpoint, component)

    def _grant_invoke_managed_endpoints(self, role: iam.Role) -> None:
        """Allow `role` to invoke the stack's own endpoints, through a managed policy.

        A role's inline policies share a 10 KB limit, which old and new endpoints together could
        exceed.
        """
        names = sorted(self.managed_servers)
        arns = [arn for name in names for arn in self._format_endpoint_arns(name, name)]
        id = f"Call {hashlib.sha256(' '.join(names).encode()).hexdigest()[:8]}"
        iam.ManagedPolicy(
            self, id, roles=[role], statements=[make_allow_statement(_SAGEMAKER_ACTIONS, arns)]
        )

    def _grant_invoke_existing_endpoint(
        self, role: iam.Role, endpoint: str, component: str | None
    ) -> None:
        statements = [
            make_allow_statement(
                _SAGEMAKER_ACTIONS, self._format_endpoint_arns(endpoint, component)
            )
        ]
        id = f"Call {endpoint} {'' if component == endpoint else component}"
        iam.Policy(self, id, roles=[role], statements=statements)

    def _format_endpoint_arns(self, endpoint: str, component: str | None) -> list[str]:
        names = {"endpoint": endpoint, "inference-component": component}
        return [
            Stack.of(self).format_arn(
                service="sagemaker", resource=kind, resource_name=name_variant
            )
            for kind, name in names.items()
            if name
            for name_variant in sorted({name, name.lower()})  # SageMaker ARNs occur in both cases
        ]

    def _grant_invoke_bedrock(self, role: iam.Role, model: str) -> None:
        """Allow `role` to invoke `model` in this region only, so that prompts stay in it."""
        arn = f"arn:{Aws.PARTITION}:bedrock:{Aws.REGION}::foundation-model/{model}"
        iam.Policy(
            self,
            f"Call {model}",
            roles=[role],
            statements=[make_allow_statement(_BEDROCK_ACTIONS, [arn])],
        )
