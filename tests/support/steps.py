"""The steps of a `ScriptedVllm` script. A plain string is answer text.

Text, reasoning and arguments are sent as one token (about a word) per chunk. After the last step
the response finishes as in vLLM, unless a step has already ended it.
"""

import threading
from dataclasses import dataclass


@dataclass
class Reasoning:
    """Reasoning text: omitted if thinking is disabled, truncated at `thinking_token_budget`."""

    text: str


@dataclass
class ToolCall:
    name: str
    arguments: dict | str = "{}"  # a string is sent verbatim
    id: str | None = None


@dataclass
class Delta:
    """One chunk with exactly this delta, counted as `tokens` of the completion."""

    delta: dict
    tokens: int = 1


@dataclass
class Chunk:
    """One `data:` frame with exactly this JSON."""

    value: object


@dataclass
class Raw:
    """Exactly these bytes, in one write."""

    data: bytes


@dataclass
class Pause:
    """Sends nothing for `seconds`. As the first step, it delays the role chunk like a prefill."""

    seconds: float


@dataclass
class Elapse:
    """Advances the `virtual_clock` fixture by `seconds`, in ticks of 0.1 s, without sleeping."""

    seconds: float


class Gate:
    """Blocks any number of responses until the test calls `open()`."""

    def __init__(self):
        self.arrivals = []
        self.opened = threading.Event()

    @property
    def arrival_count(self):
        """The number of responses that have reached this step."""
        return len(self.arrivals)

    def open(self):
        self.opened.set()


@dataclass
class Finish:
    """Ends the response with `reason` as its `finish_reason`."""

    reason: str


@dataclass
class ErrorFrame:
    """An error inside the 200 stream, followed by `[DONE]`."""

    message: str = "EngineCore encountered an issue."
    code: int = 500


@dataclass
class HttpError:
    """Rejects the request with `status`. Only a `Pause` or `Gate` may precede it."""

    status: int = 500
    message: str = "Internal server error"
    param: str | None = None


class Disconnect:
    """Closes the socket in the middle of the body."""


class End:
    """Ends the HTTP body cleanly, with no `finish_reason` and no `[DONE]`."""


class NoUsage:
    """Omits usage from every chunk of the response, at any position in the script."""
