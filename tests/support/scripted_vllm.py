"""A fake vLLM 0.33 server on loopback, whose responses follow scripts.

    vllm.queue_script("Hello", Pause(0.1), " there")  # one script per request, in FIFO order
    vllm.respond = lambda body: ["Hi"]                # used when no script is queued
    vllm.requests, vllm.last_request                  # .body, .prompt_tokens, .disconnected
    vllm.tokenize_requests
    vllm.context_window = 512; vllm.supports_tokenize = False
    vllm.reasoning_parser = False; vllm.api_key = "k"
    vllm.supports_abort = False                       # 404; "elsewhere": reaches another replica

A non-streaming request (a token count) consumes no script. `stop` is validated but not applied.
"""

import errno
import itertools
import json
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.support import steps
from tests.support.virtual_clock import TICK_MARKER, TICK_SECONDS
from tests.support.vllm_rules import (
    PrefixCache,
    RequestRejectedError,
    calculate_max_output_tokens,
    check_fields,
    is_thinking_enabled,
    tokenize,
    tokenize_prompt,
)

MODEL = "scripted/model"
DEFAULT_TEXT = "Hello from the model."
NO_PARSER_MESSAGE = (
    "thinking_token_budget is set but reasoning_config is not configured. Please set "
    "--reasoning-parser and/or --reasoning-config to use thinking_token_budget."
)
_call_numbers = itertools.count()


@dataclass
class RecordedRequest:
    body: dict
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0  # sent so far, reasoning included
    reasoning_tokens: int = 0
    disconnected: threading.Event = field(default_factory=threading.Event)  # before the end
    aborted: threading.Event = field(default_factory=threading.Event)
    id: str = field(default_factory=lambda: f"chatcmpl-{next(_call_numbers)}")
    ended: threading.Event = field(default_factory=threading.Event)


class ScriptedVllm:
    def __init__(self, port=0):
        self._host = serve_wsgi(self._handle_request, port)
        self._reset_event = threading.Event()
        self.reset()

    def __enter__(self):
        self.url = self._host.__enter__() + "/v1"
        return self

    def __exit__(self, *error):
        self._host.__exit__(*error)

    def reset(self):
        """Restore the defaults, clear the recorded requests and disconnect blocked responses."""
        self._reset_event.set()
        self._reset_event = threading.Event()
        self._scripts = deque()
        self._cache = PrefixCache()
        self.requests = []
        self.tokenize_requests = []
        self.respond = lambda body: [DEFAULT_TEXT]
        self.context_window = 131_072
        self.supports_tokenize = True
        self.reasoning_parser = True
        self.api_key = None
        self.supports_abort = True
        self.owner = "vllm"
        self.adapters = []

    def queue_script(self, *script):
        self._scripts.append(script)

    @property
    def last_request(self):
        return self.requests[-1]

    def _handle_request(self, environ, start_response):
        try:
            response = self._route_request(environ, start_response)
        except RequestRejectedError as error:
            step = error.step
            return send_json_response(
                start_response, step.status, _encode_error(step.message, step.status, step.param)
            )
        return (
            []
            if response is None
            else send_json_response(start_response, 200, _encode_json(response))
        )

    def _route_request(self, environ, start_response):
        if self.api_key and environ.get("HTTP_AUTHORIZATION") != f"Bearer {self.api_key}":
            raise RequestRejectedError("Unauthorized", status=401)
        path = environ["PATH_INFO"]
        if path == "/v1/models":
            return {
                "data": [
                    {"id": MODEL, "owned_by": self.owner, "max_model_len": self.context_window}
                ]
            }
        if path == "/inference/v1/abort_requests" and self.supports_abort:
            return self._abort_requests(json.loads(environ["wsgi.input"].read())["request_ids"])
        if path != "/v1/chat/completions" and not (path == "/tokenize" and self.supports_tokenize):
            raise RequestRejectedError("Not Found", status=404)
        body = json.loads(environ["wsgi.input"].read())
        if body.get("model", MODEL) not in (MODEL, *self.adapters):
            raise RequestRejectedError(f"The model `{body['model']}` does not exist.", "model", 404)
        if path == "/tokenize":
            self.tokenize_requests.append(RecordedRequest(body))
            count = len(tokenize_prompt(body))
            return {"count": count, "max_model_len": self.context_window, "tokens": [0] * count}
        return self._handle_completion(
            body, environ["shannon.is_client_disconnected"], start_response
        )

    def _abort_requests(self, request_ids):
        for request in list(self.requests):
            if request.id in request_ids and self.supports_abort != "elsewhere":
                request.aborted.set()
        return {}

    def _handle_completion(self, body, is_client_disconnected, start_response):
        request = RecordedRequest(body)
        self.requests.append(request)
        check_fields(body)
        prompt = tokenize_prompt(body)
        max_output_tokens = calculate_max_output_tokens(body, prompt, self.context_window)
        request.prompt_tokens = len(prompt)
        request.cached_tokens = self._cache.cache_prompt(body.get("cache_salt"), prompt)
        if not body.get("stream"):
            request.completion_tokens = 1
            message = {"role": "assistant", "content": "Hello"}
            choice = {"index": 0, "message": message, "finish_reason": "length"}
            return {
                "object": "chat.completion",
                "choices": [choice],
                "usage": _build_usage(request),
            }
        response = _ResponseStream(
            request, max_output_tokens, start_response, is_client_disconnected, self._reset_event
        )
        response.run_script(self._pop_script(body))
        return None

    def _pop_script(self, body):
        if "thinking_token_budget" in body and not self.reasoning_parser:
            return [steps.ErrorFrame(NO_PARSER_MESSAGE, 400)]
        try:
            return self._scripts.popleft()
        except IndexError:
            return self.respond(body)


class _StreamEnded(Exception):  # noqa: N818
    pass


class _ResponseStream:
    def __init__(
        self, request, max_output_tokens, start_response, is_client_disconnected, reset_event
    ):
        self._request = request
        self._max_output_tokens = max_output_tokens
        self._start_response = start_response
        self._is_client_disconnected = is_client_disconnected
        self._reset_event = reset_event
        self._options = request.body.get("stream_options", {})
        self._write = None
        self._has_sent_role = False
        self._tool_call_count = 0

    def run_script(self, script):
        script = [step() if isinstance(step, type) else step for step in script]
        if any(isinstance(step, steps.NoUsage) for step in script):
            self._options = {}
        try:
            if not any(isinstance(step, steps.HttpError) for step in script):
                self._send_bytes(b"")  # vLLM sends its headers before the prefill
            for step in script:
                self._run_step(step)
            has_named_tool = isinstance(self._request.body.get("tool_choice"), dict)
            self._finish_stream(
                "tool_calls" if self._tool_call_count and not has_named_tool else "stop"
            )
        except _StreamEnded:
            pass
        finally:
            self._request.ended.set()

    def _run_step(self, step):  # noqa: C901
        match step:
            case str():
                for token in tokenize(step):
                    self._send_delta({"content": token})
            case steps.Reasoning(text):
                self._send_reasoning(text)
            case steps.ToolCall():
                self._send_tool_call(step)
            case steps.Delta(delta, tokens):
                self._send_delta(delta, tokens)
            case steps.Chunk(value):
                self._send_frame(_encode_json(value))
            case steps.Raw(data):
                self._send_bytes(data)
            case steps.Pause(seconds):
                self._wait_for_event(threading.Event(), seconds)
            case steps.Elapse(seconds):
                self._send_bytes(TICK_MARKER * round(seconds / TICK_SECONDS))
            case steps.Gate():
                step.arrivals.append(self._request)
                self._wait_for_event(step.opened, float("inf"))
            case steps.Finish(reason):
                self._finish_stream(reason)
            case steps.ErrorFrame(message, code):
                self._send_frame(_encode_error(message, code))
                self._send_done()
            case steps.HttpError(status, message, param):
                raise RequestRejectedError(message, param, status)
            case steps.Disconnect():
                raise ConnectionResetError(errno.ECONNRESET, "scripted")
            case steps.End():
                raise _StreamEnded
            case _:
                assert isinstance(step, steps.NoUsage), f"not a step: {step!r}"

    def _send_reasoning(self, text):
        body = self._request.body
        budget = body.get("thinking_token_budget", -1) if is_thinking_enabled(body) else 0
        for token in tokenize(text):
            if self._request.reasoning_tokens == budget:
                return
            self._send_delta({"reasoning": token})

    def _send_tool_call(self, call):
        index, self._tool_call_count = self._tool_call_count, self._tool_call_count + 1
        call_id = call.id or f"chatcmpl-tool-{next(_call_numbers):016x}"
        common_fields = {
            "index": index,
            "id": call_id,
            "type": "function",
            "function": {"name": call.name},
        }
        self._send_delta({"tool_calls": [common_fields]})
        text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        for token in tokenize(text):
            self._send_delta({"tool_calls": [{"index": index, "function": {"arguments": token}}]})

    def _send_delta(self, delta, tokens=1):
        self._send_role_once()
        self._end_if_aborted()
        self._request.completion_tokens += tokens
        self._request.reasoning_tokens += tokens if "reasoning" in delta else 0
        if self._request.completion_tokens >= self._max_output_tokens:
            self._finish_stream("length", delta)
        self._send_choice(delta)

    def _end_if_aborted(self):
        if self._request.aborted.is_set():
            self._request.disconnected.set()
            self._finish_stream("abort")

    def _send_role_once(self):
        if not self._has_sent_role:
            self._has_sent_role = True
            self._send_choice({"role": "assistant", "content": ""})

    def _finish_stream(self, reason, delta=None):
        self._send_role_once()
        self._send_choice(delta or {"content": ""}, reason)
        if self._options.get("include_usage"):
            details = {"prompt_tokens_details": {"cached_tokens": self._request.cached_tokens}}
            self._send_chunk(choices=[], usage=_build_usage(self._request) | details)
        self._send_done()

    def _send_done(self):
        self._send_frame(b"[DONE]")
        raise _StreamEnded

    def _send_choice(self, delta, reason=None):
        choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]
        if self._options.get("include_usage") and self._options.get("continuous_usage_stats"):
            self._send_chunk(choices=choices, usage=_build_usage(self._request))
        else:
            self._send_chunk(choices=choices)

    def _send_chunk(self, **fields):
        common_fields = {
            "id": self._request.id,
            "object": "chat.completion.chunk",
            "created": 0,
            "model": MODEL,
        }
        self._send_frame(_encode_json(common_fields | fields))

    def _send_frame(self, data):
        self._send_bytes(b"data: " + data + b"\n\n")

    def _send_bytes(self, data):
        if self._write is None:
            self._write = self._start_response("200 OK", [("Content-Type", "text/event-stream")])
        try:
            self._write(data)
        except OSError:
            self._raise_disconnect()

    def _wait_for_event(self, event, timeout_seconds):
        deadline = time.monotonic() + timeout_seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0 and not event.wait(
            min(remaining_seconds, 0.05)
        ):
            self._end_if_aborted()
            if self._is_client_disconnected() or self._reset_event.is_set():
                self._raise_disconnect()

    def _raise_disconnect(self):
        self._request.disconnected.set()
        raise ConnectionResetError(errno.ECONNRESET, "the gateway disconnected")


def _build_usage(request):
    return {
        "prompt_tokens": request.prompt_tokens,
        "completion_tokens": request.completion_tokens,
        "total_tokens": request.prompt_tokens + request.completion_tokens,
        "completion_tokens_details": {"reasoning_tokens": request.reasoning_tokens},
    }


def _encode_error(message, code, param=None):
    error_type = {400: "BadRequestError", 404: "NotFoundError"}.get(code, "InternalServerError")
    error = {"message": message, "type": error_type, "param": param, "code": code}
    return json.dumps({"error": error}).encode()


def _encode_json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
