"""Estimates the AWS quotas that a configuration needs, and its cost at us-east-1 list prices."""

from collections import Counter
from collections.abc import Iterator
from math import ceil

from shannon_cli.gpu_report import iter_gpu_memory_records
from shannon_cli.network import describe_network, iter_network_warnings
from shannon_gateway.config import WEEK_MINUTES, BackendConfig, GatewayConfig
from shannon_gateway.config.aws_validation import get_models_published_on_aws
from shannon_gateway.config.vllm_server import (
    MIN_CAPACITY,
    RELEASE_MINUTES,
    VllmServer,
    list_vllm_servers,
)
from shannon_gateway.conversation import JsonObject

HOURS_PER_MONTH = 730
UNRESERVED_CONCURRENCY = 100  # the part of the quota that Lambda does not let a function reserve

_BUSY_ACCOUNTS = 2
_BEDROCK_MODELS_NOT_IN_EUROPE = {"mistral.mistral-large-3-675b-instruct"}
_USD_PER_HOUR = {
    "ml.g5.2xlarge": 1.52,
    "ml.g6.xlarge": 1.13,
    "ml.g6e.xlarge": 2.61,
    "ml.g6e.12xlarge": 13.12,
    "ml.g6e.48xlarge": 37.66,
}
# The dashboard, the key secret, and the metrics that the shared alarms read.
_FIXED_MONTHLY_USD = 3 + 0.40 + 27 * 0.10
# Our alarm, and target tracking's two high-resolution alarms.
_USD_PER_WARM_SERVER = 0.10 + 2 * 0.30
_USD_PER_SCALE_TO_ZERO_SERVER = (
    10 * 0.10
)  # the eight metrics of our four alarms, and target tracking's two
_USD_PER_METRIC = 0.30  # prorated by the hour, and charged only while the metric has data
_METRICS_IN_USE = 10  # per model and for the total, at a low failure rate
# For a million streams of 10 seconds and 100 KB each.
_LAMBDA_USD_PER_GB = 10 * 10**6 * 0.0000133334
# "table" assumes six write units per request, as on a busy account.
_OTHER_USD = {"invocations": 0.20, "API Gateway": 3.50, "data": 9.00, "table": 3.75, "logs": 1.00}


def estimate_deployment(config: GatewayConfig, region: str | None = None) -> JsonObject:
    managed_servers, published = list_vllm_servers(config), get_models_published_on_aws(config)
    return {
        "models": list(published),
        "unpublished": [name for name in config.models if name not in published],
        "backends": [_describe_server(server) for server in managed_servers],
        "gpu_memory": list(iter_gpu_memory_records(config)),
        "existing_endpoints": {
            name: backend.endpoint for name, backend in config.backends.items() if backend.endpoint
        },
        "other_backends": [
            _describe_external_backend(name, backend)
            for name, backend in config.backends.items()
            if backend.url or backend.bedrock
        ],
        "canaries": [
            {"model": name, **model.canary.model_dump()}
            for name, model in published.items()
            if model.canary
        ],
        "fallbacks": {
            name: list(model.fallbacks) for name, model in published.items() if model.fallbacks
        },
        "fallback_losses": list(_iter_fallback_losses(config)),
        "search": {
            "provider": config.search.provider,
            "usd_per_search": float(config.search.price_usd),
        },
        "network": describe_network(config),
        "quotas": {
            **_compute_gpu_quotas(managed_servers),
            "Lambda: concurrent executions": _estimate_lambda_concurrency(config),
        },
        "usd": _estimate_costs(config, managed_servers),
        "warnings": list(_iter_warnings(config, region)),
    }


def _get_usd_per_hour(server: VllmServer) -> float | None:
    """Return `usd_per_hour`, else the highest list price of `server`'s instance types, or None."""
    backend = server.backend
    if backend.usd_per_hour is None and _USD_PER_HOUR.keys() >= set(backend.instance_types):
        return max(_USD_PER_HOUR[instance_type] for instance_type in backend.instance_types)
    return backend.usd_per_hour


def _compute_warm_fraction(server: VllmServer) -> float:
    """Return the fraction of a week that `warm_hours` bills, including startup and release time."""
    if not (hours := server.backend.warm_hours):
        return 0
    intervals = hours.compute_intervals(server.cold_start_minutes + RELEASE_MINUTES)
    return sum(end - start for start, end in intervals) / WEEK_MINUTES


def _describe_server(server: VllmServer) -> JsonObject:
    return {
        "backend": server.name,
        "weights": server.backend.weights,
        "instance_type": " or ".join(server.backend.instance_types),
        "gpus": server.gpus,
        "min_instances": server.backend.min_instances,
        "max_instances": server.max_instances,
        "usd_per_hour": _get_usd_per_hour(server),
        "warm_hours_a_month": round(_compute_warm_fraction(server) * HOURS_PER_MONTH),
    }


def _describe_external_backend(name: str, backend: BackendConfig) -> JsonObject:
    return {
        "backend": name,
        "server": backend.url or "Amazon Bedrock",
        "model": backend.model or backend.bedrock,
        "usd_per_million_input": backend.price and backend.price.input,
        "usd_per_million_output": backend.price and backend.price.output,
    }


def _iter_fallback_losses(config: GatewayConfig) -> Iterator[JsonObject]:
    """Yield the loss per million tokens of each fallback or canary priced above its model."""
    for model_id, model in get_models_published_on_aws(config).items():
        canary_names = [model.canary.backend] if model.canary else []
        for name in dict.fromkeys((*canary_names, *model.fallbacks)):
            if price := config.backends[name].price:
                input_loss = round(max(price.input - float(model.price.input), 0.0), 6)
                output_loss = round(max(price.output - float(model.price.output), 0.0), 6)
                if input_loss or output_loss:
                    yield {
                        "model": model_id,
                        "fallback": name,
                        "usd_per_million_input": input_loss,
                        "usd_per_million_output": output_loss,
                    }


def _compute_gpu_quotas(managed_servers: list[VllmServer]) -> dict[str, int]:
    quotas: Counter[str] = Counter()
    for server in managed_servers:
        for instance_type in server.backend.instance_types:
            quotas[f"SageMaker: {instance_type} for endpoint usage"] += server.max_instances
    if total := sum(server.max_instances for server in managed_servers):
        quotas["SageMaker: Number of instances across active endpoints (L-7A3DF611)"] = total
    return dict(quotas)


def _estimate_lambda_concurrency(config: GatewayConfig) -> int:
    """Return the Lambda concurrency quota that `config` needs.

    A request occupies a Lambda instance while it runs, is queued at a backend or is in its
    account's wait queue.
    """
    managed_servers, limits = list_vllm_servers(config), config.limits
    external_count = sum(backend.is_deployed for backend in config.backends.values()) - len(
        managed_servers
    )
    backend_capacity = external_count * MIN_CAPACITY + sum(
        server.max_instances * server.replicas_per_instance * server.capacity
        for server in managed_servers
    )
    rates = [
        plan.requests_per_minute or limits.requests_per_minute for plan in config.plans.values()
    ]
    queued_requests = _BUSY_ACCOUNTS * max(rates) * ceil(limits.wait_seconds / 60)
    return (
        config.deployment.api_concurrency or backend_capacity + queued_requests
    ) + UNRESERVED_CONCURRENCY


def _iter_warnings(config: GatewayConfig, region: str | None) -> Iterator[str]:
    yield from iter_network_warnings(config, region)
    if region_error := config.search.find_region_error(region):
        yield f"Web search will return 400: {region_error}."
    for name, backend in config.backends.items():
        if backend.bedrock in _BEDROCK_MODELS_NOT_IN_EUROPE and (region or "").startswith("eu-"):
            yield (
                f"backends.{name} will fail: Bedrock has no {backend.bedrock} in {region}. "
                "Name a model of that region, or remove the backend."
            )
    plans = config.plans.values()
    parallel = max(plan.max_parallel or config.limits.max_parallel for plan in plans)
    for server in list_vllm_servers(config):
        backend, key = server.backend, f"backends.{server.name}"
        if _BUSY_ACCOUNTS * parallel >= server.capacity:
            yield (
                f"Two accounts with max_parallel = {parallel} can fill the {server.capacity} "
                f"request slots of {key}, and others are then rejected. Lower max_parallel, or "
                "raise vllm.max_num_queued_reqs."
            )
        if not backend.min_instances and server.idle_minutes > backend.idle_minutes:
            yield (
                f"{key}.idle_minutes is {backend.idle_minutes}, but startup may take "
                f"{server.cold_start_minutes} minutes, so the stack uses {server.idle_minutes}."
            )


def _estimate_costs(
    config: GatewayConfig, managed_servers: list[VllmServer]
) -> dict[str, float | None]:
    fixed = _FIXED_MONTHLY_USD + sum(
        _USD_PER_WARM_SERVER if server.backend.min_instances else _USD_PER_SCALE_TO_ZERO_SERVER
        for server in managed_servers
    )
    metrics = (len(get_models_published_on_aws(config)) + 1) * _METRICS_IN_USE * _USD_PER_METRIC
    lambda_usd = _LAMBDA_USD_PER_GB * config.deployment.api_memory_mb / 1024
    idle = [
        (server, server.backend.min_instances or _compute_warm_fraction(server))
        for server in managed_servers
    ]
    return {
        "idle_month": _estimate_monthly_cost(fixed, idle),
        "busy_month": _estimate_monthly_cost(
            fixed + metrics, [(server, server.max_instances) for server in managed_servers]
        ),
        "million_requests": round(lambda_usd + sum(_OTHER_USD.values()), 2),
    }


def _estimate_monthly_cost(
    usd: float, instance_counts: list[tuple[VllmServer, float]]
) -> float | None:
    """Return `usd` plus the monthly cost of `instance_counts`, or None if a price is unknown."""
    for server, instances in instance_counts:
        usd_per_hour = _get_usd_per_hour(server)
        if instances and usd_per_hour is None:
            return None
        usd += instances * (usd_per_hour or 0) * HOURS_PER_MONTH
    return round(usd, 2)
