"""The stream events of Responses."""

from typing import Annotated, Any, Generic, Literal

from pydantic import Field

from shannon_gateway.openapi.models import common, responses
from shannon_gateway.openapi.models.common import AlwaysZero, Typed, TypeT
from shannon_gateway.openapi.models.responses import MessageItem, OutputText, UrlCitation, ValueT

SequenceNumber = Annotated[int, Field(description="The event's place in the stream, from 0.")]
OutputIndex = Annotated[int, Field(description="The item's place in `output`, from 0.")]
Part = Annotated[ValueT, Field(description="The item's one part, as it begins, or whole.")]
Delta = Annotated[
    str, Field(description="The next piece of the text, the reasoning or the arguments.")
]


class StreamedReasoningItem(responses.Item[Literal["reasoning"]], Generic[ValueT]):
    summary: list[ValueT] = Field(description="The model's whole reasoning.")


class SummaryPart(Typed[Literal["summary_text"]]):
    text: common.AnswerText


class ResponseEvent(Typed[TypeT], Generic[TypeT, ValueT]):
    response: ValueT = Field(description="The response so far. The last event has all of it.")
    sequence_number: SequenceNumber


class OutputItemEvent(Typed[TypeT], Generic[TypeT, ValueT]):
    output_index: OutputIndex
    item: ValueT = Field(description="The item as it begins, or whole.")
    sequence_number: SequenceNumber


class ItemAddedEvent(
    OutputItemEvent[Literal["response.output_item.added"], ValueT], Generic[ValueT]
):
    pass


class ItemDoneEvent(OutputItemEvent[Literal["response.output_item.done"], ValueT], Generic[ValueT]):
    pass


class ItemEvent(Typed[TypeT], Generic[TypeT]):
    """An event between an item's `added` and `done` events."""

    item_id: str = Field(description="The item that this event belongs to.")
    output_index: OutputIndex


class SearchProgressEvent(ItemEvent[TypeT], Generic[TypeT]):
    sequence_number: SequenceNumber


class SummaryPartEvent(ItemEvent[TypeT], Generic[TypeT]):
    summary_index: AlwaysZero
    part: Part[SummaryPart]
    sequence_number: SequenceNumber


class SummaryDeltaEvent(ItemEvent[Literal["response.reasoning_summary_text.delta"]]):
    summary_index: AlwaysZero
    delta: Delta
    sequence_number: SequenceNumber


class SummaryDoneEvent(ItemEvent[Literal["response.reasoning_summary_text.done"]]):
    summary_index: AlwaysZero
    text: responses.TopLevelText[str]
    sequence_number: SequenceNumber


class ContentPartEvent(ItemEvent[TypeT], Generic[TypeT, ValueT]):
    content_index: AlwaysZero
    part: Part[ValueT]
    sequence_number: SequenceNumber


class TextDeltaEvent(ItemEvent[Literal["response.output_text.delta"]]):
    content_index: AlwaysZero
    logprobs: responses.Logprobs
    delta: Delta
    sequence_number: SequenceNumber


class AnnotationEvent(ItemEvent[Literal["response.output_text.annotation.added"]]):
    content_index: AlwaysZero
    annotation_index: int = Field(description="Its place in `annotations`, from 0.")
    annotation: UrlCitation = Field(description="A place in the answer that cites a search result.")
    sequence_number: SequenceNumber


class TextDoneEvent(ItemEvent[Literal["response.output_text.done"]]):
    content_index: AlwaysZero
    text: responses.TopLevelText[str]
    logprobs: responses.Logprobs
    sequence_number: SequenceNumber


class CallDeltaEvent(ItemEvent[TypeT], Generic[TypeT]):
    delta: Delta
    sequence_number: SequenceNumber


class ArgumentsDoneEvent(ItemEvent[Literal["response.function_call_arguments.done"]]):
    name: common.ToolName
    arguments: common.Arguments[str]
    sequence_number: SequenceNumber


class CustomInputDoneEvent(ItemEvent[Literal["response.custom_tool_call_input.done"]]):
    name: common.ToolName
    input: responses.CustomInput
    sequence_number: SequenceNumber


class KeepAliveEvent(Typed[Literal["keepalive"]]):
    sequence_number: SequenceNumber


class ErrorDetail(Typed[str]):
    code: common.ErrorCode
    message: common.ErrorMessage
    param: common.AlwaysNull


class ErrorEvent(Typed[Literal["error"]]):
    code: common.ErrorCode
    message: common.ErrorMessage
    param: common.AlwaysNull
    error: common.Error[ErrorDetail]
    sequence_number: SequenceNumber


StreamEvent = (
    ResponseEvent[Literal["response.created"], responses.InitialResponse]
    | ResponseEvent[Literal["response.in_progress"], responses.InitialResponse]
    | ItemAddedEvent[responses.WebSearchCall]
    | SearchProgressEvent[Literal["response.web_search_call.in_progress"]]
    | SearchProgressEvent[Literal["response.web_search_call.searching"]]
    | SearchProgressEvent[Literal["response.web_search_call.completed"]]
    | ItemDoneEvent[responses.WebSearchCall]
    | ItemAddedEvent[StreamedReasoningItem[Any]]
    | SummaryPartEvent[Literal["response.reasoning_summary_part.added"]]
    | SummaryDeltaEvent
    | SummaryDoneEvent
    | SummaryPartEvent[Literal["response.reasoning_summary_part.done"]]
    | ItemDoneEvent[StreamedReasoningItem[responses.SummaryText]]
    | ItemAddedEvent[MessageItem[Any]]
    | ContentPartEvent[Literal["response.content_part.added"], OutputText[Any]]
    | TextDeltaEvent
    | AnnotationEvent
    | KeepAliveEvent
    | TextDoneEvent
    | ContentPartEvent[Literal["response.content_part.done"], OutputText[UrlCitation]]
    | ItemDoneEvent[MessageItem[OutputText[UrlCitation]]]
    | ItemAddedEvent[responses.FunctionCall]
    | CallDeltaEvent[Literal["response.function_call_arguments.delta"]]
    | ArgumentsDoneEvent
    | ItemDoneEvent[responses.FunctionCall]
    | ItemAddedEvent[responses.CustomToolCall]
    | CallDeltaEvent[Literal["response.custom_tool_call_input.delta"]]
    | CustomInputDoneEvent
    | ItemDoneEvent[responses.CustomToolCall]
    | ItemAddedEvent[responses.ShellCall]
    | ItemDoneEvent[responses.ShellCall]
    | ItemAddedEvent[responses.LocalShellCall]
    | ItemDoneEvent[responses.LocalShellCall]
    | ItemAddedEvent[responses.ApplyPatchCall]
    | ItemDoneEvent[responses.ApplyPatchCall]
    | ItemAddedEvent[responses.ToolSearchCall]
    | ItemDoneEvent[responses.ToolSearchCall]
    | ResponseEvent[Literal["response.completed"], responses.FinalResponse]
    | ResponseEvent[Literal["response.incomplete"], responses.FinalResponse]
    | ErrorEvent
    | ResponseEvent[Literal["response.failed"], responses.FailedResponse]
)
