"""A fake of AgentCore Web Search that validates each call against botocore's service model."""

import json
import re
from functools import cache
from threading import Lock

import botocore.session

RESULTS = [
    {"text": "This result has no URL."},
    {"title": "Porto", "url": "https://example.com/porto", "text": "Porto is on the Douro."},
    {"url": "https://example.org/douro", "text": "This result has no title."},
]
_ERROR_STATUSES = {
    "ValidationException": 400,
    "AccessDeniedException": 403,
    "ThrottlingException": 429,
}


class FakeAgentCore:
    """A WSGI app. `calls` has each request's body; `errors` lists the next calls' error codes."""

    def __init__(self):
        self.calls, self.errors = [], []
        self.response_lock = Lock()  # a test acquires it to delay the responses

    def __call__(self, environ, start_response):
        body = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
        self.calls.append(body)
        with self.response_lock:
            pass
        is_valid = environ["PATH_INFO"] == "/web-search/web-search.v1/invoke" and _matches_shape(
            body | {"webSearchId": "web-search.v1"}, _load_input_shape()
        )
        headers = [("Content-Type", "application/json")]
        if self.errors or not is_valid:
            code = self.errors.pop(0) if is_valid else "ValidationException"
            headers.append(("x-amzn-ErrorType", code))
            start_response(f"{_ERROR_STATUSES[code]} Error", headers)
            return [json.dumps({"message": f"Rejected: {body['searchQuery']}"}).encode()]
        start_response("200 OK", headers)
        return [json.dumps({"results": RESULTS}).encode()]


@cache
def _load_input_shape():
    service_model = botocore.session.get_session().get_service_model("bedrock-agentcore")
    return service_model.operation_model("InvokeWebSearch").input_shape


def _matches_shape(value, shape):
    """Check members, bounds and patterns. botocore's own validator skips maximums and patterns."""
    if shape.type_name == "structure":
        return set(shape.required_members) <= value.keys() <= shape.members.keys() and all(
            _matches_shape(member, shape.members[name]) for name, member in value.items()
        )
    size = value if shape.type_name == "integer" else len(value)
    if not shape.metadata["min"] <= size <= shape.metadata["max"]:
        return False
    if shape.type_name == "list":
        return all(_matches_shape(member, shape.member) for member in value)
    return "pattern" not in shape.metadata or bool(re.fullmatch(shape.metadata["pattern"], value))
