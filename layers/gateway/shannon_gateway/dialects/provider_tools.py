"""Tools that a provider executes on its own servers. The gateway executes only web search."""

from collections.abc import Sequence

from pydantic import Field

from shannon_gateway.conversation import JsonObject, SearchTool, ToolChoice
from shannon_gateway.dialects import fields
from shannon_gateway.dialects.fields import Array, RequestModel
from shannon_gateway.events import Citation

# Agents send these by default, and a model can answer without them. Any other type is rejected: it
# refers to the client's data, or the client expects to execute it. A version date may follow each
# prefix.
_OPTIONAL_TYPE_PREFIXES = (
    "advisor",
    "clock",
    "code_execution",
    "code_interpreter",
    "image_generation",
    "programmatic_tool_calling",
    "tool_search",
    "web_fetch",
    "web_search",
)


class Domains(RequestModel):
    allowed_domains: Array[str] | None = Field(
        default=None, description="A web search keeps only results from these domains."
    )
    blocked_domains: Array[str] | None = Field(
        default=None, description="A web search drops results from these domains."
    )


class ProviderTool(Domains):
    schema_description = (
        "A provider's built-in tool. The manual says which are run, left out or refused."
    )

    type: str
    filters: Domains | None = Field(
        default=None, description="The domain lists of a web search, where OpenAI puts them."
    )


def is_search_tool(tool_type: str) -> bool:
    return tool_type.startswith("web_search")


def require_optional_tool(tool: ProviderTool, location: str) -> None:
    if not tool.type.startswith(_OPTIONAL_TYPE_PREFIXES):
        raise fields.make_unsupported_type_error(location, tool.type)


def select_search_tool(
    tools: Sequence[ProviderTool], choice: ToolChoice, *, has_functions: bool, is_forced: bool
) -> SearchTool | None:
    """Return the web search to run for `tools`, or None.

    A search runs if `is_forced`, or if the request has no function tools and `choice` permits a
    call. Raise a 400 if `choice` is "required" and the gateway can execute none of `tools`.
    """
    search = next((tool for tool in tools if is_search_tool(tool.type)), None)
    if not is_forced and (has_functions or choice == "none" or not tools):
        return None
    if search:
        domains = search.filters or search
        return SearchTool(domains.allowed_domains or [], domains.blocked_domains or [])
    if not is_forced and choice == "required":
        raise fields.make_unsupported_type_error(
            "tool_choice requires a tool, but tools[0]", tools[0].type
        )
    return SearchTool() if is_forced else None


def build_url_citation(citation: Citation) -> JsonObject:
    """Return the `url_citation` fields that Chat Completions and Responses share."""
    return {
        "url": citation.source.url,
        "title": citation.source.title,
        "start_index": citation.start_index,
        "end_index": citation.end_index,
    }
