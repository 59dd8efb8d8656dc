"""The benchmark's workloads: each is a request and the model stub's response."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from benchmarks.history import MARKER, History, build_coding_session, build_greeting

STORE_MS = 4

_TOKENS = (" The", " total", " is", " wrong", ",", " so", ' "', "café", '"', " fails", ".\n")
_TOKENS_PER_MARKER = 25
_SCRIPT = re.compile(rb"<(\d+) tokens, (\d+) ms apart>")


@dataclass(frozen=True)
class Script:
    """The model stub's response, encoded in the prompt because every gateway forwards that."""

    length: int
    gap_ms: int = 0

    def __str__(self) -> str:
        return f"<{self.length} tokens, {self.gap_ms} ms apart>"

    @classmethod
    def from_body(cls, body: bytes) -> Self:
        if not (match := _SCRIPT.search(body)):
            raise ValueError("The request body contains no script marker")
        return cls(int(match[1]), int(match[2]))

    def list_tokens(self) -> list[str]:
        return ["Well", *(_TOKENS[index % len(_TOKENS)] for index in range(self.length - 1))]


def count_prompt_tokens(body: bytes) -> int:
    return body.count(MARKER.encode()) * _TOKENS_PER_MARKER


@dataclass(frozen=True)
class Workload:
    build_history: Callable[[], History]
    script: Script
    stream: bool
    request_count: int  # per round
    store_ms: float = 0  # latency of each DynamoDB or S3 call


SMALL = Workload(build_greeting, Script(5), stream=False, request_count=40)
# The gap puts the first token in a separate write, as a real model does.
SHORT_STREAM = Workload(build_greeting, Script(2, gap_ms=5), stream=True, request_count=20)
BURST = Workload(build_greeting, Script(2000), stream=True, request_count=2)
PACED = Workload(build_greeting, Script(200, gap_ms=5), stream=True, request_count=1)
AGENT = Workload(build_coding_session, Script(5), stream=False, request_count=10)
SMALL_4MS = replace(SMALL, request_count=20, store_ms=STORE_MS)
SHORT_STREAM_4MS = replace(SHORT_STREAM, store_ms=STORE_MS)
