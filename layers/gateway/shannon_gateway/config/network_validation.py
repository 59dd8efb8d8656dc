"""Validates `[deployment]`'s network settings and regions against the rest of the configuration."""

from collections.abc import Iterator
from ipaddress import IPv4Network, ip_network

from shannon_gateway.config.loader import GatewayConfig
from shannon_gateway.config.vllm_server import list_vllm_servers

_PRIVATE_NETWORKS = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))


def find_network_errors(config: GatewayConfig) -> Iterator[str]:
    deployment = config.deployment
    if len(set(deployment.arn_regions.values())) > 1:
        actual = ", ".join(f"{key} in {region}" for key, region in deployment.arn_regions.items())
        yield f"deployment: expected every ARN in the stack's region; got {actual}"
    if deployment.vpc and list_vllm_servers(config) and len(set(deployment.vpc.subnet_ids)) < 2:
        yield (
            "deployment.vpc.subnet_ids: expected subnets in at least two availability zones, "
            "which SageMaker requires; got one subnet"
        )
    if not deployment.api_endpoint_id:
        if deployment.allowed_cidrs and not any(map(_is_public_ipv4, deployment.allowed_cidrs)):
            yield (
                "deployment.allowed_cidrs: expected a public IPv4 range, since a public API sees "
                "no other source address. Private ranges need deployment.vpc.api_endpoint_id"
            )
        return
    if config.payments:
        yield (
            "payments: expected no deployment.vpc.api_endpoint_id, since Stripe's webhook cannot "
            "reach a private API"
        )
    if deployment.domain:
        yield (
            "deployment.domain: expected no deployment.vpc.api_endpoint_id, since the stack "
            "creates a public domain, which cannot map to a private API"
        )


def _is_public_ipv4(cidr: str) -> bool:
    network = ip_network(cidr)
    return isinstance(network, IPv4Network) and not any(map(network.subnet_of, _PRIVATE_NETWORKS))
