"""URL parameters. A field is in the path if the path has its placeholder, else in the query."""

from typing import Annotated, Any, Literal

from pydantic import Field

from shannon_gateway.dialects.responses import listing
from shannon_gateway.openapi.models.common import SchemaModel
from shannon_gateway.reports import MAX_PAGE_SIZE

After = Annotated[str, Field(description="Start after the entry with this `id`.")]


def _make_limit_field(maximum: int, default: int) -> Any:
    description = f"How many to list, from 1 to {maximum:,}. Default {default}."
    return Field(ge=1, le=maximum, description=description)


class NoParameters(SchemaModel):
    pass


class ResponseParameters(SchemaModel):
    id: str = Field(description="The response's id.")


class InputItemParameters(ResponseParameters):
    limit: int = _make_limit_field(listing.MAX_LIMIT, listing.DEFAULT_LIMIT)
    after: After
    order: Literal["asc", "desc"] = Field(description="Oldest or newest first.")


class ModelParameters(SchemaModel):
    id: str = Field(description="A model's id or alias.")


class PageParameters(SchemaModel):
    limit: int = _make_limit_field(MAX_PAGE_SIZE, 100)
    after: After


class CancelParameters(SchemaModel):
    request_id: str = Field(description="The `x-request-id` of the requests to stop.")
