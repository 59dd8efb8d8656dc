"""The base backend for one OpenAI-compatible chat server. Subclasses override its deviations."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TypeVar

import orjson

from shannon_gateway import config, errors
from shannon_gateway.backends.errors import (
    BackendError,
    ContextOverflowError,
    UnexplainedRejectionError,
    screen_rejection,
)
from shannon_gateway.backends.families import get_model_family
from shannon_gateway.backends.force_answer import adapt_reasoning_prefill
from shannon_gateway.backends.optional_fields import OPENAI_FIELD_ERRORS, OptionalFields
from shannon_gateway.backends.prompt import Prompt, build_completion_body
from shannon_gateway.backends.protocol import (
    AttemptStarted,
    BackendTransport,
    PromptCount,
    Steps,
    read_full_body,
)
from shannon_gateway.backends.reasoning_tags import ReasoningTagFilter
from shannon_gateway.backends.sse_parser import ChunkFilter, ChunkParser, FilteringParser
from shannon_gateway.conversation import JsonObject

CHAT_ROUTE = "/v1/chat/completions"
_ABORT_TIMEOUT_SECONDS = 1.5  # maximum wait for an aborted response's cached token count
_THINK_TAGS = "<think>", "</think>"
_REASONING_TAGS_BY_PARSER = {"mistral": ("[THINK]", "[/THINK]")}
_STANDARD_FIELDS = frozenset(
    {
        *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
        *("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "logit_bias"),
        *("reasoning_effort", "max_tokens", "stream"),
    }
)
_Result = TypeVar("_Result")


class OpenAiCompatibleBackend:
    """A generic OpenAI-compatible server, which receives only standard OpenAI fields."""

    field_errors = OPENAI_FIELD_ERRORS
    screens_rejections = True  # a provider's error text may describe the operator's account

    def __init__(
        self, name: str, config: config.BackendConfig, transport: BackendTransport
    ) -> None:
        self.name = name
        self.family = replace(get_model_family(config), supports_prefill=False)
        self.transport = transport
        self.config = config
        self._optional_fields = OptionalFields(self.field_errors)

    def stream_response(self, prompt: Prompt) -> Steps[None]:
        """Stream a response to `prompt`. On context overflow, retry with a lower `max_tokens`."""
        prompt = adapt_reasoning_prefill(prompt, self.config, self.family.supports_prefill)
        try:
            return (yield from self._stream_prompt(prompt))
        except ContextOverflowError as overflow:
            lowered = yield from self._lower_max_tokens(prompt, overflow)
        try:
            yield from self._stream_prompt(lowered)
        except UnexplainedRejectionError:
            raise _make_unexplained_rejection_error() from None
        except ContextOverflowError:
            raise BackendError("rejected a prompt that fits its context window") from None

    def count_tokens(self, prompt: Prompt) -> Steps[PromptCount]:
        """Count the tokens of `prompt`. Counting is free, so raise a 400 if the server bills it."""
        yield AttemptStarted(self.name)
        if self.is_token_count_billed():
            raise errors.make_invalid_request_error(
                "This model cannot count tokens without generating a response."
            )
        return (yield from self._count_allowing_overflow(prompt))

    def is_token_count_billed(self) -> bool:
        config = self.config
        return bool(
            config.bedrock or config.price or (config.key_secret and not config.is_loopback)
        )

    def _count_allowing_overflow(self, prompt: Prompt) -> Steps[PromptCount]:
        try:
            return (yield from self.fetch_token_count(prompt))
        except UnexplainedRejectionError:
            raise _make_unexplained_rejection_error() from None
        except ContextOverflowError as overflow:  # too long to count: return a lower bound
            context_window = overflow.context_window or self.config.context_window
            return PromptCount(
                max(overflow.prompt_tokens or context_window + 1, context_window),
                context_window,
                False,
            )

    def _stream_prompt(self, prompt: Prompt) -> Steps[None]:
        return self._send_body(
            self.build_body(prompt), prompt, lambda body: self._stream_completion(body, prompt)
        )

    def _send_body(
        self, body: JsonObject, prompt: Prompt, send: Callable[[JsonObject], Steps[_Result]]
    ) -> Steps[_Result]:
        """Call `send` with the fields of `body` that the server accepts, and screen a rejection."""
        try:
            return (yield from self._optional_fields.send_with_retries(body, prompt, send))
        except errors.ApiError as rejection:
            if not self.screens_rejections:
                raise
            model_name = self.config.model or self.config.bedrock
            raise screen_rejection(rejection, body, model_name) from None

    def _stream_completion(self, body: JsonObject, prompt: Prompt) -> Steps[None]:
        parser = self.create_parser(prompt)
        with closing(self.transport.post_json(CHAT_ROUTE, body, prompt)) as chunks:
            yield AttemptStarted(
                self.name,
                lambda: self._abort_and_get_cached_tokens(prompt, chunks, parser),
                lambda: self._stream_completion(_limit_to_one_token(body), prompt),
            )
            yield from parser.parse_stream(chunks)

    def build_body(self, prompt: Prompt) -> JsonObject:
        vllm_body = build_completion_body(prompt, self.family)
        body = {name: value for name, value in vllm_body.items() if name in _STANDARD_FIELDS}
        body["messages"] = list(self.adapt_messages(body["messages"]))
        if self.config.reasoning_parser:
            body.setdefault("reasoning_effort", "none" if prompt.effort == "off" else prompt.effort)
        return body | {"stream_options": {"include_usage": True}} | build_adapter_field(prompt)

    def adapt_messages(self, messages: list[JsonObject]) -> Iterator[JsonObject]:
        """Yield `messages`, which are in vLLM's format, in the server's format."""
        for message in messages:
            yield {name: value for name, value in message.items() if name != "reasoning"}

    def create_parser(self, prompt: Prompt) -> ChunkParser:
        return FilteringParser(self.create_chunk_filters(prompt))

    def create_chunk_filters(self, prompt: Prompt) -> list[ChunkFilter]:
        if not (parser_name := self.config.reasoning_parser):
            return []
        return [ReasoningTagFilter(*_REASONING_TAGS_BY_PARSER.get(parser_name, _THINK_TAGS))]

    def fetch_token_count(self, prompt: Prompt) -> Steps[PromptCount]:
        """Count the tokens of `prompt` by generating one token and reading the usage."""
        body = self.build_body(replace(prompt, max_tokens=1))
        for name in ("stream", "stream_options", "thinking_token_budget"):
            body.pop(name, None)

        def fetch_completion(body: JsonObject) -> Steps[bytes]:
            return read_full_body(self.transport.post_json(CHAT_ROUTE, body, prompt))

        return parse_token_count((yield from self._send_body(body, prompt, fetch_completion)))

    def abort_request(self, prompt: Prompt, response_id: str) -> Steps[bool]:
        """Abort `response_id` so that it ends with final usage. Return False if unsupported."""
        yield from ()
        return False

    def _abort_and_get_cached_tokens(
        self, prompt: Prompt, chunks: Generator[bytes, None, None], parser: ChunkParser
    ) -> int | None:
        def drain_stream() -> Steps[None]:
            parser.expects_abort = True
            if parser.is_finished or (yield from self.abort_request(prompt, parser.response_id)):
                yield from parser.parse_stream(chunks)

        if parser.cached_tokens is None:
            deadline = time.time() + _ABORT_TIMEOUT_SECONDS
            failures = BackendError, ContextOverflowError, errors.ApiError
            with suppress(*failures), closing(drain_stream()) as steps:
                for _ in steps:
                    if time.time() > deadline:
                        break
        return parser.cached_tokens

    def _lower_max_tokens(self, prompt: Prompt, overflow: ContextOverflowError) -> Steps[Prompt]:
        """Return `prompt` with `max_tokens` lowered to fit the context window, or raise a 400."""
        try:
            count = yield from self._count_allowing_overflow(prompt)
        except (BackendError, errors.ApiError):
            if overflow.prompt_tokens is None:
                raise
            count = PromptCount(overflow.prompt_tokens, None)  # may be only a lower bound
        context_window = (
            count.context_window or overflow.context_window or self.config.context_window
        )
        if count.tokens >= context_window:
            raise count.make_too_long_error(context_window)
        fits = count.tokens + prompt.max_tokens <= context_window
        if fits and isinstance(overflow, UnexplainedRejectionError):
            raise _make_unexplained_rejection_error()
        return replace(prompt, max_tokens=min(prompt.max_tokens, context_window - count.tokens))


def _limit_to_one_token(body: JsonObject) -> JsonObject:
    return body | {name: 1 for name in ("max_tokens", "max_completion_tokens") if name in body}


def build_adapter_field(prompt: Prompt) -> JsonObject:
    return {"model": prompt.adapter} if prompt.adapter else {}


def parse_token_count(body: bytes) -> PromptCount:
    """Parse the prompt token count from `body`, a `/tokenize` or completion response."""
    try:
        response = orjson.loads(body)
    except ValueError:
        response = None
    match response:
        case {"count": int(tokens), "max_model_len": int(context_window)}:
            return PromptCount(tokens, context_window)
        case {"count": int(tokens)} | {"usage": {"prompt_tokens": int(tokens)}} if tokens > 0:
            return PromptCount(tokens, None)
    raise BackendError("no token count in the response")


def _make_unexplained_rejection_error() -> errors.ApiError:
    return errors.make_invalid_request_error(
        "The model refused the request, and its reason was lost."
    )
