"""The response object of Responses, and its output items."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from shannon_gateway.openapi.models import common
from shannon_gateway.openapi.models.common import AnyObject, ObjectType, SchemaModel, Typed, TypeT

ValueT = TypeVar("ValueT")
_AS_APPLIED = "as it was applied. It is neutral where the model does not apply it."

Status = Annotated[
    str,
    Field(description="`in_progress`, `completed`, `failed`, or `incomplete` if a limit cut it."),
]
Action = Annotated[
    ValueT,
    Field(description="The web search that was made, or the commands that a shell is to run."),
]
Timeout = Annotated[int, Field(description="How long the model allows the command.")]
CustomInput = Annotated[str, Field(description="The text for a custom tool.")]
Namespace = Annotated[str, Field(description="The namespace that holds the tool.")]
Logprobs = common.AlwaysEmpty[list[Any]]
AsSent = Annotated[ValueT, Field(description="As it was sent.")]
Penalty = Annotated[float, Field(description=f"The penalty {_AS_APPLIED}")]
CompletedAt = Annotated[ValueT, Field(description="When it was completed.")]
Output = Annotated[
    list[ValueT],
    Field(description="The reply's items: a search, reasoning, the answer, then tool calls."),
]
TopLevelText = Annotated[
    ValueT,
    Field(description="In a response, the answer's settings. In an event, the part's whole text."),
]


class Item(SchemaModel, Generic[TypeT]):
    id: str = Field(description="The item's id, by which an `item_reference` can name it.")
    status: Status
    type: ObjectType[TypeT]


class SearchSource(Typed[Literal["url"]]):
    url: common.SourceUrl


class SearchAction(Typed[Literal["search"]]):
    query: common.SearchQuery
    sources: common.SearchResults[SearchSource]


class WebSearchCall(Item[Literal["web_search_call"]]):
    action: Action[SearchAction]


class SummaryText(Typed[Literal["summary_text"]]):
    text: str = Field(description="The reasoning.")


class ReasoningItem(Item[Literal["reasoning"]]):
    summary: list[SummaryText] = Field(
        description="The model's whole reasoning. Send it back, and the model sees it again."
    )


class UrlCitation(Typed[Literal["url_citation"]]):
    url: common.SourceUrl
    title: common.SourceTitle
    start_index: common.StartIndex
    end_index: common.EndIndex


class OutputText(Typed[Literal["output_text"]], Generic[ValueT]):
    text: common.AnswerText
    annotations: common.Annotations[ValueT]
    logprobs: Logprobs


class MessageItem(Item[Literal["message"]], Generic[ValueT]):
    role: common.Role
    content: list[ValueT] = Field(description="The answer, as one part.")


class FunctionCall(Item[Literal["function_call"]]):
    call_id: common.CallId
    name: common.ToolName
    namespace: Namespace
    arguments: common.Arguments[str]


class CustomToolCall(Item[Literal["custom_tool_call"]]):
    call_id: common.CallId
    name: common.ToolName
    namespace: Namespace
    input: CustomInput


class ShellAction(SchemaModel):
    commands: list[Any] = Field(description="Command lines, to be run in order.")
    timeout_ms: Timeout


class ShellCall(Item[Literal["shell_call"]]):
    call_id: common.CallId
    action: Action[ShellAction]


class LocalShellAction(Typed[Literal["exec"]]):
    command: list[Any] = Field(description="A program and its arguments.")
    env: common.AlwaysEmpty[AnyObject]
    working_directory: str = Field(description="Where to run the program.")
    timeout_ms: Timeout


class LocalShellCall(Item[Literal["local_shell_call"]]):
    call_id: common.CallId
    action: Action[LocalShellAction]


class PatchOperation(Typed[Literal["create_file", "update_file", "delete_file"]]):
    path: str = Field(description="The file to change.")
    diff: str = Field(description="The change, as a diff with no line numbers.")


class ApplyPatchCall(Item[Literal["apply_patch_call"]]):
    call_id: common.CallId
    operation: PatchOperation = Field(description="The change that `apply_patch` is to make.")


class ToolSearchCall(Item[Literal["tool_search_call"]]):
    call_id: common.CallId
    execution: str = Field(description="Always `client`.")
    arguments: common.Arguments[AnyObject]


OutputItem = (
    WebSearchCall
    | ReasoningItem
    | MessageItem[OutputText[UrlCitation]]
    | FunctionCall
    | CustomToolCall
    | ShellCall
    | LocalShellCall
    | ApplyPatchCall
    | ToolSearchCall
)


class InputTokensDetails(SchemaModel):
    cached_tokens: common.CachedTokens
    cache_write_tokens: common.CacheWriteTokens


class Usage(SchemaModel):
    input_tokens: common.PromptTokens
    input_tokens_details: common.PromptDetails[InputTokensDetails]
    output_tokens: common.CompletionTokens
    output_tokens_details: common.CompletionDetails
    total_tokens: common.TotalTokens
    balance_tokens: common.BalanceTokens


class ReasoningSettings(SchemaModel):
    effort: Any = Field(
        description="The effort that was applied: `none`, `low`, `medium` or `high`."
    )
    summary: common.AlwaysNull


class TextSettings(SchemaModel):
    format: Any = Field(description="The format that the answer was held to.")


class InitialResponse(SchemaModel):
    """The response in a stream's first events, before it has output or usage."""

    id: str = Field(
        description="The response's id. It is also the secret that opens the stored response."
    )
    object: ObjectType[str]
    created_at: common.Created
    completed_at: CompletedAt[Any]
    model: common.ModelId
    status: Status
    output: Output[Any]
    error: common.Error[Any]
    incomplete_details: Any = Field(
        description="Has the `reason` `max_output_tokens` if a limit cut the reply."
    )
    usage: common.Usage[Any]
    store: bool = Field(description="In a finished response, whether it was really stored.")
    instructions: AsSent[Any]
    metadata: AsSent[AnyObject]
    previous_response_id: AsSent[Any]
    max_output_tokens: Any = Field(
        description="The limit that was applied, if the request named one."
    )
    temperature: float = Field(description=f"The temperature {_AS_APPLIED}")
    top_p: float = Field(description=f"`top_p` {_AS_APPLIED}")
    presence_penalty: Penalty
    frequency_penalty: Penalty
    reasoning: ReasoningSettings = Field(description="How the model reasoned.")
    text: TextSettings = Field(description="The answer's settings.")
    tools: Any = Field(description="The request's `tools`, less those that were left out.")
    tool_choice: Any = Field(description="The choice that was applied.")
    parallel_tool_calls: bool = Field(
        description="Whether the model could call several tools at once."
    )
    background: bool = Field(description="Always `false`.")
    max_tool_calls: common.AlwaysNull
    prompt_cache_key: common.AlwaysNull
    safety_identifier: common.AlwaysNull
    service_tier: str = Field(description="Always `default`.")
    top_logprobs: common.AlwaysZero
    truncation: str = Field(description="Always `disabled`: a prompt that is too long is an error.")


class FinalResponse(InitialResponse):
    """The response in a stream's last event."""

    completed_at: CompletedAt[int]
    output: Output[OutputItem]
    usage: common.Usage[Usage]


class ResponseError(SchemaModel):
    code: common.ErrorCode
    message: common.ErrorMessage


class FailedResponse(InitialResponse):
    completed_at: CompletedAt[int]
    output: Output[OutputItem]
    error: common.Error[ResponseError]
    usage: common.Usage[Usage | None]


class Response(FinalResponse):
    """The body of a response that is not streamed."""

    text: TopLevelText[TextSettings]
