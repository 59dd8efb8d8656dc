"""The transport for SageMaker's InvokeEndpointWithResponseStream."""

from collections.abc import Generator
from contextlib import closing
from hashlib import blake2b
from itertools import takewhile

import orjson

from shannon_gateway import errors
from shannon_gateway.backends.errors import (
    BackendError,
    NoReplicaError,
    OverloadedError,
    UnexplainedRejectionError,
    parse_error_response,
    translate_transport_errors,
)
from shannon_gateway.backends.event_stream import FrameDecoder
from shannon_gateway.backends.prompt import MAX_PAYLOAD_BYTES, Prompt
from shannon_gateway.clients import AwsClients, HttpStatusError
from shannon_gateway.config.environment import Endpoint
from shannon_gateway.conversation import JsonObject

# SageMaker selects a replica from the body's first 1,024 bytes and an id. With those bytes blank,
# only the id matters, so all turns of a short conversation and an abort call reach one replica.
_BLANK_PREFIX = b" " * 1024
_HEADER_TIMEOUT_SECONDS = 20  # vLLM sends a keep-alive every 15 s
_ID_CHARACTERS = 2048  # hashed from each end of a text part


class SageMakerTransport:
    def __init__(self, aws: AwsClients, endpoint: Endpoint) -> None:
        self._service = aws.create_service("sagemaker-runtime")
        self._path = f"/endpoints/{endpoint.name}/invocations-response-stream"
        self._component = endpoint.component

    def post_json(
        self, route: str, body: JsonObject, prompt: Prompt
    ) -> Generator[bytes, None, None]:
        data = _BLANK_PREFIX + orjson.dumps(body)
        if len(data) > MAX_PAYLOAD_BYTES:
            raise errors.make_too_large_error(
                f"The prompt is {len(data):,} bytes; the model takes at most "
                f"{MAX_PAYLOAD_BYTES // 2**20} MiB"
            )
        headers = {
            "X-Amzn-SageMaker-Custom-Attributes": f"route={route}",
            "X-Amzn-SageMaker-Prefix-Aware-Id": _derive_conversation_id(prompt),
        }
        if self._component:
            headers["X-Amzn-SageMaker-Inference-Component"] = self._component
        frames = self._service.stream(self._path, headers, data, _HEADER_TIMEOUT_SECONDS)
        return _iter_payloads(translate_transport_errors(frames, _translate_status_error))


def _derive_conversation_id(prompt: Prompt) -> str:
    """Hash the messages before the first assistant message, which all turns of `prompt` share."""
    digest = blake2b(prompt.cache_salt.encode(), digest_size=16)
    for message in takewhile(lambda message: message.role != "assistant", prompt.messages):
        for text in (part for part in message.parts if isinstance(part, str)):
            digest.update(f"{len(text)}{text[:_ID_CHARACTERS]}{text[-_ID_CHARACTERS:]}".encode())
    return digest.hexdigest()


def _iter_payloads(frames: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    decoder = FrameDecoder()
    with closing(frames):
        for data in frames:
            yield decoder.decode_frames(data)
            if decoder.failure:
                raise decoder.failure


def _translate_status_error(status_error: HttpStatusError) -> Exception:
    """Convert SageMaker's `status_error` to a backend or API error.

    The error code is in a header or the body, and may have a namespace prefix or a URL suffix.
    """
    try:
        fields = {name.lower(): value for name, value in orjson.loads(status_error.text).items()}
    except (ValueError, AttributeError):
        fields = {}
    error_type = (
        status_error.headers.get("x-amzn-errortype") or fields.get("__type") or status_error.status
    )
    code, message = str(error_type).partition(":")[0].rpartition("#")[2], str(fields.get("message"))
    if code == "ModelError":
        status, body = fields.get("originalstatuscode"), fields.get("originalmessage")
        if status == 400 and (not body or "could not load the entire response body" in message):
            return UnexplainedRejectionError("")
        return parse_error_response(status, str(body or ""))
    if code == "ModelNotReadyException" or (code == "ValidationError" and "no capacity" in message):
        return NoReplicaError("no capacity")
    return OverloadedError(code) if code == "ThrottlingException" else BackendError(code)
