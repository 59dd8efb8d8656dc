"""Assembles tool calls from the backend's fragments."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from secrets import token_hex

from shannon_gateway.backends import CallFragment, Prompt, sanitize_tool_name
from shannon_gateway.conversation import ToolCall
from shannon_gateway.generation.message_normalizer import coerce_json_arguments, is_json_object


@dataclass(slots=True)
class _PendingCall:
    backend_id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ToolCallCollector:
    """Collects a response's tool calls, and returns only complete ones that the request allows."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._pending: list[_PendingCall] = []
        self._by_index: dict[int, _PendingCall] = {}

    def add_fragments(self, fragments: Sequence[CallFragment]) -> None:
        for fragment in fragments:
            call = self._get_or_create_call(fragment)
            call.name = call.name or fragment.name
            call.arguments.append(fragment.arguments)

    def _get_or_create_call(self, fragment: CallFragment) -> _PendingCall:
        call = self._by_index.get(fragment.index)
        if call is None or _is_new_call(fragment, call):
            call = self._by_index[fragment.index] = _PendingCall(fragment.id)
            self._pending.append(call)
        return call

    def drop_last_call(self) -> None:
        """Drop a truncated response's last call: vLLM closes its JSON, so it appears complete."""
        del self._pending[-1:]

    def build_calls(self, *, is_truncated: bool) -> list[ToolCall]:
        """Return the calls with new unique ids, since a backend's ids repeat across turns."""
        if not self._pending:
            return []
        original_names = {sanitize_tool_name(tool.name): tool.name for tool in self._prompt.tools}
        calls = []
        for call in self._pending:
            arguments = "".join(call.arguments)
            if call.name and (not is_truncated or is_json_object(arguments)):
                name = original_names.get(call.name, call.name)
                calls.append(
                    ToolCall(f"call_{token_hex(12)}", name, coerce_json_arguments(arguments))
                )
        return calls if self._prompt.parallel_tool_calls else calls[:1]


def _is_new_call(fragment: CallFragment, call: _PendingCall) -> bool:
    """Return whether `fragment` starts a new call rather than continuing `call`.

    Some servers use index 0 for every call. Others repeat the name in every fragment.
    """
    if not (fragment.name and call.name):
        return False
    if fragment.id:
        return fragment.id != call.backend_id
    is_complete = len(call.arguments) == 1 and is_json_object(call.arguments[0])
    return fragment.name != call.name or (is_complete and bool(fragment.arguments))
