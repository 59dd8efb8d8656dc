"""The response and the stream chunks of Chat Completions."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from shannon_gateway.openapi.models import common
from shannon_gateway.openapi.models.common import AnyObject, ObjectType, SchemaModel

ItemT = TypeVar("ItemT")
DeltaT = TypeVar("DeltaT")

Content = Annotated[
    str, Field(description="The answer. It is null where a reply has only tool calls.")
]
ToolCalls = Annotated[
    list[ItemT],
    Field(description="The tools that the model calls. Each comes whole, in one chunk."),
]
FinishReason = Annotated[
    ItemT, Field(description="`stop`, `tool_calls`, or `length` if a limit cut the reply.")
]


class Function(SchemaModel):
    name: common.ToolName
    arguments: common.Arguments[str]


class ToolCall(SchemaModel):
    id: common.CallId
    type: ObjectType[Literal["function"]]
    function: Function = Field(description="The function to run.")


class ToolCallIndex(SchemaModel):
    index: int = Field(description="The call's place among the reply's calls, from 0.")


class StreamedToolCall(ToolCall, ToolCallIndex):
    pass


class UrlCitation(SchemaModel):
    url: common.SourceUrl
    title: common.SourceTitle
    start_index: common.StartIndex
    end_index: common.EndIndex


class Annotation(SchemaModel):
    type: ObjectType[Literal["url_citation"]]
    url_citation: UrlCitation = Field(
        description="The result that is cited, and the place of its marker."
    )


class Source(SchemaModel):
    index: int = Field(description="The number by which the answer cites it, as `[1]`.")
    title: common.SourceTitle
    url: common.SourceUrl


Sources = Annotated[
    list[Source], Field(description="The results of the web search, if it found any.")
]


class PromptTokensDetails(SchemaModel):
    cached_tokens: common.CachedTokens


class Usage(SchemaModel):
    prompt_tokens: common.PromptTokens
    completion_tokens: common.CompletionTokens
    total_tokens: common.TotalTokens
    balance_tokens: common.BalanceTokens
    prompt_tokens_details: common.PromptDetails[PromptTokensDetails]
    completion_tokens_details: common.CompletionDetails


class Message(SchemaModel):
    role: common.Role
    content: Content
    reasoning_content: common.ReasoningText
    tool_calls: ToolCalls[ToolCall]
    annotations: common.Annotations[Annotation]


class Choice(SchemaModel):
    index: common.AlwaysZero
    message: Message = Field(description="What the model wrote.")
    finish_reason: FinishReason[str]


class Envelope(SchemaModel, Generic[ItemT]):
    id: common.Id
    object: ObjectType[str]
    created: common.Created
    model: common.ModelId
    choices: list[ItemT] = Field(description="Exactly one choice.")


class Completion(Envelope[Choice]):
    sources: Sources
    usage: common.Usage[Usage]


class RoleDelta(SchemaModel):
    role: common.Role


class ReasoningDelta(SchemaModel):
    reasoning_content: common.ReasoningText


class ContentDelta(SchemaModel):
    content: Content


class AnnotationsDelta(SchemaModel):
    annotations: common.Annotations[Annotation]


class ToolCallsDelta(SchemaModel):
    tool_calls: ToolCalls[StreamedToolCall]


class ChunkChoice(SchemaModel, Generic[DeltaT]):
    index: common.AlwaysZero
    delta: DeltaT = Field(
        description="What this chunk adds to the message. Only the first has `role`."
    )
    finish_reason: FinishReason[Any]


class FinalChunkChoice(ChunkChoice[AnyObject]):
    finish_reason: FinishReason[str]


class AnnotationsChunk(Envelope[ChunkChoice[AnnotationsDelta]]):
    sources: Sources


class FinalChunk(Envelope[FinalChunkChoice]):
    usage: common.Usage[Usage]


class ErrorChunk(SchemaModel):
    error: common.Error[common.StreamError]


StreamEvent = (
    Envelope[ChunkChoice[RoleDelta]]
    | Envelope[ChunkChoice[ReasoningDelta]]
    | Envelope[ChunkChoice[ContentDelta]]
    | AnnotationsChunk
    | Envelope[ChunkChoice[ToolCallsDelta]]
    | FinalChunk
    | ErrorChunk
)
