"""Adds attachment contents and search results to a prompt."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from shannon_gateway import errors, search
from shannon_gateway.backends import IDLE, Prompt, Steps, calculate_available_media_bytes
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.environment import ResourceSettings
from shannon_gateway.conversation import Attachment, Message, Part
from shannon_gateway.events import SearchResults
from shannon_gateway.generation.attachments import replace_or_reject_attachment
from shannon_gateway.generation.message_normalizer import find_attachments
from shannon_gateway.generation.planner import GenerationPlan

if TYPE_CHECKING:
    from shannon_gateway.search.providers import Provider

_POLL_INTERVAL_SECONDS = 0.1
_Value = TypeVar("_Value")


@dataclass(slots=True)
class MediaTimer:
    """One request's time in the media function. Until the call returns, it is the upper bound."""

    seconds: float = 0


class Enricher:
    """Reads a request's attachments through the media function, and runs its web search."""

    def __init__(self, config: GatewayConfig, settings: ResourceSettings, aws: AwsClients) -> None:
        self._config = config
        self._settings = settings
        self._aws = aws

    @cached_property
    def _provider(self) -> "Provider":
        """The search provider, created lazily: it imports urllib3, and few requests search."""
        from shannon_gateway.search.providers import create_provider

        return create_provider(self._config.search, self._aws, self._config.brand.support)

    def validate_plan(self, plan: GenerationPlan) -> None:
        if not plan.search:
            return
        if reason := self._config.search.find_unavailable_reason():
            raise errors.make_invalid_request_error(f"web_search is not available: {reason}")
        search.DomainFilter(plan.search)  # raises for an invalid domain list

    def add_attachment_contents(
        self, plan: GenerationPlan, timer: MediaTimer
    ) -> Steps[GenerationPlan]:
        """Return `plan` with each attachment replaced by its contents, and update `timer`."""
        if not plan.has_attachments:
            return plan
        from shannon_gateway.attachments.limits import MAX_REQUEST_SECONDS

        def read_and_measure() -> Prompt:
            started_at = time.monotonic()
            try:
                return self._read_attachments(plan)
            finally:
                timer.seconds = time.monotonic() - started_at

        timer.seconds = MAX_REQUEST_SECONDS  # the call continues if the request is interrupted
        prompt = yield from _run_in_thread(read_and_measure)
        return replace(plan, prompt=prompt)

    def build_search_query(self, plan: GenerationPlan) -> str:
        """Return the query to send to the provider, or "" if `plan` needs no call to it.

        The query uses the original messages, so it contains no added instructions or file contents.
        """
        if not plan.search:
            return ""
        provider = self._provider
        query = search.build_search_query(
            plan.effective_request.messages, provider.max_query_characters
        )
        return query if provider.sanitize_query(query) else ""

    def add_search_results(
        self, plan: GenerationPlan, query: str
    ) -> Steps[tuple[GenerationPlan, SearchResults]]:
        """Search for `query`. Return `plan` with the results in its prompt, and those results."""
        sources = yield from _run_in_thread(lambda: self._provider.search_web(query, plan.search))
        messages = search.append_search_results(plan.prompt.messages, sources)
        prompt = replace(plan.prompt, messages=messages)
        return replace(plan, prompt=prompt), SearchResults(query, sources)

    def _read_attachments(self, plan: GenerationPlan) -> Prompt:
        from shannon_gateway.attachments.client import MediaClient

        prompt = plan.prompt
        attachments = find_attachments(prompt.messages)
        available_bytes = calculate_available_media_bytes(prompt) - (
            search.MAX_RESULTS_BYTES if plan.search else 0
        )
        read_parts = MediaClient(self._aws, self._settings).read_attachments(
            attachments,
            available_bytes,
            account=prompt.cache_salt,
            supports_images="image" in self._config.get_accepted_features(plan.model),
        )
        contents = iter(read_parts)

        def replace_attachments(message: Message) -> Message:
            parts: list[Part] = []
            for part in message.parts:
                content_parts = next(contents) if isinstance(part, Attachment) else [part]
                # The result is empty for an attachment of kind "text" that is not plain text.
                parts += content_parts or [
                    replace_or_reject_attachment("file", message, plan.model_id)
                ]
            return replace(message, parts=parts)

        return replace(
            prompt, messages=[replace_attachments(message) for message in prompt.messages]
        )


def _run_in_thread(call: Callable[[], _Value]) -> Steps[_Value]:
    """Run the blocking `call` in a thread, and yield `IDLE` to the runner until it returns."""
    from concurrent.futures import ThreadPoolExecutor, wait  # lazy: most requests skip it

    executor = ThreadPoolExecutor(1)
    future = executor.submit(call)
    executor.shutdown(wait=False)
    while not wait([future], _POLL_INTERVAL_SECONDS).done:
        yield IDLE
    return future.result()
