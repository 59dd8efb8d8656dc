"""The smoke checks. Each returns a summary of its result, or raises `CheckError`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from shannon_cli.smoke.client import CheckError, Client, read_timed_frames
from shannon_gateway.conversation import JsonObject

_MESSAGES = [{"role": "user", "content": "Count from 1 to 20, separated by commas."}]
_MAX_TOKENS = 96
# A buffered response arrives all at once. A stream spans at least this fraction of the request.
_MIN_STREAMING_FRACTION = 0.1
_MAX_STREAM_ATTEMPTS = 3  # a slow first token or a very short response can resemble buffering


@dataclass(frozen=True)
class _Dialect:
    path: str
    count_tokens_path: str
    body: JsonObject
    get_response_text: Callable[[Any], object]
    get_frame_text: Callable[[Any], object]
    is_last_frame: Callable[[Any], object]


_DIALECTS = {
    "chat": _Dialect(
        "/v1/chat/completions",
        "/v1/chat/completions/count_tokens",
        {"messages": _MESSAGES, "max_tokens": _MAX_TOKENS, "reasoning_effort": "off"},
        lambda response: response["choices"][0]["message"]["content"],
        lambda frame: frame["choices"][0]["delta"].get("content"),
        lambda frame: frame["choices"][0]["finish_reason"],
    ),
    "messages": _Dialect(
        "/v1/messages",
        "/v1/messages/count_tokens",
        {"messages": _MESSAGES, "max_tokens": _MAX_TOKENS, "thinking": {"type": "disabled"}},
        lambda response: response["content"][-1]["text"],
        lambda frame: frame.get("delta", {}).get("text"),
        lambda frame: frame["type"] == "message_stop",
    ),
    "responses": _Dialect(
        "/v1/responses",
        "/v1/responses/input_tokens",
        {"input": _MESSAGES, "max_output_tokens": _MAX_TOKENS, "reasoning": {"effort": "none"}},
        lambda response: response["output"][-1]["content"][0]["text"],
        lambda frame: frame["type"] == "response.output_text.delta",
        lambda frame: frame["type"] in ("response.completed", "response.incomplete"),
    ),
}

Check = tuple[str, Callable[[], str]]


class Checks:
    def __init__(self, client: Client, model: str | None) -> None:
        self._client = client
        self._model = {"model": model} if model else {}
        self._request_ids: list[str] = []

    def list_prerequisites(self) -> list[Check]:
        return [("health", self._check_health), ("key", self._check_api_key)]

    def iter_remaining_checks(self) -> Iterator[Check]:
        yield "wrong key", self._check_invalid_key
        for name, dialect in _DIALECTS.items():
            yield name, partial(self._check_response, dialect)
            yield f"{name} stream", partial(self._check_stream, dialect)
            yield f"{name} count", partial(self._check_token_count, dialect)
        yield "ledger", self._check_usage_records

    def _check_health(self) -> str:
        _require_condition(
            self._client.request_json("/health")["status"] == "ok", "the status is not ok"
        )
        return "ok"

    def _check_api_key(self) -> str:
        balance, models = (
            self._client.request_json("/v1/balance"),
            self._client.request_json("/v1/models"),
        )
        return f"a balance of {balance['balance']:,}, and {len(models['data'])} models"

    def _check_invalid_key(self) -> str:
        response = self._client.send_request("/v1/balance", None, "not-a-key")
        _require_condition(response.status == 401, f"expected 401, got {response.status}")
        _require_condition(self._client.request_id, "the error has no x-request-id")
        return f"401 {response.json()['error']['type']}"

    def _check_response(self, dialect: _Dialect) -> str:
        response = self._client.request_json(dialect.path, dialect.body | self._model)
        self._request_ids.append(self._client.request_id)
        _require_condition(dialect.get_response_text(response), "the response has no text")
        return f"{response['model']} responded"

    def _check_stream(self, dialect: _Dialect) -> str:
        for _ in range(_MAX_STREAM_ATTEMPTS):
            times = self._measure_frame_times(dialect)
            first_frame_seconds, stream_seconds = (
                times[0] - self._client.sent_at,
                times[-1] - times[0],
            )
            summary = (
                f"{len(times)} frames in {len(set(times))} reads "
                f"over {stream_seconds * 1000:.0f} ms, "
                f"the first after {first_frame_seconds * 1000:.0f} ms"
            )
            if stream_seconds >= _MIN_STREAMING_FRACTION * (first_frame_seconds + stream_seconds):
                return summary
        raise CheckError(f"something buffers the stream: {summary}")

    def _measure_frame_times(self, dialect: _Dialect) -> list[float]:
        """Stream one response, and return the frames' arrival times, from the first text frame on.

        Earlier frames are sent before the model generates, so they do not indicate streaming.
        """
        response = self._client.request_with_retry(
            dialect.path, dialect.body | self._model | {"stream": True}
        )
        frames = list(read_timed_frames(response))
        for _, frame in frames:
            _require_condition(not frame.get("error"), f"the stream failed: {frame.get('error')}")
        _require_condition(
            frames and dialect.is_last_frame(frames[-1][1]), "the stream ended early"
        )
        self._request_ids.append(self._client.request_id)
        text_indexes = [
            index for index, (_, frame) in enumerate(frames) if dialect.get_frame_text(frame)
        ]
        _require_condition(text_indexes, "the stream has no text")
        return [arrival_time for arrival_time, _ in frames[text_indexes[0] :]]

    def _check_token_count(self, dialect: _Dialect) -> str:
        count = self._client.request_json(dialect.count_tokens_path, dialect.body | self._model)
        _require_condition(
            count["input_tokens"] > 0, f"expected input_tokens > 0, got {count['input_tokens']}"
        )
        return f"{count['input_tokens']} tokens"

    def _check_usage_records(self) -> str:
        _require_condition(self._request_ids, "no request succeeded, so there is no usage to check")
        records = self._client.request_json("/v1/usage?limit=1000")["data"]
        costs = [record["cost"] for record in records if record["request_id"] in self._request_ids]
        _require_condition(
            len(costs) == len(self._request_ids),
            f"/v1/usage has {len(costs)} records, expected {len(self._request_ids)}",
        )
        return f"{len(costs)} responses recorded, for {sum(costs):,} balance tokens"


def _require_condition(condition: object, error_message: str) -> None:
    if not condition:
        raise CheckError(error_message)
