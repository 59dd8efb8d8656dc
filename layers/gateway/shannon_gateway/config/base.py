"""The base class and integer types shared by the tables of `gateway.toml`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

NonNegativeInt = Annotated[int, Field(strict=True, ge=0, le=10**15)]
PositiveInt = Annotated[int, Field(strict=True, gt=0, le=10**15)]


class ConfigSection(BaseModel):
    """An immutable table that rejects unknown keys, so that a typo never selects a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
