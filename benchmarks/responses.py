"""A timestamped response and its validation, which runs outside the timed interval."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import orjson

from benchmarks.dialects import ClientDialect, ResponseContent
from benchmarks.workloads import Workload, count_prompt_tokens

TimedChunk = tuple[float, bytes]  # (arrival time, data)


class BenchmarkError(Exception):
    """A check failed, so the results of this run are invalid."""


@dataclass(frozen=True)
class TimedResponse:
    sent_at: float
    status: int
    chunks: list[TimedChunk]


def add_timestamps(chunks: Iterable[bytes]) -> list[TimedChunk]:
    return [(time.perf_counter(), chunk) for chunk in chunks]


def check_response(response: TimedResponse, dialect: ClientDialect, workload: Workload) -> float:
    """Validate `response` against `workload`, and return the seconds to its first token."""
    body = b"".join(chunk for _, chunk in response.chunks)
    if response.status != 200:
        raise BenchmarkError(f"Wrong status {response.status}: {body[:500]!r}")
    events = (
        _iter_sse_data(response.chunks) if workload.stream else [(response.chunks[-1][0], body)]
    )
    timed_contents = [
        (arrived_at, dialect.parse_event(orjson.loads(event))) for arrived_at, event in events
    ]
    merged = _merge_contents([content for _, content in timed_contents])
    prompt_tokens = count_prompt_tokens(dialect.build_body(workload, "model"))
    expected = ResponseContent(
        "".join(workload.script.list_tokens()), prompt_tokens, workload.script.length, True
    )
    for name, value in vars(expected).items():
        if (actual := getattr(merged, name)) != value:
            raise BenchmarkError(f"Wrong {name}: expected {value!r:.200}, got {actual!r:.200}")
    return (
        next(arrived_at for arrived_at, content in timed_contents if content.text)
        - response.sent_at
    )


def _iter_sse_data(chunks: list[TimedChunk]) -> Iterator[TimedChunk]:
    partial_line = b""
    for arrived_at, chunk in chunks:
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        yield from ((arrived_at, line[5:]) for line in lines if line.startswith(b"data: {"))


def _merge_contents(contents: list[ResponseContent]) -> ResponseContent:
    return ResponseContent(
        "".join(content.text for content in contents),
        next((content.prompt_tokens for content in reversed(contents) if content.prompt_tokens), 0),
        next(
            (
                content.completion_tokens
                for content in reversed(contents)
                if content.completion_tokens
            ),
            0,
        ),
        any(content.finished for content in contents),
    )
