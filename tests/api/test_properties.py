"""Seeded property tests: the output depends on neither the dialect nor the chunk boundaries."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shannon_gateway.generation.stop_strings import StopScanner
from tests.api.dialects import DIALECTS, HOSTED, LITE, parse_sse_events
from tests.support.steps import Delta, Disconnect, ErrorFrame, Finish

FRAGMENTS = ["a", " b", "é", "漢🙂", "\u2028", '"', "\\", "%s", "data: ", "x\n\n"]
ARGUMENTS = ["", "{}", '{"city": "Zürich"}', '{"a": [1, {"b": null}]}', '{"open": ', "[]"]


def generate_random_deltas(rng):
    """Return deltas of reasoning, text and up to three tool calls, interleaved using `rng`."""
    queues = [[("reasoning", rng.choice(FRAGMENTS)) for _ in range(rng.randrange(4))]]
    queues.append([("content", rng.choice(FRAGMENTS)) for _ in range(rng.randrange(5))])
    for index in range(rng.randrange(4)):
        arguments = rng.choice(ARGUMENTS)
        split_index = rng.randint(0, len(arguments))
        functions = (
            {"name": "f", "arguments": arguments[:split_index]},
            {"arguments": arguments[split_index:]},
        )
        queues.append(
            [("tool_calls", [{"index": index, "function": function}]) for function in functions]
        )
    deltas = []
    while queues := [queue for queue in queues if queue]:
        selected = rng.sample(queues, min(len(queues), rng.randint(1, 2)))
        if len({queue[0][0] for queue in selected}) == len(selected):
            deltas.append(dict(queue.pop(0) for queue in selected))
    return deltas


@pytest.mark.parametrize("seed", range(40))
def test_all_dialects_return_same_response_streamed_and_unstreamed(gateway, vllm, faults, seed):
    rng = random.Random(seed)
    deltas = generate_random_deltas(rng)
    final_steps = (
        rng.choice([[], [], [], [Finish("length")], [Disconnect()], [ErrorFrame()]])
        if deltas
        else []
    )
    script = [*(Delta(delta) for delta in deltas), *final_steps]
    # The call that requests an answer after reasoning gets none.
    vllm.respond = lambda body: [] if body.get("continue_final_message") else script
    model = rng.choice([HOSTED, LITE])
    responses = {False: [], True: []}
    for dialect in DIALECTS:
        for stream in responses:
            faults.set_max_part_bytes(rng.choice([1, 7, 100, None]))
            options = {"model": model, "tools": ["f"], "limit": 500, "stream": stream}
            if final_steps and not isinstance(final_steps[0], Finish):
                response = dialect.post(gateway.create_client(), **options)
                assert (
                    dialect.assemble_stream(parse_sse_events(response)) is None
                    if stream
                    else response.is_server_error
                )
                continue
            responses[stream].append(dialect.send_request(gateway.create_client(), **options))
    for unstreamed, streamed in zip(responses[False], responses[True], strict=True):
        assert (unstreamed, streamed) == (responses[False][0], responses[True][0])
        if model == LITE and unstreamed.calls:  # a tier streams its text before the tool call
            streamed = type(streamed)(**vars(streamed) | {"text": ""})
        assert unstreamed == streamed
        assert unstreamed.reasoning == "".join(delta.get("reasoning", "") for delta in deltas)
        assert model == LITE or unstreamed.text == "".join(
            delta.get("content", "") for delta in deltas
        )
        assert unstreamed.completion_tokens == len(deltas)


@settings(max_examples=400)
@given(
    st.lists(st.text("ab", max_size=4)),
    st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=4),
)
def test_stop_string_match_is_independent_of_chunk_boundaries(chunks, stops):
    scanner, output = StopScanner(stops), ""
    for chunk in chunks:
        if scanner.match is None:
            output += scanner.scan_text(chunk)
    text = "".join(chunks)
    first_match = min(
        ((text.find(stop), stop) for stop in stops if stop in text), default=(None, None)
    )
    assert (output + scanner.flush_buffer(), scanner.match) == (
        text[: first_match[0]],
        first_match[1],
    )
