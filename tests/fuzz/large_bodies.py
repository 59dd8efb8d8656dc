"""Large request bodies: agent conversations, worst cases for memory, and over-limit cases."""

import json
from functools import partial

from shannon_gateway.config.environment import LAMBDA_PAYLOAD_BYTES
from shannon_gateway.conversation import MAX_JSON_VALUES
from shannon_gateway.dialects.body import MAX_LONE_SURROGATES
from tests.api.dialects import CHAT, HOSTED, MESSAGES, RESPONSES, TEXT_ONLY
from tests.fuzz.bodies import SEEDS
from tests.media.files import make_data_url, make_noise_image, save_to_bytes

_MAX_EVENT_BYTES = LAMBDA_PAYLOAD_BYTES - 100_000
_FILL = "FILL"
_WIDE = "\N{GRINNING FACE}"  # forces four bytes per character in a Python string
_VALUE_COUNT = MAX_JSON_VALUES - 1000


def fill_body(body, unit="a", end=_WIDE):
    """Serialize `body`, replacing "FILL" with repeats of `unit` up to `_MAX_EVENT_BYTES`."""
    text = json.dumps({"model": HOSTED} | body, separators=(",", ":"))
    count = (_MAX_EVENT_BYTES - _measure_escaped_bytes(text)) // _measure_escaped_bytes(unit)
    return text.replace(_FILL, unit * count + end)


def make_conversation(name, turn_count):
    """Return an agent's request body of `turn_count` tool calls, each with a 4 KB result."""
    call = {"id": "c", "call_id": "c", "name": "f", "arguments": '{"path": "a.css"}'}
    text = 'p { content: "\N{RIGHTWARDS ARROW}"; }\n' * 160
    turn = {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": call}]},
            {"role": "tool", "tool_call_id": "c", "content": text},
        ],
        "messages": [
            {"role": "assistant", "content": [call | {"type": "tool_use", "input": {"a": "b"}}]},
            *_make_tool_result(text),
        ],
        "responses": [
            call | {"type": "function_call"},
            {"type": "function_call_output", "call_id": "c", "output": text},
        ],
    }[name]
    field = "input" if name == "responses" else "messages"
    return json.dumps(
        json.loads(SEEDS[name]) | {field: _make_user_messages("Hi") + turn * turn_count}
    )


def _measure_escaped_bytes(text):
    return len(json.dumps(text, ensure_ascii=False).encode()) - 2


def _make_user_messages(content):
    return [{"role": "user", "content": content}]


def _make_text_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def _make_nested_objects():
    """Return about `_VALUE_COUNT` nested objects, the JSON value that uses the most memory."""
    nested = json.loads('{"":' * 100 + "0" + "}" * 100)
    return {"anyOf": [nested] * (_VALUE_COUNT // 101)}


def _make_tool_call_messages(arguments, call_count=1):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    return [*_make_user_messages("Hi"), {"role": "assistant", "tool_calls": [call] * call_count}]


def _make_tools_with_refs():
    """Return tools whose schemas change at every level when `$ref` is inlined."""
    nested = json.loads('{"not":' * 100 + '{"$ref":"#"}' + "}" * 100)
    schema = {"type": "object", "anyOf": [{"$ref": "#/not"}] * 9, "not": nested}
    tool = {"type": "function", "parameters": schema}
    return [tool | {"name": f"f{number}"} for number in range(2000)]


def _make_tool_result(content):
    return _make_user_messages([{"type": "tool_result", "tool_use_id": "c", "content": content}])


def _make_image_part():
    url = make_data_url(
        save_to_bytes(make_noise_image(1, (1150, 1150)), "PNG", compress_level=0), "image/png"
    )
    return {"type": "image_url", "image_url": {"url": url}}


def _make_tool(schema):
    return {"type": "function", "name": "f", "description": _FILL, "parameters": schema}


def _make_chat_case(content=_FILL, *fill_arguments, **fields):
    return CHAT.path, partial(
        fill_body, {"messages": _make_user_messages(content)} | fields, *fill_arguments
    )


def _make_messages_case(turns, **fields):
    return MESSAGES.path, partial(fill_body, {"messages": turns} | fields)


def _make_responses_case(*fill_arguments, **fields):
    return RESPONSES.path, partial(
        fill_body, {"input": "Hi", "stream": True} | fields, *fill_arguments
    )


def make_worst_cases():
    """Return {name: (expected status, path, body factory)}."""
    objects, half_count, third_count = _make_nested_objects(), _VALUE_COUNT // 2, _VALUE_COUNT // 3
    tool_use = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": _FILL, "b": objects}}
    images = [{"type": "input_image", "image_url": ""}] * third_count
    output = {"type": "function_call_output", "call_id": "c", "output": images}
    reasoning = {"type": "reasoning", "summary": [{"text": "ab"}] * half_count + [{"text": _FILL}]}
    text_format = {"format": {"type": "json_schema", "schema": objects}}
    array_arguments = _make_tool_call_messages(f'{{"a":[{_FILL}]}}')
    system = f"x-anthropic-billing-header:\n {_FILL}"
    return {
        "one wide character": (200, *_make_chat_case(_make_text_parts("a", _FILL))),
        "wide system text": (200, *_make_messages_case(_make_user_messages("a"), system=system)),
        "wide arguments": (200, *_make_chat_case(messages=_make_tool_call_messages(_FILL))),
        "wide tool input": (
            200,
            *_make_messages_case([{"role": "assistant", "content": [tool_use]}]),
        ),
        "escapes": (200, *_make_chat_case(_FILL, r"\n,")),
        "lone surrogates": (200, *_make_chat_case("\ud83d" * MAX_LONE_SURROGATES + _FILL)),
        "many small values": (200, *_make_chat_case(x=objects)),
        "values inside arguments": (
            200,
            *_make_chat_case("", "[[[[[[[[]]]]]]]],", "0", messages=array_arguments),
        ),
        "many messages": (
            200,
            *_make_chat_case(
                messages=_make_user_messages(_make_text_parts("a")) * 49_000
                + _make_user_messages(_FILL)
            ),
        ),
        "many parts": (
            413,
            *_make_messages_case(
                _make_tool_result([{"type": "x"}] * half_count + _make_text_parts(_FILL))
            ),
        ),
        "many images": (
            413,
            *_make_responses_case(model=TEXT_ONLY, instructions=_FILL, input=[output]),
        ),
        "many reasoning summaries": (200, *_make_responses_case(input=[reasoning])),
        "echoed tools": (200, *_make_responses_case(tools=[_make_tool(objects)])),
        "echoed format": (200, *_make_responses_case(x=_FILL, text=text_format)),
        "schema in prompt and enforced": (
            413,
            *_make_responses_case(instructions=_FILL, text=text_format),
        ),
        "references": (200, *_make_responses_case(x=_FILL, tools=_make_tools_with_refs())),
        "calls with no result": (
            413,
            *_make_chat_case(messages=_make_tool_call_messages("", _VALUE_COUNT // 5), x=_FILL),
        ),
        "echoed line breaks": (200, *_make_responses_case("\x85", instructions=_FILL)),
        "an image": (200, *_make_chat_case([_make_image_part()], x=_FILL)),
        "one token per byte": (200, CHAT.counting_path, _make_chat_case()[1]),
    }


def make_over_limit_cases():
    """Return {name: (expected status, expected error text, path, body factory)}."""
    custom = [{"type": "custom", "name": f"{number}"} for number in range(2000)]
    namespaces = [{"type": "namespace", "name": f"{n}", "tools": custom} for n in range(49)]
    turns = _make_user_messages("a") * 99_000 + _make_user_messages(_FILL)
    return {
        "values": (413, "300,000", CHAT.path, lambda: "[" + "{}," * 2_000_000 + "0]"),
        "strings": (413, "300,000", CHAT.path, lambda: "[" + '"a",' * 590_000 + "0]"),
        "depth": (400, "128 deep", CHAT.path, lambda: "[" * _VALUE_COUNT),
        "messages": (413, "50,000", *_make_messages_case(turns)),
        "input items": (413, "50,000", *_make_responses_case(input=turns)),
        "tools": (413, "2,000", *_make_chat_case(tools=[{"type": "x"}] * 149_000)),
        "namespaced tools": (413, "2,000", *_make_responses_case(input=_FILL, tools=namespaces)),
        "stop string": (400, "1,024", *_make_chat_case("a", stop=_FILL)),
        "lone surrogates": (400, "surrogate", *_make_chat_case(_FILL, r"\ud83d")),
        "wrong types": (422, "stop[0]", *_make_chat_case(stop=[0] * _VALUE_COUNT)),
    }
