"""A mock of Bedrock's Chat Completions API that enforces the limits in Bedrock's user guide."""

import json
from itertools import pairwise

from shannon_cli.sandbox.emulators.server import send_json_response

# Model id: (maximum output tokens, whether it reads images).
_MODEL_CARDS = {
    "openai.gpt-oss-120b-1:0": (16_000, False),
    "mistral.mistral-large-3-675b-instruct": (32_000, True),
}
_UNSUPPORTED_KEYWORDS = {"minimum", "maximum", "multipleOf", "minLength", "maxLength"}


def encode_frames(fragments):
    """Encode `fragments` as Bedrock's SSE frames, with usage only after the finish reason."""
    choices = [{"delta": {"content": fragment}} for fragment in fragments]
    choices.append({"delta": {}, "finish_reason": "stop"})
    chunks = [{"choices": [choice]} for choice in choices]
    chunks.append({"choices": [], "usage": {"prompt_tokens": 80, "completion_tokens": 30}})
    return [f"data: {data}\n\n".encode() for data in [*map(json.dumps, chunks), "[DONE]"]]


class FakeBedrock:
    def __init__(self):
        self.calls, self.error = [], None
        self.fragments = ["<reasoning>Easy</reasoning>", "<reasoning> one.</reasoning>", "Paris"]

    def __call__(self, environ, start_response):
        body = json.loads(environ["wsgi.input"].read())
        self.calls.append((environ, body))
        violation = next(_iter_violations(body), None)
        if self.error or violation:
            status, message = self.error or (400, violation)
            return send_json_response(
                start_response, status, json.dumps({"message": message}).encode()
            )
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        return encode_frames(self.fragments)


def _iter_violations(body):
    max_output_tokens, reads_images = _MODEL_CARDS[body["model"]]
    if body["max_completion_tokens"] > max_output_tokens:
        yield f"max_completion_tokens exceeds {max_output_tokens}"
    if not reads_images and '"image_url"' in json.dumps(body["messages"]):
        yield "The model does not support images"
    roles = [message["role"] for message in body["messages"]]
    if body["model"].startswith("mistral.") and ("tool", "user") in pairwise(roles):
        yield "Unexpected role 'user' after role 'tool'"  # Mistral's own rule
    if "logit_bias" in body:
        yield "logit_bias is invalid"
    if response_format := body.get("response_format"):
        yield from _iter_schema_violations(response_format["json_schema"]["schema"])
    for tool in body.get("tools", ()):
        if tool["function"].get("strict"):
            yield from _iter_schema_violations(tool["function"]["parameters"])


def _iter_schema_violations(schema):
    for keyword in _UNSUPPORTED_KEYWORDS & schema.keys():
        yield f"The schema keyword {keyword} is invalid"
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "The schema must set additionalProperties to false"
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in (
        children + schema.get("anyOf", []) + ([schema["items"]] if "items" in schema else [])
    ):
        yield from _iter_schema_violations(child)
