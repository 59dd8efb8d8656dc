"""Derives the vLLM options and scaling parameters of each backend that the stack deploys."""

import hashlib
import json
import re
from dataclasses import dataclass
from math import ceil

from shannon_gateway.config.backends import BackendConfig, Vpc
from shannon_gateway.config.loader import GatewayConfig
from shannon_gateway.config.warm_hours import DAY_MINUTES

# Three times the default `max_parallel`, so that two accounts can never fill a queue.
MIN_CAPACITY = 96
RELEASE_MINUTES = 15  # from the last replica's exit until its instance is released

_DEFAULT_MAX_NUM_SEQS = 256  # vLLM's default on all but the largest GPUs
_PROVISIONING_MINUTES = 10  # for AWS to provision an instance
_MAX_START_MINUTES = 60  # SageMaker's limit
_IMAGE_ENVIRONMENT = {
    "HF_HOME": "/tmp/huggingface",  # SageMaker mounts the instance's large disk at /tmp
    "HF_XET_HIGH_PERFORMANCE": "0",  # enabled by the image; its buffers use gigabytes
    "OPT_OUT_TRACKING": "true",
    # The image's supervisor would kill the container five seconds into vLLM's graceful shutdown.
    "PROCESS_AUTO_RECOVERY": "false",
    "VLLM_NO_USAGE_STATS": "1",
}
# Instance family -> size -> GPU count. Unlisted sizes have one GPU.
_GPU_COUNTS = {
    **{family: {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8} for family in ("g5", "g6", "g6e")},
    **{family: {"24xlarge": 8, "48xlarge": 8} for family in ("p4d", "p4de", "p5", "p5e", "p5en")},
    "g7e": {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8},
    "p6-b200": {"48xlarge": 8},
    "p6-b300": {"48xlarge": 8},
}
_GPU_GIGABYTES = {"g5": 24, "g6": 24, "g6e": 48, "g7e": 96}


def get_gpu_count(instance_type: str) -> int | None:
    _, family, size = instance_type.split(".")
    return _GPU_COUNTS[family].get(size, 1) if family in _GPU_COUNTS else None


@dataclass(frozen=True)
class VllmServer:
    """A backend with `weights`, for which the stack creates a SageMaker endpoint."""

    name: str
    backend: BackendConfig
    vpc: Vpc | None = None

    @property
    def instance_gpus(self) -> int | None:
        return get_gpu_count(self.backend.instance_types[0])

    @property
    def gpus(self) -> int:
        return self.backend.gpus or self.instance_gpus or 1

    @property
    def replicas_per_instance(self) -> int:
        return (self.instance_gpus or self.gpus) // self.gpus

    @property
    def max_instances(self) -> int:
        return self.backend.max_instances or max(self.backend.min_instances, 1)

    @property
    def has_s3_weights(self) -> bool:
        return str(self.backend.weights).startswith("s3://")

    @property
    def max_num_seqs(self) -> int:
        """Return the number of responses that one replica generates concurrently."""
        return self._get_integer_option("max_num_seqs") or _DEFAULT_MAX_NUM_SEQS

    @property
    def capacity(self) -> int:
        """Return the number of requests that one replica accepts, running plus queued.

        With half as many queued as running, the last one waits for about half a response's
        duration.
        """
        running = self.max_num_seqs * (self._get_integer_option("data_parallel_size") or 1)
        return self._get_integer_option("max_num_queued_reqs") or max(
            running * 3 // 2, MIN_CAPACITY
        )

    @property
    def start_minutes(self) -> int:
        """Return the container startup timeout.

        The default covers the image pull, compilation, and downloading enough weights to fill the
        GPUs at 100 MB/s.
        """
        gigabytes = _GPU_GIGABYTES.get(self.backend.instance_types[0].split(".")[1])
        estimate = 16 + gigabytes * self.gpus // 6 if gigabytes else _MAX_START_MINUTES
        return self.backend.start_minutes or min(estimate, _MAX_START_MINUTES)

    @property
    def cold_start_minutes(self) -> int:
        """Return the worst-case time to scale up from zero, including instance provisioning."""
        return min(_PROVISIONING_MINUTES + self.start_minutes, _MAX_START_MINUTES)

    @property
    def idle_minutes(self) -> int:
        """Return the idle time before scaling to zero.

        It is at least `cold_start_minutes`, or a replica could be removed before it serves a
        request.
        """
        return max(self.backend.idle_minutes, self.cold_start_minutes)

    @property
    def warm_intervals(self) -> list[tuple[int, int]]:
        """Return the `warm_hours` intervals, each starting `cold_start_minutes` early."""
        hours = self.backend.warm_hours
        return hours.compute_intervals(lead_minutes=self.cold_start_minutes) if hours else []

    @property
    def hours_until_scaled_to_zero(self) -> int | None:
        """Return the maximum expected uptime with no requests, or None if nearly always on."""
        backend = self.backend
        minutes = self.cold_start_minutes + self.idle_minutes + RELEASE_MINUTES
        if backend.warm_hours:
            minutes = max(
                end - start for start, end in backend.warm_hours.compute_intervals(minutes)
            )
        return None if backend.min_instances or minutes > 6 * DAY_MINUTES else ceil(minutes / 60)

    def build_vllm_environment(self) -> dict[str, str]:
        """Return the container's environment variables.

        AWS's image converts SM_VLLM_A_B to --a-b and drops false values, so an option that is False
        is passed as SM_VLLM_NO_A_B.
        """
        environment = dict(_IMAGE_ENVIRONMENT)
        for name, value in self._build_vllm_options().items():
            if value is False:
                environment[f"SM_VLLM_NO_{name.upper()}"] = "true"
            elif value is not None:
                text = value if isinstance(value, str) else json.dumps(value, default=str)
                environment[f"SM_VLLM_{name.upper()}"] = text
        return environment

    def _build_vllm_options(self) -> dict[str, object]:
        backend = self.backend
        newer_options = {
            "sse_keep_alive_interval": 15,  # otherwise nothing is sent during queueing and prefill
            "scheduling_policy": "priority",
            "max_num_queued_reqs": self.capacity,
            # Enables the route that aborts a request and returns its usage.
            "enable_scale_out": True,
            "shutdown_timeout": 25,  # SageMaker sends SIGKILL 30 seconds after SIGTERM
        }
        options = {
            "model": "/opt/ml/model" if self.has_s3_weights else backend.weights,
            "max_model_len": backend.context_window,
            "tensor_parallel_size": self.gpus,
            "enable_prompt_tokens_details": True,
            "enable_auto_tool_choice": True if backend.tool_parser else None,
            "tool_call_parser": backend.tool_parser,
            "reasoning_parser": backend.reasoning_parser,
            "enable_lora": True if backend.vllm.get("lora_modules") else None,
            **newer_options,
            **backend.vllm,
        }
        # Omit disabled newer options: an older vLLM rejects an unknown option even if it is false.
        return {
            name: value for name, value in options.items() if value or name not in newer_options
        }

    def _get_integer_option(self, option: str) -> int | None:
        value = str(self.backend.vllm.get(option))
        return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else None

    def build_endpoint_name(self, stack: str) -> str:
        """Return an endpoint name that changes only with settings that SageMaker cannot update."""
        backend = self.backend
        backend_fields = [
            backend.weights,
            backend.instance_types,
            backend.image,
            backend.token_secret,
        ]
        immutable_fields = [
            stack,
            self.name,
            backend_fields,
            self.start_minutes,
            self.build_vllm_environment(),
        ]
        if self.vpc:
            immutable_fields.append([self.vpc.vpc_id, self.vpc.subnet_ids])
        identity = json.dumps(immutable_fields, sort_keys=True)
        prefix = re.sub(r"[^a-z0-9]+", "-", f"{stack}-{self.name}".lower())[:48].rstrip("-")
        return f"{prefix}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def list_vllm_servers(config: GatewayConfig) -> list[VllmServer]:
    return [
        VllmServer(name, backend, config.deployment.vpc)
        for name, backend in config.backends.items()
        if backend.weights
    ]
