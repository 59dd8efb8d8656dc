"""Generates seeded multi-turn conversations in each dialect's request format.

All content consists of unique markers such as `Q17Z`, so tests can locate it in a rendered prompt.
"""

import itertools
import json
import random
from dataclasses import dataclass, field, replace

from shannon_gateway.backends.families import get_model_family
from shannon_gateway.backends.prompt import build_completion_body
from shannon_gateway.config import BackendConfig
from shannon_gateway.conversation import Attachment, Image
from tests.api.dialects import HOSTED
from tests.fuzz.bodies import plan_request

DIALECTS = ["chat", "messages", "responses"]
IMAGE_URL = "https://example.com/picture.png"


@dataclass
class Call:
    id: str
    name: str
    arguments: dict


@dataclass
class Entry:
    role: str  # user, system, assistant or tool
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    call_id: str = ""
    has_image: bool = False


@dataclass
class Turn:
    """One request of a conversation, and the content that its prompt must contain."""

    plan: object
    markers: list
    results: list  # in the order of their calls
    reasoning: list  # of the current tool loop
    image_count: int
    follows_tool_results: bool  # no user message since the previous request


def build_backend_body(plan, tool_parser, reasoning_parser):
    """Return the backend request body for `plan`, with attachments replaced by a fixed image."""
    backend = BackendConfig(
        context_window=1, tool_parser=tool_parser, reasoning_parser=reasoning_parser
    )
    image = Image("image/png", "AAAA")
    messages = [
        replace(message, parts=[image if isinstance(p, Attachment) else p for p in message.parts])
        for message in plan.prompt.messages
    ]
    return build_completion_body(replace(plan.prompt, messages=messages), get_model_family(backend))


def build_plan(dialect, entries, tools=(), **fields):
    """Return the generation plan for `entries`. `tools` are (name, description, schema) tuples."""
    body = {"model": HOSTED} | _BODY_BUILDERS[dialect](entries, tools) | fields
    return plan_request(dialect, json.dumps(body).encode())[0]


class Conversation:
    """A random agent session.

    Unless `is_well_formed`, it has the anomalies that crashes, edits and compaction cause, such as
    missing and orphaned tool results.
    """

    def __init__(self, seed, *, is_well_formed, has_images=False):
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self._dialect = DIALECTS[seed % 3]
        self._has_reasoning = seed % 4 > 0
        self._is_well_formed = is_well_formed
        self._has_images = has_images
        self._entries, self._markers, self._results, self._reasoning = [], [], [], []
        self._tools = [self._generate_tool() for _ in range(self._random.randint(1, 3))]

    def generate_turns(self, count=5):
        if self._sample_bool(0.7):
            self._add_entry("system")
        if self._should_add_anomaly():
            self._add_assistant_entry(call_count=0)  # a greeting
        if not self._should_add_anomaly():
            self._add_entry("user")
        elif not self._entries:
            self._add_entry("system")
        follows_tool_results = False
        for _ in range(count):
            yield self._build_turn(follows_tool_results)
            follows_tool_results = self._add_round()
        if not self._is_well_formed:
            self._add_assistant_entry(call_count=self._random.randint(0, 1))
            yield self._build_turn(False)

    def _build_turn(self, follows_tool_results):
        fields = {} if self._has_reasoning else _NO_THINKING[self._dialect]
        plan = build_plan(self._dialect, self._entries, self._tools, **fields)
        image_count = sum(entry.has_image for entry in self._entries)
        lists = [*self._markers], [*self._results], [*self._reasoning]
        return Turn(plan, *lists, image_count, follows_tool_results)

    def _add_round(self):
        calls = self._add_assistant_entry(self._random.choice([0, 1, 1, 2, 3]))
        results = [
            Entry(
                "tool", self._generate_marker(), call_id=call.id, has_image=self._should_add_image()
            )
            for call in calls
            if not self._should_add_anomaly()
        ]
        self._results += [result.text for result in results]
        self._random.shuffle(results)
        if self._should_add_anomaly():
            self._add_entry("system")
        self._entries += results
        has_orphan = self._should_add_anomaly()
        if has_orphan:
            self._entries.append(Entry("tool", self._generate_marker(), call_id="GONE"))
        if self._sample_bool(0.4):
            self._add_entry("system")
        if has_user_message := not results or self._sample_bool(0.15):
            self._add_entry("user")
        if self._should_add_anomaly():
            self._entries.append(Entry("assistant"))
            self._add_entry("user")
            has_user_message = True
        if has_user_message or has_orphan:
            self._reasoning.clear()
        return not (has_user_message or has_orphan)

    def _add_assistant_entry(self, call_count):
        calls = [
            Call(
                f"C{next(self._numbers)}",
                self._random.choice(self._tools)[0],
                self._generate_arguments(),
            )
            for _ in range(call_count)
        ]
        text = self._generate_marker() if not calls or self._sample_bool(0.4) else ""
        reasoning = f"R{next(self._numbers)}Z" if self._has_reasoning else ""
        self._reasoning += [reasoning] if reasoning and calls else []
        self._entries.append(Entry("assistant", text, reasoning, calls))
        return calls

    def _add_entry(self, role):
        self._entries.append(
            Entry(
                role, self._generate_marker(), has_image=role == "user" and self._should_add_image()
            )
        )

    def _generate_arguments(self):
        values = [
            self._generate_marker,
            lambda: [self._generate_marker(), 1],
            lambda: {"K": self._generate_marker(), "N": None},
        ]
        return {f"P{n}": self._random.choice(values)() for n in range(self._random.randint(0, 3))}

    def _generate_tool(self):
        leaf = {"type": "string", "description": self._generate_marker()}
        nested = {"type": "object", "properties": {self._generate_marker(): leaf}}
        ref = {"$ref": "#/$defs/N"}
        first = self._random.choice(
            [ref, {"type": "array", "items": ref}, {"anyOf": [ref, {"type": "null"}]}, nested]
        )
        schema = {"type": "object", "properties": {"P0": first}, "$defs": {"N": nested}}
        name = (
            self._generate_marker()
            if self._sample_bool(0.7)
            else f"{'MCP.' * 20}{self._generate_marker()}"
        )
        return name, self._generate_marker() if self._sample_bool(0.7) else None, schema

    def _generate_marker(self):
        self._markers.append(f"Q{next(self._numbers)}Z")
        return self._markers[-1]

    def _should_add_image(self):
        return self._has_images and self._sample_bool(0.3)

    def _should_add_anomaly(self):
        return not self._is_well_formed and self._sample_bool(0.25)

    def _sample_bool(self, probability):
        return self._random.random() < probability


def _build_chat_body(entries, tools):
    def build_message(entry):
        image = {"type": "image_url", "image_url": {"url": IMAGE_URL}}
        content = [{"type": "text", "text": entry.text}, image] if entry.has_image else entry.text
        calls = [
            {"id": c.id, "type": "function", "function": _build_function_call(c)}
            for c in entry.calls
        ]
        return {
            "role": entry.role,
            "content": content,
            "reasoning_content": entry.reasoning,
            "tool_calls": calls,
            "tool_call_id": entry.call_id,
        }

    functions = [
        {"type": "function", "function": _build_function_definition(*tool)} for tool in tools
    ]
    return {"messages": [build_message(entry) for entry in entries], "tools": functions}


def _build_messages_body(entries, tools):
    def build_message(entry):
        blocks = [{"type": "thinking", "thinking": entry.reasoning}] if entry.reasoning else []
        blocks += [{"type": "text", "text": entry.text}] if entry.text else []
        blocks += [{"type": "image", "source": {"type": "url", "url": IMAGE_URL}}] * entry.has_image
        blocks += [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments}
            for c in entry.calls
        ]
        if entry.role != "tool":
            return {"role": entry.role, "content": blocks}
        result = {"type": "tool_result", "tool_use_id": entry.call_id, "content": blocks}
        return {"role": "user", "content": [result]}

    functions = [{"name": n, "description": d, "input_schema": schema} for n, d, schema in tools]
    return {"messages": [build_message(entry) for entry in entries], "tools": functions}


def _build_responses_body(entries, tools):
    def iter_items(entry):
        parts = [{"type": "input_text", "text": entry.text}]
        parts += [{"type": "input_image", "image_url": IMAGE_URL}] * entry.has_image
        if entry.reasoning:
            yield {
                "type": "reasoning",
                "summary": [{"type": "summary_text", "text": entry.reasoning}],
            }
        if entry.role == "tool":
            yield {"type": "function_call_output", "call_id": entry.call_id, "output": parts}
        elif entry.text or not entry.calls:
            yield {"role": entry.role, "content": parts}
        for call in entry.calls:
            yield {"type": "function_call", "call_id": call.id, **_build_function_call(call)}

    return {
        "input": [item for entry in entries for item in iter_items(entry)],
        "tools": [{"type": "function", **_build_function_definition(*tool)} for tool in tools],
        "store": False,
    }


def _build_function_call(call):
    arguments = json.dumps(call.arguments, separators=(",", ":"), ensure_ascii=False)
    return {"name": call.name, "arguments": arguments.replace("1000000000000000.0", "1e15")}


def _build_function_definition(name, description, schema):
    return {"name": name, "description": description, "parameters": schema}


_BODY_BUILDERS = {
    "chat": _build_chat_body,
    "messages": _build_messages_body,
    "responses": _build_responses_body,
}
_NO_THINKING = {
    "chat": {"reasoning_effort": "off"},
    "messages": {"thinking": {"type": "disabled"}},
    "responses": {"reasoning": {"effort": "none"}},
}


def assert_markers_rendered(turn, text, *, includes_reasoning):
    assert [marker for marker in turn.markers if marker not in text] == [], text
    assert sorted(turn.results, key=text.index) == turn.results, text
    if includes_reasoning:
        assert [marker for marker in turn.reasoning if marker not in text] == [], text


def build_expanding_plan(seed):
    """Return the plan of a small body that repeats something a dialect or template expands."""
    rng = random.Random(seed)
    indexes = range(rng.choice([1, 20, 120]))
    text = rng.choice(["", "X", "\n" * 40, '"\\' * 20, "日本語😀", "\x01\x7f" * 20, "\u0958" * 30])
    value = rng.choice([0, 1e15, True, [0] * 50, [1e15] * 20, {"A": {"B": text}}, text])
    leaf = rng.choice(
        [{}, {"type": "string", "description": text}, {"$ref": "#/$defs/D"}, {"K" * 200: value}]
    )
    schema = {
        "type": "object",
        "properties": {f"P{n}": leaf for n in indexes},
        "$defs": {"D": {"anyOf": [{"enum": [0] * 40}, {"type": "array", "items": {"$ref": "#"}}]}},
    }
    dialect, user = DIALECTS[seed % 3], Entry("user", text or "X")
    calls = [Call(f"{n}", "N" * rng.choice([1, 120]), {}) for n in indexes]
    match seed // 3 % 6:
        case 0:
            return build_plan(dialect, [user, Entry("assistant", "X", text)] * len(indexes))
        case 1:
            return build_plan(dialect, [user, Entry("assistant", calls=calls)])
        case 2:
            call = Call("C", "N", {f"{n}": value for n in indexes})
            return build_plan(dialect, [user, Entry("assistant", calls=[call])])
        case 3:
            return build_plan(dialect, [user], [(f"{n}", text, {}) for n in indexes])
        case 4:
            return build_plan(dialect, [user], [("N", text, schema)])
    if dialect == "chat":
        response_format = {"type": "json_schema", "json_schema": {"name": "N", "schema": schema}}
        return build_plan(dialect, [user], [("N", None, {})], response_format=response_format)
    if dialect == "messages":
        return build_plan(dialect, [user, *(Entry("tool", text, call_id="C") for _ in indexes)])
    custom = [{"type": "custom", "name": f"{n}"} for n in indexes]
    namespace = {"type": "namespace", "name": "N" * 128, "description": text, "tools": custom}
    body = {"model": HOSTED, "input": "X", "tools": [namespace], "store": False}
    return plan_request(dialect, json.dumps(body).encode())[0]
