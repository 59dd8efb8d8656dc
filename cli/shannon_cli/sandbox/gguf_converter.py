"""Converts SmolLM2's published weights to a GGUF file, because conda-forge has no converter."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

SOURCE_FILES = ("config.json", "tokenizer.json", "model.safetensors")

Tensor = NDArray[np.float32]

# 8-bit matrices run several times faster than float16 in conda-forge's generic build.
_MATRIX_TYPE = gguf.GGMLQuantizationType.Q8_0

# SmolLM2's own template omits tools and earlier tool calls. This one uses the same turn format and
# adds both.
_CHAT_TEMPLATE = r"""
{%- set has_rules = messages[0].role == 'system' %}
{{- '<|im_start|>system\n' }}
{{- messages[0].content if has_rules else 'You are a helpful assistant.' }}
{%- if tools %}
  {{- '\n\nYou can call these tools:' }}
  {%- for tool in tools %}{{ '\n' }}{{ tool.function | tojson }}{% endfor %}
{%- endif %}
{{- '<|im_end|>\n' }}
{%- for message in (messages[1:] if has_rules else messages) %}
  {%- if message.role == 'tool' %}
    {{- '<|im_start|>user\nThe tool answered: ' }}
  {%- else %}
    {{- '<|im_start|>' + message.role + '\n' }}
  {%- endif %}
  {{- message.content or '' }}
  {%- for call in message.tool_calls or [] %}
    {{- '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
    {{- call.function.arguments | tojson }}{{ '}</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
""".strip()


def convert_to_gguf(sources: Mapping[str, Path], target: Path) -> None:
    config, tokenizer = (json.loads(sources[name].read_bytes()) for name in SOURCE_FILES[:2])
    writer = gguf.GGUFWriter(target, "llama")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, tokenizer, config)
    writer.add_chat_template(_CHAT_TEMPLATE)
    _add_tensors(writer, sources["model.safetensors"], config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]
) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    added = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_tensors(writer: gguf.GGUFWriter, weights: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {
        "q_proj": config["num_attention_heads"],
        "k_proj": config["num_key_value_heads"],
    }
    for source_name, tensor in _read_bfloat16(weights):
        module = source_name.removesuffix(".weight")
        name = f"{names[module]}.weight"
        if heads := rotary_heads.get(module.rpartition(".")[2]):
            tensor = _interleave_halves(tensor, heads)
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, _MATRIX_TYPE), raw_dtype=_MATRIX_TYPE)


def _read_bfloat16(safetensors: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield (name, float32 tensor) for each bfloat16 tensor in the file `safetensors`.

    NumPy has no bfloat16 type; a bfloat16 is the upper 16 bits of a float32.
    """
    with safetensors.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data_start = file.tell()
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            halves = np.frombuffer(file.read(end - start), "<u2").astype(np.uint32)
            yield name, (halves << 16).view(np.float32).reshape(entry["shape"])


def _interleave_halves(tensor: Tensor, heads: int) -> Tensor:
    """Reorder the rows of `tensor` for llama.cpp's rotary embedding.

    Transformers pairs the two halves of each head, and llama.cpp pairs adjacent rows.
    """
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
