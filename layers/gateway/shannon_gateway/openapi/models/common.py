"""The base class, and the fields that several dialects share."""

from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.config import JsonDict

TypeT = TypeVar("TypeT")
# Marks a count that is zero or absent unless the model's profile has `shows_usage_details`.
_NEEDS_USAGE_DETAILS: JsonDict = {"x-needs": "shows_usage_details"}

Id = Annotated[str, Field(description="A unique id.")]
ObjectType = Annotated[TypeT, Field(description="The kind of object.")]
ModelId = Annotated[str, Field(description="The model's id, in its published spelling.")]
Created = Annotated[int, Field(description="When the reply began, in seconds since 1970.")]
Role = Annotated[str, Field(description="Always `assistant`.")]
AnswerText = Annotated[str, Field(description="The answer, or a piece of it.")]
ReasoningText = Annotated[
    str, Field(description="The model's reasoning. Send it back, and the model sees it again.")
]
AlwaysEmpty = Annotated[TypeT, Field(description="Always empty.")]
AlwaysNull = Annotated[Any, Field(description="Always null.")]
AlwaysZero = Annotated[int, Field(description="Always 0.")]

CallId = Annotated[str, Field(description="The id that the tool's result must repeat.")]
ToolName = Annotated[str, Field(description="The tool that the model calls.")]
Arguments = Annotated[TypeT, Field(description="The arguments, as a JSON object in a string.")]

SearchQuery = Annotated[str, Field(description="What was searched for.")]
SearchResults = Annotated[list[TypeT], Field(description="The results of the web search.")]
SourceUrl = Annotated[str, Field(description="The address of a search result.")]
SourceTitle = Annotated[str, Field(description="The title of a search result.")]
Annotations = Annotated[
    list[TypeT], Field(description="The places in the answer that cite a search result.")
]
StartIndex = Annotated[
    int, Field(description="Where the citation's marker starts in the answer, in characters.")
]
EndIndex = Annotated[int, Field(description="Where the marker ends, exclusive.")]

Usage = Annotated[TypeT, Field(description="The tokens that the request used, and its cost.")]
PromptTokens = Annotated[
    int, Field(description="All tokens that the model read, cached ones included.")
]
CompletionTokens = Annotated[
    int, Field(description="All tokens that the model wrote: reasoning, answer and tool calls.")
]
TotalTokens = Annotated[int, Field(description="The prompt's and the reply's tokens together.")]
BalanceTokens = Annotated[int, Field(description="What the request cost, in balance tokens.")]
CachedTokens = Annotated[
    int,
    Field(
        description="The part of the prompt that came from the model's cache.",
        json_schema_extra=_NEEDS_USAGE_DETAILS,
    ),
]
CacheWriteTokens = Annotated[
    int, Field(description="Always 0. Filling the cache costs nothing extra.")
]
PromptDetails = Annotated[TypeT, Field(description="What the prompt's tokens were.")]

Error = Annotated[TypeT, Field(description="Why the reply failed.")]
ErrorMessage = Annotated[str, Field(description="What went wrong, in words.")]
ErrorCode = Annotated[str, Field(description="What went wrong, as a name that a program can test.")]


class SchemaModel(BaseModel):
    """A model that only generates a schema, so its validator is never built."""

    model_config = ConfigDict(defer_build=True)


class Typed(SchemaModel, Generic[TypeT]):
    type: ObjectType[TypeT]


class AnyObject(SchemaModel):
    """An object whose fields the client or the model chooses."""


class CompletionTokensDetails(SchemaModel):
    reasoning_tokens: int = Field(
        description="The part of the reply that was reasoning.",
        json_schema_extra=_NEEDS_USAGE_DETAILS,
    )


CompletionDetails = Annotated[
    CompletionTokensDetails, Field(description="What the reply's tokens were.")
]


class StreamError(SchemaModel):
    type: ObjectType[str]
    message: ErrorMessage
    code: ErrorCode
    param: AlwaysNull
