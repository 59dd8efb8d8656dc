"""The fuzz target for request bodies: parsing, planning, backend body and rendering. No I/O."""

import json
from dataclasses import replace
from pathlib import Path

import orjson

from shannon_gateway import dialects
from shannon_gateway.backends import CallFragment, Chunk
from shannon_gateway.backends.families import get_model_family
from shannon_gateway.backends.prompt import build_completion_body, build_tokenize_body
from shannon_gateway.config import BackendConfig, load_config
from shannon_gateway.conversation import Attachment, Image
from shannon_gateway.dialects.body import parse_body
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Finish, Start
from shannon_gateway.generation.output_processor import OutputProcessor
from shannon_gateway.generation.planner import create_plan
from shannon_gateway.search import build_search_query
from tests.api.dialects import HOSTED
from tests.support import ROOT, vllm_rules

CONFIG = load_config(ROOT / "gateway.toml")
SEEDS = {
    name: Path(__file__).with_name("seeds").joinpath(f"{name}.json").read_bytes()
    for name in dialects.DIALECT_PATHS
}
_FAMILIES = [
    get_model_family(BackendConfig(context_window=1, tool_parser=parser))
    for parser in ("hermes", "kimi_k2", "mistral", "openai")
]


def plan_request(name, data):
    dialect = dialects.load_dialect(name)
    request, renderer = dialect.parse_request(parse_body(data, dialect.request_model))
    model = request.model if request.model in CONFIG.models else HOSTED
    return create_plan(request, model, CONFIG, "account"), renderer


def build_response_events(generation_plan, batches):
    processor = OutputProcessor(generation_plan)
    events = [Start(generation_plan.model_id, 1, generation_plan.effective_request)]
    for chunks in batches:
        events += processor.process_chunks(chunks)
        if processor.should_stop:
            break
    final_output = processor.finalize_output()
    finish = Finish(
        final_output.reason, final_output.stop_string, processor.usage_counter.get_usage(), True, 0
    )
    return [*events, *final_output.events, finish]


def check_request(name, data):
    """Check the request body `data`. Return the rejection message or the backend body."""
    try:
        generation_plan, renderer = plan_request(name, data)
    except ApiError as error:
        return _check_rejection(error)
    build_search_query(generation_plan.prompt.messages)
    prompt = replace(
        generation_plan.prompt,
        messages=[_resolve_attachments(message) for message in generation_plan.prompt.messages],
    )
    family = _FAMILIES[len(data) % len(_FAMILIES)]
    vllm_rules.check_fields(json.loads(orjson.dumps(build_completion_body(prompt, family))))
    vllm_rules.tokenize_prompt(json.loads(orjson.dumps(build_tokenize_body(prompt, family))))
    calls = [CallFragment(n, "", tool.name, '{"a": "b"}') for n, tool in enumerate(prompt.tools)]
    chunks = [Chunk("Hm.", "", (), "", None), Chunk("", "So EN", calls, "stop", None)]
    for line in renderer.render_frames(build_response_events(generation_plan, [chunks])).split(
        b"\n"
    ):
        if line and not line.startswith((b"event: ", b"data: [DONE]")):
            json.loads(line.removeprefix(b"data: "))
    return orjson.dumps(build_completion_body(replace(prompt, seed=None), _FAMILIES[0]))


def _check_rejection(error):
    assert error.status in (400, 413, 422) or error.code == "item_not_found"
    assert 0 < len(error.message.encode()) < 2000
    return error.message


def _resolve_attachments(message):
    parts = [Image("image/png", p.url) if isinstance(p, Attachment) else p for p in message.parts]
    return replace(message, parts=parts)
