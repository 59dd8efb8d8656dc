"""The response and the stream events of Messages."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from shannon_gateway.openapi.models import common
from shannon_gateway.openapi.models.common import AnyObject, ObjectType, SchemaModel, Typed, TypeT

ValueT = TypeVar("ValueT")

Signature = Annotated[
    str, Field(description="A fixed value, which clients need. It is never checked.")
]
Content = Annotated[
    list[ValueT],
    Field(description="The reply's blocks: a search, reasoning, the answer, then tool calls."),
]
StopReason = Annotated[
    ValueT,
    Field(
        description="`end_turn`, `tool_use`, `stop_sequence`, or `max_tokens` if a limit cut it."
    ),
]
StopSequence = Annotated[Any, Field(description="The stop string that ended the answer.")]
BlockIndex = Annotated[int, Field(description="The block's place in `content`, from 0.")]
Delta = Annotated[
    ValueT, Field(description="What this event adds to the block, or to the message.")
]


class SearchInput(SchemaModel):
    query: common.SearchQuery


class ToolUseBlock(Typed[TypeT], Generic[TypeT, ValueT]):
    id: common.CallId
    name: common.ToolName
    input: ValueT = Field(description="The arguments.")


class SearchResult(Typed[Literal["web_search_result"]]):
    url: common.SourceUrl
    title: common.SourceTitle
    encrypted_content: common.AlwaysEmpty[str]


class SearchResultBlock(Typed[Literal["web_search_tool_result"]]):
    tool_use_id: str = Field(description="The `server_tool_use` block that made this search.")
    content: common.SearchResults[SearchResult]


class ThinkingBlock(Typed[Literal["thinking"]]):
    thinking: common.ReasoningText
    signature: Signature


class Citation(Typed[Literal["web_search_result_location"]]):
    url: common.SourceUrl
    title: common.SourceTitle
    cited_text: str = Field(description="The result's text, as the model read it.")
    encrypted_index: common.AlwaysEmpty[str]


class InitialTextBlock(Typed[Literal["text"]]):
    text: common.AnswerText


class TextBlock(InitialTextBlock):
    citations: list[Citation] = Field(description="The search results that the answer cites.")


ContentBlock = (
    ToolUseBlock[Literal["server_tool_use"], SearchInput]
    | SearchResultBlock
    | ThinkingBlock
    | TextBlock
    | ToolUseBlock[Literal["tool_use"], AnyObject]
)


class InitialUsage(SchemaModel):
    input_tokens: int = Field(
        description="The tokens that the model read, without the cached ones."
    )
    cache_read_input_tokens: common.CachedTokens
    cache_creation_input_tokens: common.CacheWriteTokens
    output_tokens: common.CompletionTokens


class Usage(InitialUsage):
    balance_tokens: common.BalanceTokens


class InitialMessage(SchemaModel):
    id: common.Id
    type: ObjectType[Literal["message"]]
    role: common.Role
    model: common.ModelId
    content: Content[Any]
    stop_reason: StopReason[Any]
    stop_sequence: StopSequence
    usage: common.Usage[InitialUsage]


class Message(InitialMessage):
    content: Content[ContentBlock]
    stop_reason: StopReason[str]
    usage: common.Usage[Usage]


class InputJsonDelta(Typed[Literal["input_json_delta"]]):
    partial_json: str = Field(description="The call's whole arguments, as JSON.")


class ThinkingDelta(Typed[Literal["thinking_delta"]]):
    thinking: common.ReasoningText


class SignatureDelta(Typed[Literal["signature_delta"]]):
    signature: Signature


class TextDelta(Typed[Literal["text_delta"]]):
    text: common.AnswerText


class CitationsDelta(Typed[Literal["citations_delta"]]):
    citation: Citation = Field(description="A search result that the answer cites.")


class StopDelta(SchemaModel):
    stop_reason: StopReason[str]
    stop_sequence: StopSequence


class MessageStartEvent(Typed[Literal["message_start"]]):
    message: InitialMessage = Field(description="The message as it begins, with no content yet.")


class BlockStartEvent(Typed[Literal["content_block_start"]], Generic[ValueT]):
    index: BlockIndex
    content_block: ValueT = Field(description="The block as it begins.")


class BlockDeltaEvent(Typed[Literal["content_block_delta"]], Generic[ValueT]):
    index: BlockIndex
    delta: Delta[ValueT]


class BlockStopEvent(Typed[Literal["content_block_stop"]]):
    index: BlockIndex


class MessageDeltaEvent(Typed[Literal["message_delta"]]):
    delta: Delta[StopDelta]
    usage: common.Usage[Usage]


class ErrorEvent(Typed[Literal["error"]]):
    error: common.Error[common.StreamError]


StreamEvent = (
    MessageStartEvent
    | BlockStartEvent[ToolUseBlock[Literal["server_tool_use", "tool_use"], AnyObject]]
    | BlockDeltaEvent[InputJsonDelta]
    | BlockStopEvent
    | BlockStartEvent[SearchResultBlock]
    | BlockStartEvent[ThinkingBlock]
    | BlockDeltaEvent[ThinkingDelta]
    | BlockDeltaEvent[SignatureDelta]
    | BlockStartEvent[InitialTextBlock]
    | BlockDeltaEvent[TextDelta]
    | BlockDeltaEvent[CitationsDelta]
    | Typed[Literal["ping"]]
    | MessageDeltaEvent
    | Typed[Literal["message_stop"]]
    | ErrorEvent
)
