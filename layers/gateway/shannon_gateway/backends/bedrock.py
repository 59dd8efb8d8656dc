"""Amazon Bedrock's OpenAI-compatible API, called in the function's region with its IAM role."""

from collections.abc import Generator
from dataclasses import replace
from functools import cached_property

import orjson

from shannon_gateway import config
from shannon_gateway.backends.bedrock_schema import convert_schema
from shannon_gateway.backends.chat_messages import add_system_instruction
from shannon_gateway.backends.errors import translate_transport_errors
from shannon_gateway.backends.families import is_always_reasoning
from shannon_gateway.backends.openai_compatible import OpenAiCompatibleBackend
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.reasoning_tags import ReasoningTagFilter
from shannon_gateway.backends.sse_parser import Chunk, ChunkParser
from shannon_gateway.clients import AwsClients, AwsService
from shannon_gateway.conversation import JsonObject

_HIDDEN_REASONING_TOKENS = 2048
_JSON_INSTRUCTION = "Write your final answer as {} only, with no code fence and no other text."


class BedrockBackend(OpenAiCompatibleBackend):
    """A Bedrock model. gpt-oss reasons even at effort "off"; that is hidden and not billed."""

    def __init__(self, name: str, config: config.BackendConfig, aws: AwsClients) -> None:
        is_mistral = str(config.bedrock).startswith("mistral.")
        if config.is_bedrock_gpt_oss:
            config = config.model_copy(update={"reasoning_parser": "openai_gptoss"})
        elif is_mistral:  # for its call ids and tool names
            config = config.model_copy(update={"tool_parser": "mistral"})
        super().__init__(name, config, _BedrockTransport(aws, str(config.bedrock)))
        self.family = replace(
            self.family, needs_strict_tool_with_json=False, supports_user_after_tool=not is_mistral
        )

    def build_body(self, prompt: Prompt) -> JsonObject:
        body = super().build_body(prompt)
        extra_tokens = _HIDDEN_REASONING_TOKENS if self._has_hidden_reasoning(prompt) else 0
        max_tokens = body.pop("max_tokens") + extra_tokens
        body["max_completion_tokens"] = min(max_tokens, self.config.max_output_tokens or max_tokens)
        for tool in body.get("tools", ()):
            _adapt_strict_tool(tool["function"])
        if prompt.json_format:
            _adapt_response_format(body)
        return body

    def create_parser(self, prompt: Prompt) -> ChunkParser:
        return _TaggedReasoningParser(hides_reasoning=self._has_hidden_reasoning(prompt))

    def _has_hidden_reasoning(self, prompt: Prompt) -> bool:
        return prompt.effort == "off" and is_always_reasoning(self.config)


def _adapt_strict_tool(function: JsonObject) -> None:
    """Remove `strict` from `function` unless Bedrock accepts its schema unchanged."""
    if function.get("strict") and convert_schema(function["parameters"]) != function["parameters"]:
        del function["strict"]


def _adapt_response_format(body: JsonObject) -> None:
    """Convert the `response_format` of `body` to Bedrock's subset, or else to an instruction.

    Bedrock documents neither `json_object`, nor that a schema still allows tool calls.
    """
    json_schema = body.pop("response_format").get("json_schema")
    if json_schema and "tools" not in body and (schema := convert_schema(json_schema["schema"])):
        json_schema = json_schema | {"schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    else:
        instruction = _JSON_INSTRUCTION.format("JSON" if json_schema else "a JSON object")
        add_system_instruction(body["messages"], instruction)


class _BedrockTransport:
    def __init__(self, aws: AwsClients, model: str) -> None:
        self._aws = aws
        self._model = model

    @cached_property
    def _service(self) -> AwsService:
        """The Bedrock client. Created lazily, since most instances never fall back."""
        return self._aws.create_service("bedrock-runtime")

    def post_json(
        self, route: str, body: JsonObject, prompt: Prompt
    ) -> Generator[bytes, None, None]:
        data = orjson.dumps({"model": self._model} | body)
        return translate_transport_errors(self._service.stream(f"/openai{route}", {}, data))


class _TaggedReasoningParser(ChunkParser):
    """Extracts reasoning from tags at the start of `content`. A tag may span chunks."""

    def __init__(self, *, hides_reasoning: bool) -> None:
        super().__init__()
        self._hides_reasoning = hides_reasoning
        self._has_hidden_reasoning = False
        self._split_reasoning = ReasoningTagFilter("<reasoning>", "</reasoning>")

    def parse_frame(self, frame: JsonObject) -> Chunk:
        chunk = super().parse_frame(frame)
        self._split_reasoning(chunk)
        if self._hides_reasoning:
            self._hide_reasoning(chunk)
        return chunk

    def _hide_reasoning(self, chunk: Chunk) -> None:
        if chunk.reasoning:
            chunk.reasoning, self._has_hidden_reasoning = "", True
        if self._has_hidden_reasoning and (usage := chunk.usage):
            # Without `reasoning_tokens`, report 0, so that the answer's tokens are estimated.
            answer = usage.reasoning_tokens and usage.completion_tokens - usage.reasoning_tokens
            chunk.usage = replace(usage, completion_tokens=answer, reasoning_tokens=0)
