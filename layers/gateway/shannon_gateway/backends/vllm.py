"""The vLLM backend, with priority scheduling, reasoning budgets, running usage and `/tokenize`."""

import re
from contextlib import closing

from shannon_gateway import config
from shannon_gateway.backends.errors import RouteNotFoundError
from shannon_gateway.backends.families import get_model_family
from shannon_gateway.backends.openai_compatible import (
    OpenAiCompatibleBackend,
    build_adapter_field,
    parse_token_count,
)
from shannon_gateway.backends.optional_fields import VLLM_FIELD_ERRORS
from shannon_gateway.backends.prompt import Prompt, build_completion_body, build_tokenize_body
from shannon_gateway.backends.protocol import (
    IDLE,
    BackendTransport,
    PromptCount,
    Steps,
    read_full_body,
)
from shannon_gateway.backends.sse_parser import ChunkParser
from shannon_gateway.conversation import JsonObject

_ABORT_ROUTE = "/inference/v1/abort_requests"  # requires --enable-scale-out
# /tokenize also returns every token id. Parsing that list could exhaust the function's memory.
_LISTED_TOKENS = re.compile(rb",(?: ?\d+,)++")


class VllmBackend(OpenAiCompatibleBackend):
    field_errors = VLLM_FIELD_ERRORS
    screens_rejections = False

    def __init__(
        self, name: str, config: config.BackendConfig, transport: BackendTransport
    ) -> None:
        super().__init__(name, config, transport)
        self.family = get_model_family(config)

    def is_token_count_billed(self) -> bool:
        return False

    def create_parser(self, prompt: Prompt) -> ChunkParser:
        return ChunkParser(needs_done=True)  # SageMaker may end a failed stream with no error

    def build_body(self, prompt: Prompt) -> JsonObject:
        body = build_completion_body(prompt, self.family)
        return body | {"priority": prompt.priority} | build_adapter_field(prompt)

    def fetch_token_count(self, prompt: Prompt) -> Steps[PromptCount]:
        body = build_tokenize_body(prompt, self.family) | build_adapter_field(prompt)
        received = []
        try:
            with closing(self.transport.post_json("/tokenize", body, prompt)) as chunks:
                for chunk in chunks:
                    received.append(_LISTED_TOKENS.sub(b",", chunk))
                    yield IDLE
        except RouteNotFoundError:
            return (yield from super().fetch_token_count(prompt))
        return parse_token_count(b"".join(received))

    def abort_request(self, prompt: Prompt, response_id: str) -> Steps[bool]:
        yield from read_full_body(
            self.transport.post_json(_ABORT_ROUTE, {"request_ids": [response_id]}, prompt)
        )
        return True
