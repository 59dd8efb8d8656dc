"""Creates the configured backends. Bedrock and URL backends are imported only if configured."""

from functools import partial

from shannon_gateway.backends.errors import BackendError
from shannon_gateway.backends.protocol import Backend
from shannon_gateway.backends.sagemaker import SageMakerTransport
from shannon_gateway.backends.vllm import VllmBackend
from shannon_gateway.clients import AwsClients, SecretError
from shannon_gateway.config import BackendConfig
from shannon_gateway.config.environment import ResourceSettings


def create_backends(
    configs: dict[str, BackendConfig], settings: ResourceSettings, aws: AwsClients
) -> dict[str, Backend]:
    """Return a backend for each entry of `configs` that is deployed, keyed by name."""
    backends: dict[str, Backend] = {}
    for name, config in configs.items():
        if endpoint := settings.endpoints.get(name):
            backends[name] = VllmBackend(name, config, SageMakerTransport(aws, endpoint))
        elif config.bedrock:
            from shannon_gateway.backends.bedrock import BedrockBackend

            backends[name] = BedrockBackend(name, config, aws)
        elif config.url:
            from shannon_gateway.backends.remote import UrlBackend

            backends[name] = UrlBackend(name, config, partial(_get_api_key, aws, config.key_secret))
    return backends


def _get_api_key(aws: AwsClients, secret_name: str | None) -> str:
    try:
        return aws.get_secret(secret_name) if secret_name else ""
    except SecretError as error:
        raise BackendError(f"its key could not be read: {error.code}") from None
