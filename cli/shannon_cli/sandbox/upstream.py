"""The one model server that replaces every AWS-hosted backend in the sandbox."""

import logging
from collections.abc import Generator
from typing import Self
from urllib.parse import SplitResult, urlsplit

import orjson

from shannon_gateway.backends import BackendError
from shannon_gateway.backends.remote import ServerInfo, UrlTransport
from shannon_gateway.clients import HttpResponse
from shannon_gateway.config import BackendConfig, GatewayConfig

API_KEY_SECRET_NAME = "sandbox-model-server"

_log = logging.getLogger(__name__)


class ModelServer:
    """An OpenAI-compatible server.

    vLLM is called through the SageMaker emulator, and any other server as a URL backend.
    """

    def __init__(self, url: str, model: str | None = None, api_key: str | None = None) -> None:
        self.url = parse_base_url(url).geturl()
        self.api_key = api_key or ""
        self._model = model
        self._transport = UrlTransport(self.url, model, lambda: self.api_key)
        self._server_info: ServerInfo | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.transport.close()

    def fetch_server_info(self) -> ServerInfo | None:
        """Return the server's type and model, or None if it is unavailable or rejects the key."""
        if not self._server_info:
            steps = self._transport.fetch_server_info()
            try:
                while True:
                    next(steps)
            except StopIteration as end:
                self._server_info = end.value
            except BackendError:
                return None
        return self._server_info

    def get_model_name(self) -> str | None:
        return self._model or (self.fetch_server_info() or ServerInfo()).model

    def send_request(self, route: str, body: bytes) -> Generator[bytes, None, HttpResponse]:
        """Post `body` to `route`, yield while waiting, and return the response.

        The model name is prepended, so a `model` in `body` (an adapter) overrides it: the last
        duplicate JSON key wins.
        """
        if model := self.get_model_name():
            body = b'{"model":%b,%b' % (orjson.dumps(model), body.lstrip()[1:])
        try:
            response = yield from self._transport.open_request(route, body)
        except OSError as error:
            self._report_failure(f"no response ({error})")
            raise
        if response.status == 401:
            self._report_failure("HTTP 401; put the server's API key in SHANNON_BACKEND_KEY")
        elif response.status in (403, 404, 405) and route.startswith("/v1/"):
            self._report_failure(
                f"HTTP {response.status}; check --backend-url, --backend-model and the key"
            )
        return response

    def _report_failure(self, message: str) -> None:
        self._server_info = None  # a different server may be listening by the next request
        _log.warning("%s: %s", self.url, message)


def localize_config(
    config: GatewayConfig, server: ModelServer, *, has_bedrock: bool
) -> GatewayConfig:
    """Return `config` with `server` replacing every backend that has no `url`.

    Unless `has_bedrock`, Bedrock fallbacks are removed: they would only call `server` again.
    """
    server_info = server.fetch_server_info()
    overrides: dict[str, object] = {"bedrock": None}
    if not server_info or server_info.server_type not in ("vllm", None):
        key_secret = API_KEY_SECRET_NAME if server.api_key else None
        overrides |= {"url": server.url, "model": server.get_model_name(), "key_secret": key_secret}

    def localize_backend(backend: BackendConfig) -> BackendConfig:
        is_unchanged = backend.url or (backend.bedrock and has_bedrock)
        return backend if is_unchanged else backend.model_copy(update=overrides)

    def filter_fallbacks(fallbacks: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in fallbacks if has_bedrock or not config.backends[name].bedrock)

    backends = {name: localize_backend(backend) for name, backend in config.backends.items()}
    models = {
        model_id: model.model_copy(update={"fallbacks": filter_fallbacks(model.fallbacks)})
        for model_id, model in config.models.items()
    }
    return config.model_copy(update={"backends": backends, "models": models})


def parse_base_url(text: str) -> SplitResult:
    """Normalize `text`, which may be `host:8000`, `http://host:8000/v1/` or the chat URL."""
    url = urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("expected an http(s) URL, such as http://127.0.0.1:8000/v1")
    if url.username or url.query:
        raise ValueError("expected no credentials or query; put the key in SHANNON_BACKEND_KEY")
    path = url.path.rstrip("/")
    return url._replace(path=path.removesuffix("/chat/completions") if path else "/v1")
