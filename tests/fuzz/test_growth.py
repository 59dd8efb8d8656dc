"""The work on a request's schemas and history grows linearly with its size.

Most cases run from the body's bytes to the backend's body, for every model family. Work is the
number of Python lines executed, which does not depend on the machine. That misses loops in C, so
the cases that are designed to provoke one also compare CPU times, with a wide margin.
"""

import gc
import json
import random
import sys
import time
from functools import partial

import pytest

from shannon_gateway.backends.forced_call import build_forced_call_fields
from shannon_gateway.backends.prompt import build_completion_body
from tests.fuzz.bodies import _FAMILIES, _resolve_attachments, plan_request

USER_MESSAGE = {"role": "user", "content": "Hi"}
STRING = {"type": "string"}


def spell_ref(name, rng):
    return {"$ref": "#/$defs/" + "".join(rng.choice([c, f"%{ord(c):02x}"]) for c in name)}


def build_schema_body(schema):
    function = {"name": "f", "parameters": schema, "strict": True}
    return "chat", {
        "messages": [USER_MESSAGE],
        "tools": [{"type": "function", "function": function}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    }


def build_ref_spellings(size, rng):
    name = "definition_with_many_spellings"
    properties = {f"p{index}": spell_ref(name, rng) for index in range(size)}
    definitions = {name: {"anyOf": [STRING] * 3 * size}}
    return build_schema_body({"anyOf": [{"properties": properties}], "$defs": definitions})


def build_nested_targets(size, rng):
    """Each reference targets a different level above one long union."""
    depth, schema = size // 4, {"anyOf": [STRING] * 5 * size}
    for _ in range(depth):
        schema = {"anyOf": [schema]}
    refs = {
        f"p{n}": {"$ref": "#/$defs/A" + "/anyOf/0" * n} for n in rng.sample(range(depth), depth)
    }
    return build_schema_body({"properties": refs, "$defs": {"A": schema}})


def build_random_schema(size, rng):
    def generate_schema(depth):
        if depth == 0:
            ref = spell_ref(f"definition{rng.randrange(size)}", rng)
            leaves = [{"pattern": "(?=a)", "format": "x"}, {"uniqueItems": True}, {"allOf": [ref]}]
            # Mostly references, so that inlining reaches its size limit at every `size`.
            return rng.choice([ref] * 12 + [STRING, *leaves])
        children = [generate_schema(depth - 1) for _ in range(2)]
        unions = [{keyword: children} for keyword in ("anyOf", "oneOf", "allOf", "prefixItems")]
        return rng.choice([*unions, {"properties": dict(zip("ab", children, strict=True))}])

    definitions = {f"definition{index}": generate_schema(1) for index in range(size)}
    return build_schema_body(
        {"oneOf": [generate_schema(1) for _ in range(size)], "$defs": definitions}
    )


def build_chat_history(size, rng):
    """One turn with many calls and results, between runs of every kind of message."""

    def generate_call():
        function = {"name": "a.b", "arguments": rng.choice(["{}", "{"])}
        return {"id": f"c{rng.randrange(size)}", "function": function}

    def generate_result():
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
        content = rng.choice(["Done", [image]])
        return {"role": "tool", "tool_call_id": f"c{rng.randrange(size)}", "content": content}

    generators = [
        lambda: {"role": "assistant", "content": "a", "tool_calls": [generate_call()]},
        generate_result,
        lambda: {"role": "system", "content": "x-anthropic-billing-header: a\nRule"},
        lambda: {"role": "user", "content": "<system-reminder>a</system-reminder>"},
    ]
    runs = [generate() for generate in generators for _ in range(size)]
    return "chat", {"messages": runs + [rng.choice(generators)() for _ in range(size)]}


def build_messages_history(size, rng):
    blocks = [
        {"type": "text", "text": "a", "citations": [{}]},
        {"type": "thinking", "thinking": "a"},
        {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 2**70}},
        {"type": "code_execution_tool_result", "content": [{"type": "base64"}]},
    ]
    changes = [
        {"type": kind, "tool": {"definition": {"name": f"f{index}", "input_schema": {}}}}
        for index in range(size)
        for kind in rng.sample(["tool_addition", "tool_removal"], 2)
    ]
    results = [{"type": "tool_result", "tool_use_id": "c", "content": "a"}] * size
    turns = [
        {"role": "system", "content": changes},
        {"role": "assistant", "content": rng.sample(blocks * size, len(blocks) * size)},
        {"role": "user", "content": results},
    ]
    return "messages", {"messages": [USER_MESSAGE, *turns]}


def build_responses_history(size, rng):
    items = [
        {"type": "function_call", "call_id": "c", "name": "f", "namespace": "n"},
        {"type": "function_call_output", "call_id": "c", "output": "a"},
        {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}},
        {"type": "reasoning", "summary": [{"text": "a"}]},
        {"type": "mcp_call", "output": {"a": ["b"]}},
    ]
    return "responses", {"input": rng.sample(items * size, len(items) * size)}


def build_namespace_changes(size, rng):
    group = {"type": "namespace", "name": "n"}
    tools = [{"type": "custom", "name": f"f{index}"} for index in range(size)]
    updates = [
        {"remove": [group] * 4, rng.choice(["add", "replace"]): [{"reference": group}] * 4}
        for _ in range(size // 2)
    ]
    return "responses", {
        "input": [USER_MESSAGE, *({"type": "configuration_update", "tools": u} for u in updates)],
        "tools": [group | {"tools": tools}],
        "tool_choice": {"type": "allowed_tools", "tools": [group] * size},
    }


def build_repeated_markup(size, rng):
    """Long strings on which a regular expression could backtrack."""
    units = ["<system-reminder>", "</system-reminder>", '" ', " ", "1e", "(?<", "\u0301", "%41"]
    text = "".join(unit * size for unit in rng.sample(units, len(units)))
    call = {"id": "c", "function": {"name": "f", "arguments": json.dumps({"a": text})}}
    reminder = {"role": "user", "content": f"<system-reminder>{text}."}
    name, body = build_schema_body({"pattern": text, "$ref": f"#/{text}"})
    return name, body | {"messages": [{"role": "assistant", "tool_calls": [call]}, reminder]}


def rewrite_request(name, data):
    prompt = plan_request(name, data)[0].prompt
    prompt.messages = [_resolve_attachments(message) for message in prompt.messages]
    for family in _FAMILIES:
        body = build_completion_body(prompt, family)
    build_forced_call_fields(body.get("tools", []), "required")


def count_lines(call):
    line_count = 0

    def trace_event(_frame, _event, _argument):
        nonlocal line_count
        line_count += 1
        return trace_event

    previous_trace = sys.gettrace()
    sys.settrace(trace_event)
    try:
        call()
    finally:
        sys.settrace(previous_trace)
    return line_count


def measure_cpu_seconds(call):
    durations = []
    gc.disable()
    try:
        for _ in range(3):
            start = time.thread_time()
            call()
            durations.append(time.thread_time() - start)
    finally:
        gc.enable()
    return min(durations)


def calculate_growth(measure, process_request, build_body, sizes, seed):
    """Return the ratio of the work per byte at the second of `sizes` to that at the first."""
    work_per_byte = []
    for size in sizes:
        name, body = build_body(size, random.Random(seed))
        data = json.dumps(body).encode()
        if not work_per_byte:
            process_request(name, data)  # builds the validators
        work_per_byte.append(measure(partial(process_request, name, data)) / len(data))
    return work_per_byte[1] / work_per_byte[0]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("build_body", "process_request", "sizes"),
    [
        # Only planning, since the later linear steps would hide a quadratic one.
        (build_ref_spellings, plan_request, (24, 240)),
        (build_nested_targets, plan_request, (32, 224)),
        (build_namespace_changes, plan_request, (24, 480)),
        (build_random_schema, rewrite_request, (12, 72)),
        (build_chat_history, rewrite_request, (12, 96)),
        (build_messages_history, rewrite_request, (12, 96)),
        (build_responses_history, rewrite_request, (12, 96)),
    ],
)
def test_line_count_grows_linearly(build_body, process_request, sizes, seed):
    assert calculate_growth(count_lines, process_request, build_body, sizes, seed) < 1.5


@pytest.mark.parametrize("build_body", [build_namespace_changes, build_repeated_markup])
def test_cpu_time_grows_linearly(build_body):
    assert calculate_growth(measure_cpu_seconds, rewrite_request, build_body, (50, 2000), 0) < 3
