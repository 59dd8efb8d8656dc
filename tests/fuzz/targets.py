"""The fuzz targets. A target's `check` accepts any bytes and raises if it finds a bug."""

import ast
import json
import tomllib
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import tomli_w
from pydantic import BaseModel, ValidationError

from shannon_gateway import model_list
from shannon_gateway.api.app import create_app
from shannon_gateway.config import ConfigError
from shannon_gateway.config.aws_validation import list_vllm_servers, load_deployable_config
from shannon_runtime.api import Invocation
from shannon_runtime.request import to_environ
from shannon_runtime.response import WsgiResponse
from tests.fuzz import attachments, bodies, streams
from tests.fuzz.mutation import JSON, Syntax, mutate_document
from tests.support import ROOT

TOML = Syntax(
    lambda data: tomllib.loads(data.decode()), lambda document: tomli_w.dumps(document).encode()
)
_SOURCE = ROOT / "layers/gateway/shannon_gateway"
_OFFICE_SOURCE = ROOT / "functions/media/shannon_media/office"


@dataclass
class Target:
    check: Callable
    seeds: list
    syntax: Syntax | None
    words: list

    def mutate_input(self, data, random, mutate_bytes):
        return mutate_document(data, self.syntax, self.words, random, mutate_bytes)


def make_target(name, gateway, api_client):
    match name:
        case "frames":
            return Target(streams.check_frames, streams.FRAME_SEEDS, None, [])
        case "stream":
            return Target(
                streams.check_stream,
                streams.SEEDS,
                streams.SSE,
                _extract_dictionary(_SOURCE / "backends"),
            )
        case "pdf" | "word" | "powerpoint" | "excel":
            words = attachments.WORDS + (
                [] if name == "pdf" else _extract_dictionary(_OFFICE_SOURCE)
            )
            return Target(
                partial(attachments.check_attachment, name),
                attachments.make_seeds(name),
                JSON,
                words,
            )
        case "event":
            app = create_app(gateway.config, gateway.settings, gateway.aws)
            seeds = [path.read_bytes() for path in sorted((ROOT / "events").iterdir())]
            return Target(
                partial(_check_event, app, api_client.api_key),
                seeds,
                JSON,
                _extract_dictionary(_SOURCE / "api"),
            )
        case "config":
            seeds = [(ROOT / path).read_bytes() for path in ("gateway.toml", "examples/full.toml")]
            check = partial(_check_config, gateway.data_dir.with_name("changed.toml"))
            return Target(check, seeds, TOML, _extract_dictionary(_SOURCE / "config"))
    words = [*_extract_dictionary(_SOURCE / "dialects" / name), *bodies.CONFIG.models]
    return Target(partial(bodies.check_request, name), [bodies.SEEDS[name]], JSON, words)


def _extract_dictionary(directory):
    """Return the short string literals and field names of the modules in `directory`."""
    trees = [ast.parse(path.read_bytes()) for path in directory.glob("*.py")]
    assert trees, directory
    nodes = [node for tree in trees for node in ast.walk(tree)]
    literals = [node.value for node in nodes if isinstance(node, ast.Constant)]
    literals += [getattr(node.target, "id", 0) for node in nodes if isinstance(node, ast.AnnAssign)]
    return sorted({word for word in literals if isinstance(word, str) and len(word) < 30})


class _Context(BaseModel, strict=True):
    path: str = ""
    domainName: str = ""  # noqa: N815
    identity: dict[str, str | None] | None = None


class _ProxyEvent(BaseModel, strict=True):
    """The field types that API Gateway guarantees. A client controls only the string values."""

    httpMethod: str  # noqa: N815
    path: str
    resource: str | None = None
    body: str | None = None
    headers: dict[str, str] | None = None
    multiValueHeaders: dict[str, list[str]] | None = None  # noqa: N815
    queryStringParameters: dict[str, str] | None = None  # noqa: N815
    multiValueQueryStringParameters: dict[str, list[str]] | None = None  # noqa: N815
    pathParameters: dict[str, str] | None = None  # noqa: N815
    requestContext: _Context | None = None  # noqa: N815


def _check_event(app, key, data):
    """Run the Lambda event `data` through the runtime, app and emulators. Assert no 5xx."""
    data = data.replace(b"YOUR_API_KEY", key.encode())
    try:
        event = Invocation({b"lambda-runtime-aws-request-id": b""}, data).pop_event()
        _ProxyEvent.model_validate(event)
    except (json.JSONDecodeError, ValidationError):
        return
    if event.get("isBase64Encoded"):
        event["body"] = b64encode((event.get("body") or "").encode()).decode()
    sent = []
    WsgiResponse(SimpleNamespace(send_chunk=sent.append, finish_response=sent.append)).run_app(
        app, to_environ(event)
    )
    head, _, body = b"".join(sent).partition(bytes(8))
    metadata = json.loads(head)
    assert metadata["statusCode"] < 500, body
    assert all(value.isascii() and value.isprintable() for value in metadata["headers"].values())
    assert body


def _check_config(path, data):
    """Assert that `data` raises ConfigError or is a servable, deployable configuration."""
    path.write_bytes(data)
    try:
        config = load_deployable_config(path)
    except ConfigError:
        return
    json.dumps(model_list.build_model_list(config, config.models), allow_nan=False)
    for model in config.models.values():
        assert config.calculate_cost(model, uncached=10**9, cached=1, output=10**9) >= 0
    for server in list_vllm_servers(config):
        assert server.build_endpoint_name("stack").isascii()
