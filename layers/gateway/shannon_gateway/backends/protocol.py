"""The interface between the generation runner and a model backend.

Each backend call returns a lazy generator that yields at least ten times a second, so the consumer
can check deadlines and client disconnects. Closing it disconnects from the server, which then stops
generating.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol, TypeVar

from shannon_gateway import errors
from shannon_gateway.backends.errors import BackendError
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.sse_parser import Chunk
from shannon_gateway.conversation import JsonObject

_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class AttemptStarted:
    """Signals a new call to `backend`. Earlier chunks, which had no output, must be discarded."""

    backend: str
    # Stops generation early, and returns the cached token count if the server reports it.
    abort: Callable[[], int | None] = lambda: None
    # Repeats the call with a limit of one token, to get the usage of its prompt.
    probe_usage: Callable[[], "Steps[None]"] | None = None


@dataclass(frozen=True, slots=True)
class AttemptFailed:
    """Signals that the current attempt has failed. Another attempt may follow."""

    error: BackendError


Step = Sequence[Chunk] | AttemptStarted | AttemptFailed
Steps = Generator[Step, None, _Result]
IDLE: Step = ()  # no chunk has arrived


@dataclass(frozen=True, slots=True)
class PromptCount:
    tokens: int
    context_window: int | None  # if the backend reports it
    is_exact: bool = True  # if False, the prompt overflows and `tokens` is a lower bound

    def make_too_long_error(self, context_window: int) -> errors.ApiError:
        # A prompt that exactly fills the context window is also too long: no output token fits.
        return errors.make_prompt_too_long_error(self.tokens, min(context_window, self.tokens - 1))


class Backend(Protocol):
    """A model backend. It raises `ApiError` for a client error, and otherwise `BackendError`."""

    def stream_response(self, prompt: Prompt) -> Steps[None]:
        """Stream the response to `prompt`. Raise if the stream ends before it is complete."""

    def count_tokens(self, prompt: Prompt) -> Steps[PromptCount]: ...


class BackendTransport(Protocol):
    """Sends requests to one server, independently of the body format."""

    def post_json(
        self, route: str, body: JsonObject, prompt: Prompt
    ) -> Generator[bytes, None, None]:
        """POST `body` to vLLM's `route`. Yield response bytes, or b"" per idle poll interval."""


def read_full_body(chunks: Generator[bytes, None, None]) -> Steps[bytes]:
    received = []
    with closing(chunks):
        for chunk in chunks:
            received.append(chunk)
            yield IDLE
    return b"".join(received)
