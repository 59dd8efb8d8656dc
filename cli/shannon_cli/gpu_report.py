"""The part of `check` that shows how each backend fits in its GPUs' memory."""

from collections.abc import Iterator

import click

from shannon_cli.output import print_result
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.gpu_fit import list_gpu_fits
from shannon_gateway.config.vllm_server import list_vllm_servers
from shannon_gateway.conversation import JsonObject

_ADVICE_BY_STATUS = {
    "unknown": "unknown: run `check --hub`, or set weights_gb and kv_cache_kb_per_token.",
    "marginal": "marginal: little memory remains for vLLM itself, so it may fail to start.",
}


def iter_gpu_memory_records(config: GatewayConfig) -> Iterator[JsonObject]:
    for server in list_vllm_servers(config):
        for fit in list_gpu_fits(server):
            yield {
                "backend": server.name,
                "instance_type": fit.instance_type,
                "weights_gb": server.backend.weights_gb,
                "kv_cache_kb_per_token": server.backend.kv_cache_kb_per_token,
                "context_gb": fit.context_gb and round(fit.context_gb, 1),
                "usable_gb": fit.usable_gb and round(fit.usable_gb, 1),
                "status": fit.status,
            }


def print_gpu_memory(records: list[JsonObject]) -> None:
    if not records:
        return
    click.echo("\nGPU memory of one replica")
    print_result(records, False)
    for status, advice in _ADVICE_BY_STATUS.items():
        if any(record["status"] == status for record in records):
            click.echo(f"  {advice}")
