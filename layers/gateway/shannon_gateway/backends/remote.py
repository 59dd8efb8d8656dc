"""A backend at a URL: any OpenAI-compatible server, whose type is detected on first use."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass

import orjson

from shannon_gateway import config, errors
from shannon_gateway.backends.capabilities import (
    CAPABILITIES,
    find_hosted_server_type,
    identify_server_type,
)
from shannon_gateway.backends.errors import (
    BackendError,
    ConnectError,
    ContextOverflowError,
    RouteNotFoundError,
    translate_transport_errors,
)
from shannon_gateway.backends.known_server import KnownServerBackend
from shannon_gateway.backends.llama import LlamaBackend
from shannon_gateway.backends.openai_compatible import OpenAiCompatibleBackend
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.protocol import IDLE, AttemptStarted, PromptCount, Steps
from shannon_gateway.backends.vllm import VllmBackend
from shannon_gateway.clients import HttpResponse, Transport
from shannon_gateway.conversation import JsonObject

_LIST_MODELS_TIMEOUT_SECONDS = 5
_DETECTION_RETRY_SECONDS = 60
_BACKEND_CLASSES: dict[str | None, type[OpenAiCompatibleBackend]] = {
    "vllm": VllmBackend,
    "llama.cpp": LlamaBackend,
}


@dataclass(frozen=True)
class ServerInfo:
    """The model id and server type from the first entry of `/v1/models`."""

    model: str | None = None
    server_type: str | None = None  # the same values as `server` in gateway.toml


class UrlTransport:
    """HTTP transport to `url`. It calls `get_api_key` per request, so key rotation takes effect."""

    def __init__(self, url: str, model: str | None, get_api_key: Callable[[], str]) -> None:
        self.model = model
        self.transport = Transport()
        self._url = url
        self._get_api_key = get_api_key

    def post_json(
        self, route: str, body: JsonObject, prompt: Prompt
    ) -> Generator[bytes, None, None]:
        payload = {"model": self.model} | body if self.model else body
        return translate_transport_errors(self._stream_body(route, orjson.dumps(payload)))

    def open_request(self, route: str, body: bytes | None) -> Generator[bytes, None, HttpResponse]:
        """Send a request to `route`. A route outside `/v1` is relative to the parent of `/v1`."""
        if route.startswith("/v1/"):
            url = self._url + route.removeprefix("/v1")
        else:
            url = self._url.removesuffix("/v1") + route
        headers = {"Content-Type": "application/json", "User-Agent": "shannon-gateway"}
        if key := self._get_api_key():
            if not (key.isascii() and key.isprintable()):
                raise BackendError("API key is not printable ASCII")
            headers["Authorization"] = f"Bearer {key}"
        return self.transport.open_response(url, headers, body)

    def _stream_body(self, route: str, body: bytes | None) -> Generator[bytes, None, None]:
        with closing((yield from self.open_request(route, body))) as response:
            yield from response.iter_body()

    def fetch_server_info(self) -> Steps[ServerInfo]:
        """Fetch `/v1/models`. If the server does not support it, use only the URL.

        Raise `BackendError` on a server error or timeout, after which a retry may succeed.
        """
        deadline, received = time.time() + _LIST_MODELS_TIMEOUT_SECONDS, []
        unsupported_errors = RouteNotFoundError, errors.ApiError, ContextOverflowError
        with suppress(*unsupported_errors, ValueError, LookupError, TypeError, AttributeError):
            with closing(
                translate_transport_errors(self._stream_body("/v1/models", None))
            ) as chunks:
                for chunk in chunks:
                    if time.time() > deadline:
                        raise BackendError(
                            f"/v1/models timed out after {_LIST_MODELS_TIMEOUT_SECONDS} s"
                        )
                    received.append(chunk)
                    yield IDLE
            first = orjson.loads(b"".join(received))["data"][0]
            return ServerInfo(first["id"], identify_server_type(self._url, first.get("owned_by")))
        return ServerInfo(server_type=identify_server_type(self._url))


class UrlBackend:
    """Delegates to the configured or detected server type. Until then, the URL determines it."""

    def __init__(
        self, name: str, config: config.BackendConfig, get_api_key: Callable[[], str]
    ) -> None:
        self._name = name
        self._config = config
        url = str(config.url)
        self._transport = UrlTransport(url, config.model, get_api_key)
        self._server = self._create_server_backend(config.server or identify_server_type(url))
        is_identified = config.server or (config.model and find_hosted_server_type(url))
        self._next_detection_at = math.inf if is_identified else 0

    def stream_response(self, prompt: Prompt) -> Steps[None]:
        yield from self._detect_server_type()
        yield from self._server.stream_response(prompt)

    def count_tokens(self, prompt: Prompt) -> Steps[PromptCount]:
        yield from self._detect_server_type()
        return (yield from self._server.count_tokens(prompt))

    def _detect_server_type(self) -> Steps[None]:
        if time.time() < self._next_detection_at:
            return
        yield AttemptStarted(self._name)
        try:
            server_info = yield from self._transport.fetch_server_info()
        except ConnectError:
            raise
        except BackendError:  # the API key may be authorized only for chat
            self._next_detection_at = time.time() + _DETECTION_RETRY_SECONDS
            return
        self._transport.model = self._config.model or server_info.model
        self._server, self._next_detection_at = (
            self._create_server_backend(server_info.server_type),
            math.inf,
        )

    def _create_server_backend(self, server_type: str | None) -> OpenAiCompatibleBackend:
        if capabilities := CAPABILITIES.get(server_type or ""):
            return KnownServerBackend(self._name, self._config, self._transport, capabilities)
        return _BACKEND_CLASSES.get(server_type, OpenAiCompatibleBackend)(
            self._name, self._config, self._transport
        )
