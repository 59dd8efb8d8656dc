"""Validates that a configuration can be deployed to AWS. Used by `check` and by the stack.

The sandbox skips these checks, since it serves every model from one local backend.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from zoneinfo import available_timezones

from shannon_gateway.config.capacity import find_capacity_errors
from shannon_gateway.config.gpu_fit import find_gpu_fit_errors
from shannon_gateway.config.loader import ConfigError, GatewayConfig, load_config
from shannon_gateway.config.model_name_validation import find_model_name_errors
from shannon_gateway.config.models import Model
from shannon_gateway.config.network_validation import find_network_errors
from shannon_gateway.config.vllm_server import VllmServer, get_gpu_count, list_vllm_servers
from shannon_gateway.config.warm_hours import WEEK_MINUTES

# The retention periods that CloudWatch Logs accepts.
_LOG_RETENTION_DAYS = (
    1,
    3,
    5,
    7,
    14,
    30,
    60,
    90,
    120,
    150,
    180,
    365,
    400,
    545,
    731,
    1096,
    1827,
    3653,
)
# Backend names must fit in the 4 KB limit on a Lambda function's environment.
_MAX_BACKENDS = 20
_MAX_NAME_LENGTH = 32
_MAX_OPTION_BYTES = 1024


def get_models_published_on_aws(config: GatewayConfig) -> dict[str, Model]:
    return config.get_published_models(_list_deployed_backends(config))


def load_deployable_config(path: Path) -> GatewayConfig:
    """Load the configuration at `path`. Raise ConfigError listing every deployment error."""
    config = load_config(path)
    messages = [
        *_find_backend_errors(config),
        *(
            message
            for server in list_vllm_servers(config)
            for message in _find_server_errors(server)
        ),
        *_find_model_errors(config),
        *find_model_name_errors(config, get_models_published_on_aws(config)),
        *find_capacity_errors(config),
        *config.brand.find_logo_errors(),
        *_find_section_errors(config),
        *find_network_errors(config),
    ]
    if messages:
        raise ConfigError("\n".join(f"{path}: {message}" for message in messages))
    return config


def _list_deployed_backends(config: GatewayConfig) -> list[str]:
    return [name for name, backend in config.backends.items() if backend.is_deployed]


def _find_backend_errors(config: GatewayConfig) -> Iterator[str]:
    names = _list_deployed_backends(config)
    if len(names) > _MAX_BACKENDS:
        yield (
            f"backends: expected at most {_MAX_BACKENDS} deployed; got {len(names)}. "
            "Move the rest to another stage"
        )
    for name in names:
        if not re.fullmatch(rf"[\w.-]{{1,{_MAX_NAME_LENGTH}}}", name, re.ASCII):
            allowed = f"up to {_MAX_NAME_LENGTH} letters, digits, '.', '-' and '_'"
            yield f"backends: expected a name of {allowed}; got {name!r}"
        if config.backends[name].is_loopback:
            yield f"backends.{name}.url: expected a URL that AWS can reach, not localhost"


def _find_server_errors(server: VllmServer) -> Iterator[str]:
    backend = server.backend
    key, instance_type = f"backends.{server.name}", backend.instance_types[0]
    if not server.instance_gpus and not backend.gpus:
        yield f"{key}.gpus: expected a value, since the GPU count of {instance_type} is unknown"
    if len(set(map(get_gpu_count, backend.instance_types)) - {None}) > 1:
        yield f"{key}.instance_type: expected types that all have the same number of GPUs"
    if not server.replicas_per_instance:
        yield (
            f"{key}.gpus: expected at most {server.instance_gpus}, the GPU count of "
            f"{instance_type}; got {backend.gpus}"
        )
    yield from find_gpu_fit_errors(server)
    if any(len(v.encode()) > _MAX_OPTION_BYTES for v in server.build_vllm_environment().values()):
        yield f"{key}.vllm: expected values of at most {_MAX_OPTION_BYTES} bytes"
    if backend.warm_hours and backend.warm_hours.time_zone not in available_timezones():
        yield (
            f"{key}.warm_hours.time_zone: expected a name such as Europe/Berlin or UTC; "
            f"got {backend.warm_hours.time_zone!r}"
        )
    if server.warm_intervals == [(0, WEEK_MINUTES)]:
        yield (
            f"{key}.warm_hours: expected time to scale to zero; "
            "min_instances = 1 keeps a replica all week"
        )


def _find_model_errors(config: GatewayConfig) -> Iterator[str]:
    published = get_models_published_on_aws(config)
    if config.default_model not in published:
        name = config.models[config.default_model].backend
        yield f"default_model: expected a deployed model; backends.{name} has no weights"
    for model_id, model in published.items():
        key = f'models."{model_id}"'
        for field, name in model.backend_references:
            if not config.backends[name].is_deployed:
                yield f"{key}.{field}: expected a deployed backend; backends.{name} is not"
        has_tools = config.backends[model.backend].supports_tools
        if model.canary and has_tools and not config.backends[model.canary.backend].supports_tools:
            yield (
                f"{key}.canary.backend: expected a backend that supports tools, as "
                f"backends.{model.backend} does; backends.{model.canary.backend} does not"
            )
        required_features = config.get_accepted_features(model) - {"file"}
        for field, name in model.primary_backends.items():
            for feature in sorted(required_features - config.backends[name].supported_features):
                yield (
                    f"{key}.{field}: expected a backend that supports what the model accepts. If "
                    f'backends.{name} does, add "{feature}" to its accepts'
                )


def _find_section_errors(config: GatewayConfig) -> Iterator[str]:
    if config.deployment.log_days not in _LOG_RETENTION_DAYS:
        allowed = ", ".join(map(str, _LOG_RETENTION_DAYS))
        yield f"deployment.log_days: expected one of {allowed}; got {config.deployment.log_days}"
    if config.search.provider == "brave" and not config.search.key_secret:
        yield "search.key_secret: expected the name of the secret that holds Brave's key"
    console = config.console
    if console.issuer and not console.client_id:
        yield "console.client_id: expected the id that the issuer gave this client"
    if not console.issuer and (console.client_id or console.client_secret):
        yield "console.issuer: expected the provider that this client belongs to"
