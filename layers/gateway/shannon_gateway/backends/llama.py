"""The llama.cpp server's deviations from the OpenAI format."""

from typing import Any

import orjson

from shannon_gateway.backends.errors import BackendError
from shannon_gateway.backends.forced_call import (
    ForcedCallFilter,
    build_forced_call_fields,
    is_tool_call_forced,
)
from shannon_gateway.backends.openai_compatible import OpenAiCompatibleBackend
from shannon_gateway.backends.prompt import Prompt, build_completion_body
from shannon_gateway.backends.protocol import PromptCount, Steps, read_full_body
from shannon_gateway.backends.sse_parser import Chunk, ChunkParser, FilteringParser
from shannon_gateway.conversation import JsonObject

# Maps vLLM's field names to their llama.cpp equivalents.
_LLAMA_FIELD_NAMES = {
    "chat_template_kwargs": "chat_template_kwargs",
    "thinking_token_budget": "thinking_budget_tokens",
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "repeat_penalty",
}


class LlamaBackend(OpenAiCompatibleBackend):
    screens_rejections = False

    def build_body(self, prompt: Prompt) -> JsonObject:
        vllm_body = build_completion_body(prompt, self.family)
        body = super().build_body(prompt)
        body.pop("reasoning_effort", None)  # redundant with the template options and the budget
        body |= {
            llama_name: vllm_body[name]
            for name, llama_name in _LLAMA_FIELD_NAMES.items()
            if name in vllm_body
        }
        body["messages"] = [_rename_reasoning_field(turn) for turn in vllm_body["messages"]]
        # Per-chunk timings give exact usage for a truncated or abandoned response.
        body["timings_per_token"] = True
        # Its `required` allows unlimited text before the call, and it supports no named choice.
        if is_tool_call_forced(prompt):
            body |= build_forced_call_fields(body["tools"], body["tool_choice"])
        return body

    def is_token_count_billed(self) -> bool:
        return False

    def create_parser(self, prompt: Prompt) -> ChunkParser:
        call_filters = [ForcedCallFilter()] if is_tool_call_forced(prompt) else []
        return _TimingsParser([*self.create_chunk_filters(prompt), *call_filters])

    def fetch_token_count(self, prompt: Prompt) -> Steps[PromptCount]:
        """Count the tokens of `prompt`. /tokenize takes only text, so apply the template first."""
        text = yield from self._fetch_field(
            "/apply-template", self.build_body(prompt), prompt, "prompt"
        )
        tokenize_body = {"content": text, "add_special": True}
        tokens = yield from self._fetch_field("/tokenize", tokenize_body, prompt, "tokens")
        return PromptCount(len(tokens), None)

    def _fetch_field(self, route: str, body: JsonObject, prompt: Prompt, field: str) -> Steps[Any]:
        response = yield from read_full_body(self.transport.post_json(route, body, prompt))
        try:
            return orjson.loads(response)[field]
        except (ValueError, LookupError, TypeError):
            raise BackendError(f"no {field!r} in the response to {route}") from None


class _TimingsParser(FilteringParser):
    def parse_frame(self, frame: JsonObject) -> Chunk:
        if (timings := frame.get("timings")) and not frame.get("usage"):
            frame["usage"] = {
                "prompt_tokens": timings["cache_n"] + timings["prompt_n"],
                "completion_tokens": timings["predicted_n"],
                "prompt_tokens_details": {"cached_tokens": timings["cache_n"]},
            }
        return super().parse_frame(frame)


def _rename_reasoning_field(turn: JsonObject) -> JsonObject:
    return {"reasoning_content" if name == "reasoning" else name: turn[name] for name in turn}
