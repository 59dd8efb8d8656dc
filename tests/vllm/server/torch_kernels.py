"""The CPU kernels that vLLM's published wheel lacks, in plain torch. Loaded as `--worker-cls`."""

import torch
from vllm import _custom_ops
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    """Passing this class as `--worker-cls` makes the engine process import this module."""


def iter_request_slices(starts):
    """Return each request's slice of the batch's tokens, given the offsets in `starts`."""
    offsets = starts.tolist()
    return map(slice, offsets, offsets[1:])


def map_slots(starts, positions, block_table, slots, block_size):
    for blocks, span in zip(block_table, iter_request_slices(starts), strict=False):
        position = positions[span]
        slots[span] = blocks[position // block_size].long() * block_size + position % block_size


def write_cache(key, value, key_cache, value_cache, slots, *_, **__):
    """Write `key` and `value` at `slots`. The cache layout is (block, head, offset, channel)."""
    block_size = key_cache.size(2)
    for new_values, cache in ((key, key_cache), (value, value_cache)):
        cache[slots // block_size, :, slots % block_size] = new_values[: len(slots)]


def read_cache(cache, blocks, length):
    position = torch.arange(length)
    return cache[blocks[position // cache.size(2)].long(), :, position % cache.size(2)]


def compute_attention(query, key_cache, value_cache, output, query_start_loc, seq_lens, **options):
    requests = iter_request_slices(query_start_loc), seq_lens.tolist(), options["block_table"]
    for span, length, blocks in zip(*requests, strict=False):
        past = [read_cache(cache, blocks, length) for cache in (key_cache, value_cache)]
        position = torch.arange(length)
        output[span] = torch.nn.functional.scaled_dot_product_attention(
            *(tensor.transpose(0, 1).unsqueeze(0) for tensor in (query[span], *past)),
            attn_mask=position <= position[span.start - span.stop :, None],
            scale=options["scale"],
            enable_gqa=True,
        )[0].transpose(0, 1)


def sample_gumbel_argmax(logits, seeds):
    noise = torch.empty_like(logits)
    for row, seed in zip(noise, seeds.tolist(), strict=True):
        row.exponential_(generator=torch.Generator().manual_seed(seed))
    return (logits - noise.log()).argmax(dim=-1)


def skip_operation(*_, **__):
    return None


torch.ops._C.init_cpu_memory_env = skip_operation
torch.ops._C.compute_slot_mapping_kernel_impl = map_slots
torch.ops._C.greedy_argmax = lambda logits: logits.argmax(dim=-1)
torch.ops._C.fused_gumbel_argmax = sample_gumbel_argmax
_custom_ops.cpu_attn_get_scheduler_metadata = skip_operation
_custom_ops.cpu_attn_reshape_and_cache = write_cache
_custom_ops.cpu_attention_with_kv_cache = compute_attention
