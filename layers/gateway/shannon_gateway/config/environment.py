"""The AWS resource names that the stack passes to the api function as environment variables."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import orjson

MAX_BODY_BYTES = 32 * 2**20
LAMBDA_PAYLOAD_BYTES = 6 * 2**20


@dataclass(frozen=True)
class Endpoint:
    name: str
    component: str | None = None


@dataclass(frozen=True, kw_only=True)
class ResourceSettings:
    table: str
    endpoints: Mapping[str, Endpoint]  # by backend name; a model without one is not published
    media_function: str
    media_payload_bytes: int = LAMBDA_PAYLOAD_BYTES
    settlement_queue: str | None = None  # the queue URL
    response_bucket: str | None = None
    service: str = "sandbox"  # the stack's name in logs and metrics

    @classmethod
    def from_environment(cls) -> Self:
        endpoints = orjson.loads(os.environ["SHANNON_ENDPOINTS"])
        return cls(
            table=os.environ["SHANNON_TABLE"],
            endpoints={backend: Endpoint(*names) for backend, names in endpoints.items()},
            media_function=os.environ["SHANNON_MEDIA_FUNCTION"],
            settlement_queue=os.environ.get("SHANNON_SETTLEMENT_QUEUE"),
            response_bucket=os.environ.get("SHANNON_RESPONSE_BUCKET"),
            service=os.environ["SHANNON_SERVICE"],
        )
