"""A backend that adapts its requests to one row of the table of capabilities."""

from collections.abc import Iterator
from dataclasses import replace

from shannon_gateway import config
from shannon_gateway.backends.capabilities import ServerCapabilities
from shannon_gateway.backends.chat_messages import add_system_instruction
from shannon_gateway.backends.forced_call import (
    ForcedCallFilter,
    build_forced_call_fields,
    is_tool_call_forced,
)
from shannon_gateway.backends.openai_compatible import OpenAiCompatibleBackend
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.protocol import BackendTransport
from shannon_gateway.backends.sse_parser import ChunkFilter
from shannon_gateway.conversation import JsonFormat, JsonObject, NamedTool

_ANY_OBJECT_SCHEMA = {"type": "object", "additionalProperties": True}
_JSON_INSTRUCTION = "Give your final answer as a JSON object."


class KnownServerBackend(OpenAiCompatibleBackend):
    def __init__(
        self,
        name: str,
        config: config.BackendConfig,
        transport: BackendTransport,
        capabilities: ServerCapabilities,
    ) -> None:
        super().__init__(name, config, transport)
        self._capabilities = capabilities
        self.family = replace(
            self.family,
            call_id_format=capabilities.call_id_format or self.family.call_id_format,
            needs_sanitized_names=self.family.needs_sanitized_names or bool(capabilities.host),
            needs_strict_tool_with_json=False,
            supports_user_after_tool=capabilities.supports_user_after_tool,
            # A model that does not reason may reject the reasoning of another backend.
            supports_past_reasoning=capabilities.needs_past_reasoning
            or bool(capabilities.past_reasoning and config.reasoning_parser),
        )

    def build_body(self, prompt: Prompt) -> JsonObject:
        capabilities = self._capabilities
        if capabilities.forced_calls == "required_only":
            prompt = _replace_named_choice(prompt)
        body = super().build_body(prompt)
        if prompt.json_format:
            self._adapt_json_format(body, prompt.json_format)
        if is_tool_call_forced(prompt):
            if capabilities.forced_calls == "json_schema":
                body |= build_forced_call_fields(body["tools"], body["tool_choice"])
            elif capabilities.forced_calls == "without_reasoning":
                body["reasoning_effort"] = "none"
        if capabilities.effort_fields and (level := body.pop("reasoning_effort", None)):
            body |= capabilities.effort_fields[level]
        self._adapt_sampling_fields(body, prompt)
        return {
            capabilities.renamed_fields.get(name, name): value
            for name, value in body.items()
            if name not in capabilities.omitted_fields
        }

    def adapt_messages(self, messages: list[JsonObject]) -> Iterator[JsonObject]:
        for message in messages:
            is_assistant = message["role"] == "assistant"
            yield self._adapt_assistant_message(dict(message)) if is_assistant else message

    def create_chunk_filters(self, prompt: Prompt) -> list[ChunkFilter]:
        filters = super().create_chunk_filters(prompt)
        if is_tool_call_forced(prompt) and self._capabilities.forced_calls == "json_schema":
            filters.append(ForcedCallFilter())
        return filters

    def _adapt_assistant_message(self, message: JsonObject) -> JsonObject:
        capabilities, reasoning = self._capabilities, message.pop("reasoning", "")
        if reasoning and capabilities.past_reasoning == "thinking_part":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
            answer = [{"type": "text", "text": message["content"]}] if message["content"] else []
            message["content"] = [thinking, *answer]
        elif capabilities.past_reasoning and (reasoning or capabilities.needs_past_reasoning):
            message[capabilities.past_reasoning] = reasoning
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [call | capabilities.call_fields for call in calls]
            if not capabilities.supports_content_with_calls:
                del message["content"]
        return message

    def _adapt_json_format(self, body: JsonObject, json_format: JsonFormat) -> None:
        """Convert `response_format`. If the server cannot enforce a schema, the prompt has it."""
        if json_format.schema is None:  # several servers require the word "JSON" in the prompt
            add_system_instruction(body["messages"], _JSON_INSTRUCTION)
        response_format = body.pop("response_format")
        if "tools" in body and not self._capabilities.supports_json_with_tools:
            return
        json_schema = response_format.get("json_schema") or {
            "name": "answer",
            "schema": _ANY_OBJECT_SCHEMA,
        }
        body["response_format"] = {
            "native": response_format,
            "schema_only": {"type": "json_schema", "json_schema": json_schema},
            "object_only": {"type": "json_object"},
            "grammar": {"type": "json", "value": json_schema["schema"]},
        }[self._capabilities.json_format]

    def _adapt_sampling_fields(self, body: JsonObject, prompt: Prompt) -> None:
        values = prompt.sampling | {"cache_salt": prompt.cache_salt}
        # 0 disables `top_k` and `min_p`, but SGLang rejects it for `top_k`.
        body |= {name: values[name] for name in self._capabilities.extra_fields if values.get(name)}
        for name, maximum in self._capabilities.max_values.items():
            if name in body:
                body[name] = min(body[name], maximum)
        if prompt.temperature == 0:  # `top_p` then has no effect, and Mistral rejects it
            body.pop("top_p", None)


def _replace_named_choice(prompt: Prompt) -> Prompt:
    """Return `prompt` with a named `tool_choice` replaced by "required" and only that tool."""
    if not isinstance(choice := prompt.tool_choice, NamedTool):
        return prompt
    tools = [tool for tool in prompt.tools if tool.name == choice.name]
    return replace(prompt, tools=tools, tool_choice="required")
