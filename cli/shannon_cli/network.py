"""Lists the VPC endpoints and the egress that a configuration needs in `[deployment.vpc]`."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.vllm_server import list_vllm_servers
from shannon_gateway.conversation import JsonObject

_GATEWAY_ENDPOINTS = ("dynamodb", "s3")
_SEARCH_HOSTS = {"brave": "api.search.brave.com", "wikipedia": "en.wikipedia.org"}


def describe_network(config: GatewayConfig) -> JsonObject | None:
    """Return the `endpoints` and `egress` that `config` needs, or None if it has no VPC."""
    if not config.deployment.vpc:
        return None
    return {
        "endpoints": [
            {
                "service": service,
                "type": "gateway" if service in _GATEWAY_ENDPOINTS else "interface",
                "purpose": purpose,
            }
            for service, purpose in _iter_endpoints(config)
        ],
        "egress": [{"host": host, "purpose": purpose} for host, purpose in _iter_egress(config)],
    }


def iter_network_warnings(config: GatewayConfig, region: str | None) -> Iterator[str]:
    deployment = config.deployment
    if deployment.allowed_cidrs and config.payments:
        yield (
            "deployment.allowed_cidrs must include the addresses of Stripe's webhooks "
            "(https://docs.stripe.com/ips), or payments are not credited."
        )
    for key, arn_region in deployment.arn_regions.items():
        if region and arn_region != region:
            yield f"deployment.{key} is in {arn_region}, so a deployment to {region} will fail."


def _iter_endpoints(config: GatewayConfig) -> Iterator[tuple[str, str]]:
    backends = config.backends.values()
    yield "dynamodb", "the ledger"
    yield "s3", "stored responses, weights, and responses to CloudFormation"
    yield "cloudformation", "the prepare function"
    yield "lambda", "calls to the media function"
    yield "secretsmanager", "the key secret and other secrets"
    yield "sqs", "the settlement queue"
    if list_vllm_servers(config):
        yield "logs", "the settings of the models' log groups"
    if any(backend.weights or backend.endpoint for backend in backends):
        yield "sagemaker.runtime", "SageMaker backends"
    if any(backend.bedrock for backend in backends):
        yield "bedrock-runtime", "Bedrock backends"
    if config.search.provider == "agentcore":
        yield "bedrock-agentcore", "web search"
    if config.deployment.api_endpoint_id:
        yield "execute-api", "clients of the private API"


def _iter_egress(config: GatewayConfig) -> Iterator[tuple[str, str]]:
    issuer = config.console.issuer
    if issuer:
        yield urlsplit(issuer).netloc, "console sign-in"
    else:  # Cognito's VPC endpoint does not serve a user pool that has a domain
        yield "cognito-idp.REGION.amazonaws.com", "console sign-in"
        yield "*.auth.REGION.amazoncognito.com", "console sign-in"
    if hub_names := [s.name for s in list_vllm_servers(config) if not s.has_s3_weights]:
        for host in "huggingface.co", "*.hf.co":
            yield host, f"the weights of {', '.join(hub_names)}"
    for name, backend in config.backends.items():
        if backend.url:
            yield urlsplit(backend.url).netloc, f"backends.{name}"
    search = config.search
    if search.provider not in ("agentcore", "none"):
        host = urlsplit(search.url).netloc if search.url else _SEARCH_HOSTS[search.provider]
        yield host, "web search"
    if config.payments:
        yield "api.stripe.com", "payments"
    yield "any public host", "attachments given by URL (optional)"
