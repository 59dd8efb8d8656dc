"""The `[stored_responses]` table: whether responses are stored, and their retention period."""

from typing import Annotated

from pydantic import Field

from shannon_gateway.config.base import ConfigSection


class StoredResponses(ConfigSection):
    enabled: Annotated[bool, Field(strict=True)] = True
    days: Annotated[int, Field(strict=True, ge=1, le=3650)] = 30
