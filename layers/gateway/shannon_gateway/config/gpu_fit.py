"""Estimates whether a backend's weights and one full context fit in the memory of its GPUs.

The required size is a lower bound, so a backend that is rejected cannot start.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from shannon_gateway.config.vllm_server import VllmServer

# Instance family -> one GPU's memory as its driver reports it, rounded up, in units of 10^9 bytes.
_GPU_MEMORY_GB = {
    "g5": 24.2, "g6": 24.2, "g6e": 48.4, "g7e": 102.7, "p4d": 43.0, "p4de": 85.9,
    "p5": 85.6, "p5e": 150.8, "p5en": 150.8, "p6-b200": 192.3, "p6-b300": 288.5,
}  # fmt: skip
_DEFAULT_UTILIZATION = 0.92  # vLLM's --gpu-memory-utilization
_OVERHEAD_GB_PER_GPU = 2  # an allowance for activations and CUDA graphs
# With any of these options, a replica's GPUs do not hold exactly one copy of the weights.
_UNSUPPORTED_OPTIONS = {"cpu_offload_gb", "offload_group_size", "data_parallel_size"}


@dataclass(frozen=True)
class GpuFit:
    """The memory of one replica of `server` on `instance_type`. None means unknown."""

    server: VllmServer
    instance_type: str

    @property
    def context_gb(self) -> float | None:
        backend = self.server.backend
        kilobytes = backend.kv_cache_kb_per_token
        return kilobytes and kilobytes * backend.context_window / 10**6

    @property
    def usable_gb(self) -> float | None:
        options = self.server.backend.vllm
        memory_gb = _GPU_MEMORY_GB.get(self.instance_type.split(".")[1])
        utilization = str(options.get("gpu_memory_utilization", _DEFAULT_UTILIZATION))
        if (
            memory_gb is None
            or not re.fullmatch(r"1(\.0*)?|0?\.[0-9]+", utilization)
            or _UNSUPPORTED_OPTIONS & options.keys()
        ):
            return None
        return memory_gb * self.server.gpus * float(utilization)

    @property
    def status(self) -> Literal["fits", "marginal", "too large", "unknown"]:
        weights_gb = self.server.backend.weights_gb
        if self.usable_gb is None:
            return "unknown"
        free_gb = self.usable_gb - (weights_gb or 0) - (self.context_gb or 0)
        if free_gb < 0:
            return "too large"
        if free_gb < _OVERHEAD_GB_PER_GPU * self.server.gpus:
            return "marginal"
        return "fits" if weights_gb and self.context_gb else "unknown"


def list_gpu_fits(server: VllmServer) -> list[GpuFit]:
    return [GpuFit(server, instance_type) for instance_type in server.backend.instance_types]


def find_gpu_fit_errors(server: VllmServer) -> Iterator[str]:
    backend = server.backend
    for fit in list_gpu_fits(server):
        if fit.status != "too large":
            continue
        usable_gb, weights_gb = fit.usable_gb or 0, backend.weights_gb or 0
        capacity = (
            f"{usable_gb:.1f} GB that vLLM can use on {server.gpus} GPU of {fit.instance_type}"
        )
        if weights_gb >= usable_gb:
            yield (
                f"backends.{server.name}.instance_type: expected GPU memory for {weights_gb:g} GB "
                f"of weights; got {capacity}. Use more or larger GPUs, or quantized weights"
            )
        else:
            yield (
                f"backends.{server.name}.context_window: expected a context that fits beside "
                f"{weights_gb:g} GB of weights in the {capacity}; got {backend.context_window}, "
                f"which needs {fit.context_gb:.1f} GB. Lower it, or use more or larger GPUs"
            )
