"""The request settings that a response object reports, with the values that were applied."""

from shannon_gateway.conversation import EFFORTS, JsonFormat, JsonObject, Request
from shannon_gateway.dialects.provider_tools import is_search_tool
from shannon_gateway.dialects.responses.request import ResponsesRequest, is_search_forced
from shannon_gateway.dialects.responses.tools import is_hidden_from_model

# The schema requires these in every response, but the gateway supports none of the features.
_CONSTANT_FIELDS: JsonObject = {
    "background": False,
    "max_tool_calls": None,
    "prompt_cache_key": None,
    "safety_identifier": None,
    "service_tier": "default",
    "top_logprobs": 0,
    "truncation": "disabled",
}


class AppliedSettings:
    """Copies the reported fields from a request body, so that its `input` can be freed."""

    def __init__(self, body: ResponsesRequest) -> None:
        self._has_max_output_tokens = body.max_output_tokens is not None
        self._requested_tool_choice = body.tool_choice
        self._tools = [
            raw_tool
            for tool, raw_tool in zip(body.tools or (), body.tools_as_sent or (), strict=True)
            if not is_hidden_from_model(tool) or is_search_tool(tool.type)
        ]
        self._passthrough_fields = {
            "instructions": body.instructions,
            "metadata": body.metadata if isinstance(body.metadata, dict) else {},
            "previous_response_id": body.previous_response_id,
        }

    def build_response_fields(self, applied: Request) -> JsonObject:
        """Return the response's settings fields for the `applied` request.

        Sampling parameters are not nullable, so one that was not applied gets its neutral value.
        """
        limit = applied.max_tokens if self._has_max_output_tokens else None
        tools = [t for t in self._tools if applied.search_tool or not is_search_tool(t["type"])]
        return {
            **self._passthrough_fields,
            "max_output_tokens": limit and min(max(limit, 1), 2**53),
            "temperature": 1.0 if applied.temperature is None else applied.temperature,
            "top_p": 1.0 if applied.top_p is None else applied.top_p,
            "presence_penalty": applied.presence_penalty or 0.0,
            "frequency_penalty": applied.frequency_penalty or 0.0,
            "reasoning": {"effort": _format_effort(applied.effort), "summary": None},
            "text": {"format": _build_text_format(applied.json_format)},
            "tools": [_add_required_tool_fields(tool) for tool in tools],
            "tool_choice": self._format_tool_choice(applied),
            "parallel_tool_calls": applied.parallel_tool_calls,
            **_CONSTANT_FIELDS,
        }

    def _format_tool_choice(self, applied: Request) -> str | JsonObject:
        requested, choice = self._requested_tool_choice, applied.tool_choice
        if requested is None or isinstance(requested, str):
            was_applied = requested in ("none", choice) or applied.search_tool is not None
            return requested if requested and was_applied else "auto"
        if requested.type == "allowed_tools":
            return requested.model_dump(exclude_none=True) | {"mode": choice}
        was_applied = choice != "auto" or is_search_forced(requested)
        return requested.model_dump(exclude_none=True) if was_applied else "auto"


def _format_effort(effort: str | None) -> str | None:
    """Return `effort` as an Open Responses effort level."""
    level = EFFORTS.get(effort or "")
    return "none" if level == "off" else level


def _build_text_format(json_format: JsonFormat | None) -> JsonObject:
    if json_format is None or json_format.schema is None:
        return {"type": "json_object" if json_format else "text"}
    format_fields = {"name": json_format.name or "", "description": json_format.description}
    return {"type": "json_schema", **format_fields, "schema": json_format.schema, "strict": True}


def _add_required_tool_fields(tool: JsonObject) -> JsonObject:
    required = ("description", "parameters", "strict") if tool["type"] == "function" else ()
    return dict.fromkeys(required) | tool
