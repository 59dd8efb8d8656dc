"""Measures large requests and responses in the api function, with a new instance per case."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product

import orjson

from benchmarks import gateway
from benchmarks.dialects import DIALECTS, ClientDialect
from benchmarks.history import History, build_greeting
from benchmarks.measure import run_stubs
from benchmarks.model import NAME
from benchmarks.responses import TimedResponse, check_response
from benchmarks.target import RunningTarget, Stubs
from benchmarks.width import inputs, model
from benchmarks.width.costs import Cost, create_temporary_directory, format_row, measure_request
from benchmarks.workloads import SMALL, Script, Workload, count_prompt_tokens
from shannon_gateway.conversation import JsonObject
from shannon_gateway.dialects import DIALECT_PATHS

_build_cached_target = cache(gateway.build_target)
_LIMITS = {"max_tokens": 65_536, "max_output_tokens": 65_536}  # a dialect ignores the other's
_STOPS = dict.fromkeys(("stop", "stop_sequences"), inputs.build_near_miss_stop_strings())


@dataclass(frozen=True)
class _Case:
    name: str
    count: int
    unit: str
    build_history: Callable[[int], History]
    is_long_response: bool = False  # of `count` tokens
    fields: JsonObject = field(default_factory=dict)
    dialects: tuple[ClientDialect, ...] = DIALECTS


def _build_tool_call_history(_count: int) -> History:
    return replace(inputs.build_tool_history(1), task=model.TOOL_CALL_PROMPT)


_SHORT_TURNS = _Case(
    "Short turns", 20_000, "turns, 5 MB", lambda n: inputs.build_session(n // 2, 200)
)
_TOOL_CALL = _Case("Tool call", 60_000, "fragments, 1 MB", _build_tool_call_history, True, _LIMITS)
_CASES = (
    _SHORT_TURNS,
    _Case("Long turns", 4_700_000, "characters, 5 MB", lambda n: inputs.build_session(10, n // 10)),
    _Case("Tools", 200, "tools, 0.5 MB", inputs.build_tool_history),
    _Case("Long response", 60_000, "tokens", lambda _: build_greeting(), True, _LIMITS),
    _TOOL_CALL,
    _Case(
        "Stop strings",
        60_000,
        "tokens",
        lambda _: build_greeting(),
        True,
        _LIMITS | _STOPS,
        DIALECTS[:2],
    ),
)


def generate_rows() -> Iterator[str]:
    with run_stubs(model.handle_request) as stubs:
        start_target = partial(start_instance, stubs)
        for case in _CASES:
            for dialect, stream in product(case.dialects, (False, True)):
                name = f"{case.name}, {dialect.name}{', streamed' if stream else ''}"
                measure = partial(_measure_generation, case, dialect, stream)
                yield _measure_row(start_target, name, case, dialect, measure)
        for dialect in DIALECTS:
            name = f"Token counting, {dialect.name}"
            yield _measure_row(
                start_target, name, _SHORT_TURNS, dialect, partial(_measure_token_count, dialect)
            )
        for path, marker in ("/v1/models", NAME), ("/openapi.json", "/v1/responses/input_tokens"):
            with start_target() as running_target:
                for label, run_count in ("first call", 1), ("later calls", 3):
                    send_request = partial(running_target.client.send_request, path, b"", "GET")
                    cost = measure_request(
                        running_target.process,
                        send_request,
                        partial(is_ok_and_contains, marker.encode()),
                        run_count,
                    )
                    yield format_row(f"`{path}`", label, cost)


@contextmanager
def start_instance(stubs: Stubs) -> Iterator[RunningTarget]:
    with (
        create_temporary_directory() as directory,
        _build_cached_target().start(stubs, directory) as running_target,
    ):
        yield running_target


def join_body(response: TimedResponse) -> bytes:
    return b"".join(chunk for _, chunk in response.chunks)


def _measure_row(
    start_target: Callable[[], AbstractContextManager[RunningTarget]],
    name: str,
    case: _Case,
    dialect: ClientDialect,
    measure: Callable[[RunningTarget, int], Cost],
) -> str:
    with start_target() as running_target:
        check_response(
            running_target.client.send_request(dialect.path, dialect.build_body(SMALL, NAME)),
            dialect,
            SMALL,
        )
        tenth_size_cost = measure(running_target, case.count // 10)
        return format_row(
            name,
            f"{case.count:,} {case.unit}",
            measure(running_target, case.count),
            tenth_size_cost,
        )


def _measure_generation(
    case: _Case, dialect: ClientDialect, stream: bool, running_target: RunningTarget, count: int
) -> Cost:
    script = Script(count) if case.is_long_response else SMALL.script
    workload = Workload(partial(case.build_history, count), script, stream, request_count=1)
    body = orjson.dumps(orjson.loads(dialect.build_body(workload, NAME)) | case.fields)

    def is_valid(response: TimedResponse) -> object:
        if case is not _TOOL_CALL:
            return check_response(response, dialect, workload)
        arguments = model.build_arguments(count)  # an object in Messages, otherwise a string
        return is_ok_and_contains(arguments.encode(), response) or is_ok_and_contains(
            orjson.dumps(arguments), response
        )

    send_request = partial(running_target.client.send_request, dialect.path, body)
    send_request()  # warm the model stub's response cache
    return measure_request(running_target.process, send_request, is_valid)


def _measure_token_count(dialect: ClientDialect, running_target: RunningTarget, count: int) -> Cost:
    body = dialect.build_body(
        replace(SMALL, build_history=partial(_SHORT_TURNS.build_history, count)), NAME
    )
    send_request = partial(running_target.client.send_request, DIALECT_PATHS[dialect.name][1], body)
    return measure_request(
        running_target.process,
        send_request,
        partial(is_ok_and_contains, b":%d}" % count_prompt_tokens(body)),
    )


def is_ok_and_contains(expected_bytes: bytes, response: TimedResponse) -> bool:
    return response.status == 200 and expected_bytes in join_body(response)
