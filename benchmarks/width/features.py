"""Measures the overhead of a named key, a URL backend and a long chain of stored responses."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import orjson

from benchmarks import gateway, model
from benchmarks.dialects import CHAT
from benchmarks.history import MARKER
from benchmarks.measure import run_round, run_stubs
from benchmarks.responses import TimedResponse
from benchmarks.target import Client, RunningTarget, Stubs, Target
from benchmarks.width import inputs
from benchmarks.width.api import is_ok_and_contains, join_body, start_instance
from benchmarks.width.costs import Cost, Costs, check_result, format_row, measure_request
from benchmarks.workloads import SMALL, STORE_MS, count_prompt_tokens
from shannon_gateway.accounts import MAX_NAMED_KEYS
from tests.ledger.sample_items import derive_named_key

_ROUND_COUNT = 3
_TURN_COUNT = 200
_TURN_CHARACTERS = 2_000


def generate_rows() -> Iterator[str]:
    with run_stubs() as stubs:
        yield from generate_request_rows(
            "The main key and SageMaker", gateway.build_target(), stubs
        )
        yield from generate_request_rows("A URL backend", gateway.build_target(by_url=True), stubs)
        with start_instance(stubs) as running_target:
            yield from generate_chain_rows(f"{STORE_MS} ms a store call", running_target, stubs)
    for count in 1, MAX_NAMED_KEYS:
        with run_stubs(named_key_count=count) as stubs:
            yield from generate_request_rows(
                f"A named key of {count}", gateway.build_target(derive_named_key(count)), stubs
            )


def generate_request_rows(case: str, target: Target, stubs: Stubs) -> Iterator[str]:
    """Yield table rows with the `make bench` metrics of `target`."""
    rounds = [run_round([target], CHAT, stubs)[target.name] for _ in range(_ROUND_COUNT)]
    seconds = {key: median(metrics[key] for metrics in rounds) / 1000 for key in rounds[0]}
    for size, cost in {
        "a small request": Cost(seconds["cpu_ms_request"]),
        "a 200 KB request": Cost(seconds["cpu_ms_200kb"]),
        "added before the first token": Cost(wall_seconds=seconds["first_token_ms"]),
        "1,000 chunks at once": Cost(seconds["cpu_us_chunk_burst"]),
        "1,000 chunks, 5 ms apart": Cost(seconds["cpu_us_chunk_paced"]),
    }.items():
        yield format_row(case, size, cost)


def generate_chain_rows(label: str, running_target: RunningTarget, stubs: Stubs) -> Iterator[str]:
    chain = _ResponseChain(running_target.client)
    measured = []
    for turn_count in _TURN_COUNT // 10, _TURN_COUNT:
        while len(chain.ids) < turn_count:
            chain.ids.append(_parse_response_id(chain.send_next_turn()))
        with stubs.store_calls.simulate_latency(STORE_MS):
            measured.append(_measure_chain(running_target, chain))
    tenth_size_costs, full_size_costs = measured
    for case, cost in full_size_costs.items():
        yield format_row(
            f"Stored responses: {case}, {label}",
            f"{_TURN_COUNT} turns",
            cost,
            tenth_size_costs[case],
        )


class _ResponseChain:
    """A conversation in which each request sets `previous_response_id`."""

    def __init__(self, client: Client) -> None:
        self.ids: list[str] = []
        self._client = client

    def send_next_turn(self) -> TimedResponse:
        text = f"{SMALL.script} {inputs.slice_manual(_TURN_CHARACTERS, len(self.ids))}{MARKER}"
        chain_fields = {"previous_response_id": self.ids[-1]} if self.ids else {}
        body = {"model": model.NAME, "input": text, **chain_fields}
        return self._client.send_request("/v1/responses", orjson.dumps(body))

    def has_full_history(self, response: TimedResponse) -> bool:
        tokens = count_prompt_tokens(MARKER.encode()) * (len(self.ids) + 1)
        return is_ok_and_contains(b'"input_tokens":%d,' % tokens, response)


def _measure_chain(running_target: RunningTarget, chain: _ResponseChain) -> Costs:
    def measure_call(method: str, path: str, marker: str, run_count: int = 3) -> Cost:
        send_request = partial(
            running_target.client.send_request, f"/v1/responses/{path}", b"", method
        )
        return measure_request(
            running_target.process,
            send_request,
            partial(is_ok_and_contains, marker.encode()),
            run_count,
        )

    last_id = chain.ids[-1]
    return {
        "continue": measure_request(
            running_target.process, chain.send_next_turn, chain.has_full_history
        ),
        "retrieve": measure_call("GET", last_id, last_id),
        "list the input": measure_call("GET", f"{last_id}/input_items", '"has_more":true'),
        "delete": measure_call(
            "DELETE", _parse_response_id(chain.send_next_turn()), '"deleted":true', run_count=1
        ),
    }


def _parse_response_id(response: TimedResponse) -> str:
    check_result(response.status == 200, response)
    return str(orjson.loads(join_body(response))["id"])
