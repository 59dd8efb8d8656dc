"""The responses of the endpoints that generate nothing, and the body of an error."""

from typing import Annotated, Any, Generic, TypeVar

from pydantic import ConfigDict, Field

from shannon_gateway.conversation import JsonObject
from shannon_gateway.openapi.models.common import ErrorMessage, SchemaModel

PriceT = TypeVar("PriceT")

ContextWindow = Annotated[
    int, Field(description="The most tokens that a prompt and its reply may have together.")
]
HasMore = Annotated[bool, Field(description="Whether more entries follow the last.")]
_NO_DATE = "Always the start of 1970. The SDKs need a date, and a model here has none."


class ErrorDetail(SchemaModel):
    model_config = ConfigDict(json_schema_extra={"required": ["type", "message"]})

    type: str = Field(description="The kind of error.")
    message: ErrorMessage
    code: str = Field(description="A name that a program can test. Only some errors have one.")


class ErrorResponse(SchemaModel):
    error: ErrorDetail = Field(description="The error.")


class Health(SchemaModel):
    status: str = Field(description="`ok`.")


class TokenCount(SchemaModel):
    input_tokens: int = Field(description="The prompt's tokens, without search results.")


class CursorPage(SchemaModel):
    data: list[Any]
    has_more: HasMore
    object: str = Field(description="Always `list`.")
    first_id: str | None = Field(description="The first entry's `id`.")
    last_id: str | None = Field(description="The last entry's `id`.")


class InputItemPage(CursorPage):
    data: list[JsonObject] = Field(description="Items in the form of `input`.")


class DeletedResponse(SchemaModel):
    id: str = Field(description="The response's id.")
    object: str = Field(description="Always `response.deleted`.")
    deleted: bool = Field(description="Always `true`.")


class Prices(SchemaModel, Generic[PriceT]):
    input: PriceT = Field(description="For tokens that the model reads.")
    cached_input: PriceT = Field(description="For tokens that come from its cache.")
    output: PriceT = Field(description="For tokens that it writes, reasoning included.")


class PriceUnit(SchemaModel):
    unit: str = Field(description="USD per million tokens.")


class Pricing(Prices[float], PriceUnit):
    pass


class Features(SchemaModel):
    tools: bool = Field(description="Whether it calls tools.")
    images: bool = Field(description="Whether it takes images.")
    files: bool = Field(description="Whether it takes documents. Every model takes plain text.")
    structured_output: bool = Field(description="Whether it takes a response format.")
    web_search: bool = Field(description="Whether it applies the field `web_search`.")
    reasoning_effort: bool = Field(description="Whether a request can set its reasoning effort.")


class Model(SchemaModel):
    id: str = Field(description="What to send as `model`.")
    object: str = Field(description="Always `model`.")
    type: str = Field(description="Always `model`.")
    created: int = Field(description=_NO_DATE)
    created_at: str = Field(description=_NO_DATE)
    owned_by: str = Field(
        description="The operator for a tier, and `open-weights` for a hosted model."
    )
    display_name: str = Field(description="A name to show to people.")
    description: str | None = Field(description="What the model is good for.")
    lifecycle: str = Field(description="Always `active`.")
    aliases: list[Any] = Field(description="Other names that `model` takes.")
    context_window: ContextWindow
    max_input_tokens: ContextWindow
    max_tokens: int = Field(description="The longest reply.")
    pricing: Pricing = Field(description="The model's prices.")
    features: Features = Field(description="What the model can do.")


class ModelPage(CursorPage):
    data: list[Model] = Field(description="The models that this key may use.")
    models: list[Any] = Field(description="Always empty. Codex needs it.")


class NamedKey(SchemaModel):
    name: str = Field(description="The key's name.")
    monthly_tokens: int | None = Field(description="The most that it may spend in a month.")
    spent_this_month: int = Field(description="What it has spent this month.")
    expires_at: float | None = Field(description="When it stops working, in seconds since 1970.")


class Balance(SchemaModel):
    balance: int = Field(description="The balance tokens that are left: `allowance` and `credit`.")
    allowance: int = Field(description="What is left of today's allowance. It is spent first.")
    credit: int = Field(description="Purchased credit that is left. It is negative in debt.")
    reserved: int = Field(description="What running requests hold. It is not subtracted above.")
    coder_calls: int = Field(description="The coder calls that are left today.")
    plan: str = Field(description="The account's plan.")
    resets_at: int = Field(description="When the allowance is renewed, in seconds since 1970.")
    key: NamedKey = Field(description="Only with a named key.")


class Record(SchemaModel):
    id: str = Field(description="The row's id, for `after`.")
    created: int = Field(description="When it happened, in seconds since 1970.")
    usd: str = Field(description="Its worth in US dollars.")


class UsageRecord(Record):
    request_id: str | None = Field(description="The request's `x-request-id`, unless it `expired`.")
    model: str = Field(description="The model's id.")
    endpoint: str = Field(description="The path that was called.")
    status: str = Field(
        description="How the request ended, such as `completed`, `cut` or `failed`."
    )
    prompt_tokens: int = Field(description="All tokens that the model read.")
    cached_tokens: int = Field(description="The part of them that came from its cache.")
    completion_tokens: int = Field(description="All tokens that the model wrote.")
    reasoning_tokens: int = Field(description="The part of them that was reasoning.")
    cost: int = Field(description="What it cost, in balance tokens.")
    calls: int = Field(description="What it cost, in coder calls.")
    key: str | None = Field(description="The named key that made it.")
    price: Prices[str] | None = Field(
        description="The prices at that time, in USD per million tokens."
    )
    waived_cost: int = Field(
        description="What it would have cost, in balance tokens, if it was not charged."
    )
    search_cost: int = Field(description="The part of `cost` that paid for a web search.")


class UsagePage(SchemaModel):
    data: list[UsageRecord] = Field(description="One row for each request.")
    has_more: HasMore


class CreditRecord(Record):
    amount: int = Field(description="Balance tokens. It is negative where credit was taken back.")
    cause: str = Field(description="What caused it, such as a payment or a refund.")
    reference: str | None = Field(description="The payment's id, or the operator's note.")


class CreditPage(SchemaModel):
    data: list[CreditRecord] = Field(
        description="One row for each change of the credit, newest first."
    )
    has_more: HasMore


class Cancellation(SchemaModel):
    request_id: str = Field(description="The id that was given.")
    cancelled: int = Field(description="How many requests were told to stop.")
