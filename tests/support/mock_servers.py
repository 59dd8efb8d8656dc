"""Mocks of ten OpenAI-compatible servers, each of which enforces its own request rules.

The rules come from each server's source, SDK, documentation or reported errors, and share nothing
with the gateway's table of capabilities. `MockServers.url` + "/NAME/v1" is a server's base URL.

The mock model reasons unless that is turned off. It calls the first tool if a call is forced or the
user says "call", repeats a tool result, and emits JSON only if constrained. It answers "long" with
1,000 tokens, and anything else with `ANSWER`.
"""

import json
import re

from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi

REASONING = "Let me see."
ARGUMENTS = {"city": "Paris"}
ANSWER = "One two three."
PROMPT_TOKENS = 77
_COMMON_FIELDS = {"model", "messages", "stream", "temperature", "top_p", "tools", "tool_choice"}
_COMMON_FIELDS |= {"response_format", "max_tokens", "reasoning_effort"}
_PENALTIES = {"presence_penalty", "frequency_penalty"}


class RejectionError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise RejectionError(message)


def get_assistant_messages(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def get_past_calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", [])]


def get_format_type(body):
    return body.get("response_format", {}).get("type")


def check_hosted_api_rules(body, extra_message_fields=()):
    """Check the rules that OpenAI, Groq and DeepSeek share."""
    for tool in body.get("tools", []):
        require(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]), "Invalid tool name")
    for message in body["messages"]:
        fields = {"role", "content", "tool_calls", "tool_call_id", *extra_message_fields}
        for name in message.keys() - fields:
            raise RejectionError(f"'messages' : property '{name}' is unsupported")
    mentions_json = "json" in json.dumps(body["messages"]).lower()
    require(get_format_type(body) != "json_object" or mentions_json, "messages must contain 'json'")


class Server:
    """A server that ignores unknown fields and streams reasoning as `reasoning_content`."""

    shows_reasoning = True
    reasoning_field = "reasoning_content"

    def check_request(self, body):
        pass

    def encode_error(self, message):
        return {"error": {"message": message}}

    def is_reasoning(self, body):
        return body.get("reasoning_effort") != "none"

    def get_forced_tool(self, body):
        if isinstance(choice := body.get("tool_choice"), dict):
            return choice["function"]["name"]
        return body["tools"][0]["function"]["name"] if choice == "required" else None

    def can_call_tools(self, body):
        return True

    def get_schema(self, body):
        if get_format_type(body) == "json_object":
            return {}
        return body.get("response_format", {}).get("json_schema", {}).get("schema")

    def get_token_limit(self, body):
        return body.get("max_completion_tokens") or body["max_tokens"]

    def encode_reasoning(self):
        return [{self.reasoning_field: REASONING}] if self.shows_reasoning else []

    def encode_call(self, name):
        function = {"name": name, "arguments": json.dumps(ARGUMENTS)}
        return [{"tool_calls": [{"index": 0, "id": "call_0", "function": function}]}]

    def encode_end(self, body, finish_reason, usage):
        frames = [{"choices": [{"delta": {}, "finish_reason": finish_reason}]}]
        includes_usage = body.get("stream_options", {}).get("include_usage")
        return [*frames, {"choices": [], "usage": usage}] if includes_usage else frames

    def generate_frames(self, body):
        deltas = self.encode_reasoning() if self.is_reasoning(body) else []
        last, schema, finish_reason = body["messages"][-1], self.get_schema(body), "stop"
        tool_name = self.get_forced_tool(body)
        if not tool_name and last["content"] == "call" and self.can_call_tools(body):
            tool_name = body["tools"][0]["function"]["name"]
        if tool_name:
            deltas, finish_reason = deltas + self.encode_call(tool_name), "tool_calls"
        else:
            text = last["content"] if last["role"] == "tool" else ANSWER
            text = " w" * 1000 if last["content"] == "long" else text
            text = text if schema is None else json.dumps(_generate_value(schema))
            tokens, limit = re.findall(r"\s*\S+", text), self.get_token_limit(body)
            deltas += [{"content": token} for token in tokens[:limit]]
            finish_reason = "length" if len(tokens) > limit else "stop"
        usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": len(deltas)}
        frames = [{"choices": [{"delta": delta}]} for delta in deltas]
        return frames + self.encode_end(body, finish_reason, usage)


def _generate_value(schema):
    if "anyOf" in schema:
        properties = schema["anyOf"][0]["properties"]
        return {"name": properties["name"]["const"], "arguments": ARGUMENTS}
    return ARGUMENTS


class InlineReasoningServer(Server):
    def encode_reasoning(self):
        return [{"content": text} for text in ("<th", f"ink>{REASONING}</", "think>", "\n\n")]


class Ollama(Server):
    reasoning_field = "reasoning"

    def get_forced_tool(self, body):
        return None  # its request type has no `tool_choice`

    def can_call_tools(self, body):
        return "response_format" not in body  # the format's grammar applies to the whole answer

    def get_token_limit(self, body):
        return body.get("max_tokens", 10**6)


class LmStudio(InlineReasoningServer):
    def encode_error(self, message):
        return {"error": message}

    def check_request(self, body):
        require(isinstance(body.get("tool_choice", ""), str), "Invalid tool_choice type: 'object'.")
        require(
            get_format_type(body) in (None, "json_schema", "text"),
            "'response_format.type' must be 'json_schema' or 'text'",
        )


class Sglang(Server):
    def encode_error(self, message):
        return {"object": "error", "message": message, "code": 400}

    def check_request(self, body):
        require(body.get("top_k") != 0, "top_k must be -1 (disable) or at least 1, got 0.")


class Tgi(InlineReasoningServer):
    def encode_error(self, message):
        return {"error": message, "error_type": "validation"}

    def check_request(self, body):
        require(0 < body.get("top_p", 0.5) < 1, "`top_p` must be > 0.0 and < 1.0")
        require(isinstance(body.get("logit_bias", []), list), "logit_bias: expected a sequence")
        if response_format := body.get("response_format"):
            require("value" in response_format, "response_format: missing field `value`")
            require("tools" not in body, "Grammar and tools are mutually exclusive")
        for message in get_assistant_messages(body):  # the real server silently drops the calls
            require(not {"content", "tool_calls"} <= message.keys(), "tool_calls were ignored")

    def is_reasoning(self, body):
        return body["messages"][-1]["content"] != "long"  # it has no field for the effort

    def get_schema(self, body):
        return body.get("response_format", {}).get("value")

    def encode_call(self, name):
        functions = [{"name": name, "arguments": "{"}]
        functions += [{"name": None, "arguments": json.dumps(ARGUMENTS)[1:]}]
        return [{"tool_calls": [{"index": 0, "id": "0", "function": f}]} for f in functions]


class OpenRouter(Server):
    reasoning_field = "reasoning"

    def is_reasoning(self, body):
        return body.get("reasoning", {}).get("effort") != "none"


class Groq(InlineReasoningServer):
    def check_request(self, body):
        check_hosted_api_rules(body, ["reasoning"])
        require("logit_bias" not in body, "`logit_bias` is not supported with this model")
        require(
            not {"tools", "response_format"} <= body.keys(),
            "json mode cannot be combined with tool/function calling",
        )

    def encode_end(self, body, finish_reason, usage):
        choice = {"delta": {}, "finish_reason": finish_reason}
        return [{"choices": [choice], "x_groq": {"usage": usage}}]


class DeepSeek(Server):
    def is_reasoning(self, body):
        return body.get("thinking") != {"type": "disabled"}

    def check_request(self, body):
        check_hosted_api_rules(body, ["reasoning_content"])
        require(get_format_type(body) != "json_schema", "This response_format type is unavailable")
        if self.is_reasoning(body) and "tools" in body:
            require(
                not self.get_forced_tool(body), "Thinking mode does not support this tool_choice"
            )
            require(
                all("reasoning_content" in message for message in get_assistant_messages(body)),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )


class Mistral(Server):
    def encode_error(self, message):
        return {"object": "error", "message": message}

    def check_request(self, body):
        fields = _COMMON_FIELDS | _PENALTIES | {"random_seed", "parallel_tool_calls"}
        for name in body.keys() - fields:
            raise RejectionError(f"body.{name}: Extra inputs are not permitted")
        check_hosted_api_rules(body)
        require(body.get("reasoning_effort", "high") in ("none", "high"), "Bad reasoning_effort")
        require(body.get("temperature", 1) <= 1.5, "temperature must be at most 1.5")
        is_greedy = body.get("temperature") == 0
        require(not is_greedy or body.get("top_p", 1) == 1, "top_p must be 1 for greedy sampling")
        for call in get_past_calls(body):
            require(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]), "Tool call id must have length 9")
        roles = " ".join(message["role"] for message in body["messages"])
        require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")

    def encode_reasoning(self):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": REASONING}]}
        return [{"content": [thinking]}, {"content": [{"type": "text", "text": "\n"}]}]

    def encode_end(self, body, finish_reason, usage):
        return [{"choices": [{"delta": {}, "finish_reason": finish_reason}], "usage": usage}]


class Gemini(Server):
    shows_reasoning = False

    def encode_error(self, message):
        return [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]

    def check_request(self, body):
        for name in body.keys() - _COMMON_FIELDS - {"stream_options"}:
            raise RejectionError(f'Invalid JSON payload received. Unknown name "{name}"')
        require(
            not {"tools", "response_format"} <= body.keys(),
            "Function calling with a response mime type: 'application/json' is unsupported",
        )
        for call in get_past_calls(body):
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            require(
                signature == "skip_thought_signature_validator",
                "Function call is missing a thought_signature in functionCall parts.",
            )

    def encode_call(self, name):
        function = {"name": name, "arguments": json.dumps(ARGUMENTS)}
        return [{"tool_calls": [{"id": "", "function": function}]}]

    def encode_end(self, body, finish_reason, usage):
        return super().encode_end(body, finish_reason.replace("tool_calls", "stop"), usage)


class OpenAi(Server):
    """A reasoning model, which accepts sampling options only while reasoning is off."""

    shows_reasoning = False

    def check_request(self, body):
        check_hosted_api_rules(body)
        require(
            "max_tokens" not in body,
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead.",
        )
        if self.is_reasoning(body):
            for name in body.keys() & {"top_p", "logit_bias", *_PENALTIES}:
                raise RejectionError(f"Unsupported parameter: '{name}' is not supported.")
            require(body.get("temperature", 1) == 1, "Unsupported value: 'temperature' must be 1.")
        require(all(len(call["id"]) <= 40 for call in get_past_calls(body)), "tool id too long")
        for function in (tool["function"] for tool in body.get("tools", [])):
            is_closed = function["parameters"].get("additionalProperties") is False
            require(is_closed or not function.get("strict"), "Invalid schema for a strict function")


SERVERS = {
    server.__name__.lower(): server()
    for server in (
        *(Ollama, LmStudio, Sglang, Tgi, OpenRouter),
        *(Groq, DeepSeek, Mistral, Gemini, OpenAi),
    )
}


class MockServers:
    def __init__(self):
        self._host = serve_wsgi(self._handle_request)
        self.reset()

    def __enter__(self):
        self.url = self._host.__enter__()
        return self

    def __exit__(self, *error):
        self._host.__exit__(*error)

    def reset(self):
        self.bodies = []
        self.rejections = []
        self.error = None  # a (status, JSON body) to return for every request

    def _handle_request(self, environ, start_response):
        name, _, route = environ["PATH_INFO"][1:].partition("/")
        if route != "v1/chat/completions":
            return send_json_response(start_response, 404, b"{}")
        server, body = SERVERS[name], json.loads(environ["wsgi.input"].read())
        self.bodies.append(body)
        error = self.error
        try:
            server.check_request(body)
        except RejectionError as rejection:
            self.rejections.append(str(rejection))
            error = 400, server.encode_error(str(rejection))
        if error:
            return send_json_response(start_response, error[0], json.dumps(error[1]).encode())
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        frames = [*map(json.dumps, server.generate_frames(body)), "[DONE]"]
        return ["".join(f"data: {frame}\n\n" for frame in frames).encode()]
