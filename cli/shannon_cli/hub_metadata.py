"""Derives `weights_gb` and `kv_cache_kb_per_token` from a model's metadata on the hub."""

import json
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub

from shannon_gateway.config import ConfigError, GatewayConfig
from shannon_gateway.config.gpu_fit import find_gpu_fit_errors
from shannon_gateway.config.vllm_server import VllmServer, list_vllm_servers
from shannon_gateway.conversation import JsonObject

_TIMEOUT_SECONDS = 20
# Keys of config.json that indicate a KV cache layout which this module does not model.
_UNSUPPORTED_KEYS = (
    *("attention_chunk_size", "attn_layer_period", "block_configs", "compress_ratios"),
    *("global_head_dim", "hybrid_layer_pattern", "linear_attn_config", "num_kv_shared_layers"),
)


def apply_hub_sizes(config: GatewayConfig) -> GatewayConfig:
    """Return `config` with the hub's sizes. Raise ConfigError if a backend then does not fit."""
    backends = dict(config.backends)
    for server in list_vllm_servers(config):
        if not server.has_s3_weights:
            backends[server.name] = server.backend.model_copy(update=_fetch_sizes(server))
    config = config.model_copy(update={"backends": backends})
    if messages := [m for server in list_vllm_servers(config) for m in find_gpu_fit_errors(server)]:
        raise ConfigError("\n".join(messages))
    return config


def _fetch_sizes(server: VllmServer) -> dict[str, float]:
    """Return the backend keys whose values the hub's metadata determines."""
    repo, options = str(server.backend.weights), server.backend.vllm
    revision = str(options.get("revision", "main"))
    try:
        info = huggingface_hub.model_info(
            repo, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
        )
        file_sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        model_config = _fetch_model_config(repo, revision) if "config.json" in file_sizes else {}
        text_config = model_config | model_config.get("text_config", {})
        sizes = {
            "weights_gb": round(_sum_weight_bytes(file_sizes, text_config, options) / 10**9, 2),
            "kv_cache_kb_per_token": _calculate_kv_bytes_per_token(text_config, server) / 1000,
        }
    except Exception as error:  # the HTTP library, and so its errors, vary with the hub client
        raise ConfigError(
            f"backends.{server.name}.weights: could not read the metadata of {repo} at {revision}. "
            f"A private or gated model needs HF_TOKEN. {type(error).__name__}: {error}"
        ) from None
    return {key: size for key, size in sizes.items() if size > 0}


def _fetch_model_config(repo: str, revision: str) -> JsonObject:
    with TemporaryDirectory() as cache_directory:
        path = huggingface_hub.hf_hub_download(
            repo, "config.json", revision=revision, cache_dir=cache_directory
        )
        return dict(json.loads(Path(path).read_bytes()))


def _sum_weight_bytes(file_sizes: dict[str, int], config: JsonObject, options: JsonObject) -> int:
    """Return the size of the weights once loaded, or 0 if it is unknown."""
    if options.get("quantization") and "quantization_config" not in config:
        return 0  # quantized during loading
    names = {name for name in file_sizes if name.endswith(".safetensors") and "/" not in name}
    # Mistral's repositories hold a second copy in their own format.
    names = {name for name in names if not name.startswith("consolidated")} or names
    byte_count = sum(file_sizes[name] for name in names)
    is_downcast = "float32" in (config.get("dtype"), config.get("torch_dtype")) and (
        options.get("dtype") not in ("float", "float32") and "quantization_config" not in config
    )
    return byte_count // 2 if is_downcast else byte_count


def _calculate_kv_bytes_per_token(config: JsonObject, server: VllmServer) -> int:
    """Return a token's KV cache size over all of a replica's GPUs, or 0 if it is unknown."""
    head_count = config.get("num_attention_heads")
    if not head_count or any(map(config.get, _UNSUPPORTED_KEYS)):
        return 0
    if rank := config.get("kv_lora_rank"):  # latent attention: each GPU holds a full copy
        values_per_gpu = rank + config.get("qk_rope_head_dim", 0)
    else:
        head_size = config.get("head_dim") or config.get("hidden_size", 0) // head_count
        heads_per_gpu = ceil((config.get("num_key_value_heads") or head_count) / server.gpus)
        values_per_gpu = 2 * heads_per_gpu * head_size
    value_bytes = 1 if "fp8" in str(server.backend.vllm.get("kv_cache_dtype")) else 2
    return int(_count_full_attention_layers(config) * values_per_gpu * server.gpus * value_bytes)


def _count_full_attention_layers(config: JsonObject) -> int:
    """Count the layers whose cache grows with the context, or return 0 if that is unknown."""
    if layer_types := config.get("layer_types") or config.get("layers_block_type"):
        return sum(layer_type in ("full_attention", "attention") for layer_type in layer_types)
    if pattern := config.get("hybrid_override_pattern"):
        return str(pattern).count("*")
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        return 0
    return int(config.get("num_hidden_layers", 0) // config.get("full_attention_interval", 1))
