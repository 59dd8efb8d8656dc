"""Model backends: a common protocol, the servers' wire formats and their transports."""

from shannon_gateway.backends.errors import (
    BackendError,
    ContextOverflowError,
    FirstTokenTimeoutError,
    NoReplicaError,
    OverloadedError,
)
from shannon_gateway.backends.factory import create_backends
from shannon_gateway.backends.fallback import FallbackBackend
from shannon_gateway.backends.families import is_always_reasoning, sanitize_tool_name
from shannon_gateway.backends.force_answer import stream_forced_answer
from shannon_gateway.backends.prompt import Prompt, calculate_available_media_bytes
from shannon_gateway.backends.protocol import (
    IDLE,
    AttemptFailed,
    AttemptStarted,
    Backend,
    PromptCount,
    Step,
    Steps,
)
from shannon_gateway.backends.sse_parser import CallFragment, Chunk
from shannon_gateway.backends.tool_schema import inline_tool_schema_refs

__all__ = [
    "IDLE",
    "AttemptFailed",
    "AttemptStarted",
    "Backend",
    "BackendError",
    "CallFragment",
    "Chunk",
    "ContextOverflowError",
    "FallbackBackend",
    "FirstTokenTimeoutError",
    "NoReplicaError",
    "OverloadedError",
    "Prompt",
    "PromptCount",
    "Step",
    "Steps",
    "calculate_available_media_bytes",
    "create_backends",
    "inline_tool_schema_refs",
    "is_always_reasoning",
    "sanitize_tool_name",
    "stream_forced_answer",
]
