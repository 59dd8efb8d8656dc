"""One vLLM server on SageMaker: its role, model, endpoint and inference component."""

from aws_cdk import Aws, SecretValue, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sagemaker as sagemaker
from constructs import Construct

from shannon_cdk.common import acknowledge_finding, make_allow_statement
from shannon_cdk.images import locate_image
from shannon_cdk.model_logs import ModelLogs
from shannon_cdk.scaling import add_autoscaling
from shannon_gateway.config.vllm_server import VllmServer

VARIANT = "AllTraffic"
# SageMaker's minimum. The gateway's PrefixAwareId distinguishes conversations, so the prefix only
# has to be stable across turns, and a shorter prefix becomes stable sooner.
PREFIX_BYTES = 1024

_AMI = "al2023-ami-sagemaker-inference-gpu-4-1"  # has the driver that the image's CUDA 13 needs
# Used for placement; it is not a limit. Small instances reject a much larger value.
_MIN_MEMORY_MB = 1024
_MAX_CONCURRENCY_THRESHOLD = 1024
_Config = sagemaker.CfnEndpointConfig


class VllmEndpoint(Construct):
    """`name` is the construct id, and the name of the endpoint and of the inference component."""

    def __init__(self, scope: Construct, name: str, server: VllmServer, logs: ModelLogs) -> None:
        super().__init__(scope, name)
        self._name = name
        self._server = server
        self.role = iam.Role(
            self, "Role", assumed_by=iam.ServicePrincipal("sagemaker.amazonaws.com")
        )
        self._grant_logs_and_metrics(logs)
        model, endpoint = self._create_model(), self._create_endpoint()
        component = self._create_component(model, endpoint)
        add_autoscaling(self, name, server).node.add_dependency(component)

    def _grant_logs_and_metrics(self, logs: ModelLogs) -> None:
        logs.grant_write(self.role, self._name)
        self._grant_actions(["cloudwatch:PutMetricData", "ecr:GetAuthorizationToken"], "*")
        acknowledge_finding(
            self.role, "IAM5[Resource::*]", "These actions take no resource, or have conditions."
        )

    def _create_model(self) -> sagemaker.CfnModel:
        environment = self._server.build_vllm_environment()
        if secret := self._server.backend.token_secret:
            environment["HF_TOKEN"] = SecretValue.secrets_manager(secret).unsafe_unwrap()
        container = sagemaker.CfnModel.ContainerDefinitionProperty(
            image=self._resolve_image(),
            environment=environment,
            model_data_source=self._configure_s3_weights() if self._server.has_s3_weights else None,
        )
        model = sagemaker.CfnModel(
            self, "Model", execution_role_arn=self.role.role_arn, primary_container=container
        )
        # Includes its policy, which SageMaker uses immediately.
        model.node.add_dependency(self.role)
        return model

    def _resolve_image(self) -> str:
        image, repository = locate_image(Stack.of(self), self._server.backend.image)
        verbs = ("BatchCheckLayerAvailability", "BatchGetImage", "GetDownloadUrlForLayer")
        self._grant_actions([f"ecr:{verb}" for verb in verbs], repository)
        return image

    def _configure_s3_weights(self) -> sagemaker.CfnModel.ModelDataSourceProperty:
        prefix = str(self._server.backend.weights).removeprefix("s3://").rstrip("/") + "/"
        self._grant_actions(
            ["s3:ListBucket"], f"arn:{Aws.PARTITION}:s3:::{prefix.partition('/')[0]}"
        )
        self._grant_actions(["s3:GetObject"], f"arn:{Aws.PARTITION}:s3:::{prefix}*")
        self._grant_decrypt_weights(prefix)
        finding = f"IAM5[Resource::arn:<AWS::Partition>:s3:::{prefix}*]"
        acknowledge_finding(
            self.role, finding, "The weights are all the objects under this prefix."
        )
        return sagemaker.CfnModel.ModelDataSourceProperty(
            s3_data_source=sagemaker.CfnModel.S3DataSourceProperty(
                s3_uri=f"s3://{prefix}", s3_data_type="S3Prefix", compression_type="None"
            )
        )

    def _grant_decrypt_weights(self, prefix: str) -> None:
        """Allow S3 to decrypt the objects under `prefix`, with whichever KMS key they have."""
        # With an S3 Bucket Key, the encryption context is the bucket's ARN, not the object's.
        arns = [f"arn:{Aws.PARTITION}:s3:::{path}" for path in (prefix.split("/")[0], f"{prefix}*")]
        conditions = {
            "StringEquals": {"kms:ViaService": f"s3.{Aws.REGION}.amazonaws.com"},
            "StringLike": {"kms:EncryptionContext:aws:s3:arn": arns},
        }
        self.role.add_to_policy(
            iam.PolicyStatement(actions=["kms:Decrypt"], resources=["*"], conditions=conditions)
        )

    def _create_endpoint(self) -> sagemaker.CfnEndpoint:
        backend, types = self._server.backend, self._server.backend.instance_types
        pools = [
            _Config.InstancePoolProperty(instance_type=instance_type, priority=priority)
            for priority, instance_type in enumerate(types, start=1)
        ]
        variant = _Config.ProductionVariantProperty(
            variant_name=VARIANT,
            instance_type=types[0] if len(types) == 1 else None,
            instance_pools=None if len(types) == 1 else pools,
            inference_ami_version=_AMI,
            initial_instance_count=max(backend.min_instances, 1),
            managed_instance_scaling=_Config.ManagedInstanceScalingProperty(
                status="ENABLED",
                min_instance_count=backend.min_instances,
                max_instance_count=self._server.max_instances,
            ),
            routing_config=self._make_routing_config(),
        )
        endpoint_config = _Config(
            self, "Config", execution_role_arn=self.role.role_arn, production_variants=[variant]
        )
        endpoint_config.node.add_dependency(self.role)
        return sagemaker.CfnEndpoint(
            self,
            "Endpoint",
            endpoint_name=self._name,
            endpoint_config_name=endpoint_config.attr_endpoint_config_name,
            # Otherwise new scaling limits would reset a busy endpoint to its initial count.
            retain_all_variant_properties=True,
        )

    def _make_routing_config(self) -> _Config.RoutingConfigProperty:
        """Return routing that keeps a conversation on one replica, unless that one is busy."""
        server = self._server
        if server.max_instances == 1:  # prefix-aware routing needs several instances
            return _Config.RoutingConfigProperty(routing_strategy="LEAST_OUTSTANDING_REQUESTS")
        return _Config.RoutingConfigProperty(
            routing_strategy="PREFIX_AWARE",
            prefix_aware_routing_config=_Config.PrefixAwareRoutingConfigProperty(
                prefix_length=PREFIX_BYTES,
                concurrency_threshold=min(server.max_num_seqs, _MAX_CONCURRENCY_THRESHOLD),
            ),
        )

    def _create_component(
        self, model: sagemaker.CfnModel, endpoint: sagemaker.CfnEndpoint
    ) -> sagemaker.CfnInferenceComponent:
        component = sagemaker.CfnInferenceComponent
        requirements = component.InferenceComponentComputeResourceRequirementsProperty(
            number_of_accelerator_devices_required=self._server.gpus,
            min_memory_required_in_mb=_MIN_MEMORY_MB,
        )
        startup_parameters = component.InferenceComponentStartupParametersProperty(
            model_data_download_timeout_in_seconds=self._server.start_minutes * 60,
            container_startup_health_check_timeout_in_seconds=self._server.start_minutes * 60,
        )
        return component(
            self,
            "Component",
            inference_component_name=self._name,
            endpoint_name=endpoint.attr_endpoint_name,
            variant_name=VARIANT,
            specification=component.InferenceComponentSpecificationProperty(
                model_name=model.attr_model_name,
                compute_resource_requirements=requirements,
                startup_parameters=startup_parameters,
            ),
            # One replica, so a model that cannot start fails the deployment. Autoscaling then
            # applies.
            runtime_config=component.InferenceComponentRuntimeConfigProperty(copy_count=1),
        )

    def _grant_actions(self, actions: list[str], *resources: str) -> None:
        self.role.add_to_policy(make_allow_statement(actions, list(resources)))
