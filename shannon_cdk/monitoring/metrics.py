"""The metrics that widgets and alarms read: the api function's custom metrics, and AWS's."""

from aws_cdk import Stack
from aws_cdk.aws_apigateway import RestApi
from aws_cdk.aws_cloudwatch import Metric

from shannon_cdk.functions import Functions
from shannon_cdk.vllm_endpoint import VARIANT
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.aws_validation import get_models_published_on_aws

COMPONENT_NAMESPACE = "/aws/sagemaker/InferenceComponents"
_ENDPOINT_NAMESPACE = "/aws/sagemaker/Endpoints"
_NAMESPACE = "ShannonGateway"


class Metrics:
    def __init__(self, config: GatewayConfig, functions: Functions, rest_api: RestApi) -> None:
        self._service = Stack.of(functions).stack_name
        self._models = list(get_models_published_on_aws(config))
        self._functions = functions
        self.rest_api = rest_api
        self.dead_settlements = functions.settlements.make_dead_letter_metric()
        self.endpoints = functions.backends.endpoints
        self.managed_servers = functions.backends.managed_servers

    def make_total_metric(
        self, name: str, statistic: str = "Sum", label: str | None = None
    ) -> Metric:
        return _make_metric(_NAMESPACE, name, {"service": self._service}, statistic, label)

    def make_model_metrics(self, name: str, statistic: str = "Sum") -> list[Metric]:
        return [
            _make_metric(
                _NAMESPACE, name, {"service": self._service, "model": model}, statistic, model
            )
            for model in self._models
        ]

    def make_function_metrics(self, name: str, statistic: str = "Sum") -> dict[str, Metric]:
        functions = self._functions
        named = {
            "api": functions.api,
            "console": functions.console,
            "media": functions.media,
            "settle": functions.settle,
        }
        return {
            key: function.metric(name, statistic=statistic, label=f"{key} {name}")
            for key, function in named.items()
        }

    def make_component_metrics(self, namespace: str, name: str, statistic: str) -> list[Metric]:
        return [
            _make_metric(namespace, name, {"InferenceComponentName": component}, statistic, backend)
            for backend, (_, component) in self.endpoints.items()
            if component
        ]


def make_liveness_metrics(name: str) -> dict[str, Metric]:
    """Return sample counts that are nonzero while endpoint `name` has a replica or an instance."""
    component_dimensions, instance_dimensions = (
        {"InferenceComponentName": name},
        {"EndpointName": name, "VariantName": VARIANT},
    )
    return {
        "copy": _make_metric(
            COMPONENT_NAMESPACE,
            "GPUUtilizationNormalized",
            component_dimensions,
            "SampleCount",
            None,
        ),
        "instance": _make_metric(
            _ENDPOINT_NAMESPACE, "CPUUtilization", instance_dimensions, "SampleCount", None
        ),
    }


def _make_metric(
    namespace: str, name: str, dimensions: dict[str, str], statistic: str, label: str | None
) -> Metric:
    return Metric(
        namespace=namespace,
        metric_name=name,
        dimensions_map=dimensions,
        statistic=statistic,
        label=label,
    )
