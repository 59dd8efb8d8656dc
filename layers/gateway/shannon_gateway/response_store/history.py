"""Reconstructs a request's conversation from stored responses, and serializes its new turn.

A response stores its own input and output, and the secrets of all its ancestors. So a chain of any
length is read in two batches, and deleting a response leaves no copy in its descendants.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import orjson

from shannon_gateway import errors
from shannon_gateway.conversation import MAX_JSON_VALUES, JsonObject, Request
from shannon_gateway.dialects import has_too_many_values, responses, validate_body
from shannon_gateway.dialects.responses import (
    Item,
    ItemReference,
    LocatedItems,
    MessageArray,
    RequestModel,
    ResponsesRequest,
    get_input_items,
    ids,
)
from shannon_gateway.exact_json import parse_json
from shannon_gateway.response_store.encryption import Section
from shannon_gateway.response_store.store import (
    ResponseNotFoundError,
    ResponseStore,
    make_history_too_large_error,
)

MAX_RESPONSES = 2_000  # per request
MAX_HISTORY_BYTES = 16 * 2**20
MAX_TEXT_BYTES = 6 * 2**20  # the prompt size limit; images are excluded, as they are downscaled
_TEXT_LIMIT = f"{MAX_TEXT_BYTES // 2**20} MiB of text"
_BASE64 = re.compile(rb':"(?:data:[ -!#-+\--~]{0,200},)?[\w+/=]{1024,}+"')
_SECTIONS: dict[ids.ItemDirection, Section] = {"output": Section.OUTPUT, "input": Section.INPUT}
_SIDE_ORDER: tuple[ids.ItemDirection, ...] = ("input", "output")
NOT_FOUND_REASON = "It was deleted, has expired, or was never stored for this account."
ANCESTOR_NOT_FOUND_REASON = "An earlier response of its conversation was deleted or has expired."


class _StoredItems(RequestModel):
    stored_items: MessageArray[Item]


@dataclass(slots=True)
class Chain:
    """A sequence of responses linked by `previous_response_id`, oldest first."""

    sections: dict[str, list[bytes]] = field(default_factory=dict)  # by secret

    @property
    def size_bytes(self) -> int:
        return sum(len(s[Section.INPUT]) + len(s[Section.OUTPUT]) for s in self.sections.values())


@dataclass(slots=True)
class NewTurn:
    """The input items and ancestor secrets that are stored with a response."""

    input: list[JsonObject]
    ancestors: list[str]
    attachment_bytes: int = 0  # of the conversation's images and files, as the client sent them

    def serialize_sections(self, response: JsonObject) -> list[bytes]:
        values = response["output"], self.input, self.ancestors, response | {"output": None}
        return [orjson.dumps(value) for value in values]


class History:
    """Reads stored conversations for one account."""

    def __init__(self, store: ResponseStore, account_id: str) -> None:
        self._store = store
        self._account_id = account_id

    def iter_input_items(
        self, secret: str, charge_reads: Callable[[int], None]
    ) -> Iterator[tuple[ids.ItemLocation, JsonObject]]:
        """Yield the input items of response `secret`, including its ancestors', oldest first."""
        stored = self._read_chain(secret, charge_reads).sections
        section_keys = [(name, side) for name in stored for side in _SIDE_ORDER][:-1]
        lists = _decode_item_lists([stored[name][_SECTIONS[side]] for name, side in section_keys])
        for (name, side), items in zip(section_keys, lists, strict=True):
            yield from (
                (ids.ItemLocation(name, side, index), item) for index, item in enumerate(items)
            )

    def _read_chain(
        self, secret: str, charge_reads: Callable[[int], None] = lambda _: None
    ) -> Chain:
        newest = self._store.read_responses(self._account_id, {secret: Section.ANCESTORS})
        ancestors = dict.fromkeys(orjson.loads(newest[secret][Section.ANCESTORS]), Section.INPUT)
        charge_reads(len(ancestors))
        return Chain(
            self._store.read_responses(self._account_id, ancestors, MAX_HISTORY_BYTES) | newest
        )

    def load_conversation(self, request: ResponsesRequest) -> tuple[LocatedItems, NewTurn]:
        """Return the full conversation of `request`, with references resolved, and its new turn."""
        items, raw_items = get_input_items(request), get_raw_input_items(request)
        chain = self._read_previous_chain(request.previous_response_id)
        references = {
            index: i.id for index, (_, i) in enumerate(items) if isinstance(i, ItemReference)
        }
        referenced = self._read_referenced_items(
            list(references.values()), MAX_HISTORY_BYTES - chain.size_bytes
        )
        chain_sections = [
            s[_SECTIONS[side]] for s in chain.sections.values() for side in _SIDE_ORDER
        ]
        lists = _decode_item_lists(
            [*chain_sections, b"[%b]" % b",".join(referenced)], _serialize_request(request)
        )
        values = [item for members in lists for item in members]
        stored_items = validate_body({"stored_items": values}, _StoredItems).stored_items
        past_count = len(stored_items) - len(references)
        for stored_index, index in enumerate(references, past_count):
            items[index], raw_items[index] = (
                (items[index][0], stored_items[stored_index]),
                values[stored_index],
            )
        earlier = [
            (f"stored_items[{index}]", item) for index, item in enumerate(stored_items[:past_count])
        ]
        return earlier + items, NewTurn(raw_items, list(chain.sections))

    def _read_previous_chain(self, response_id: str | None) -> Chain:
        if response_id is None:
            return Chain()
        if (secret := ids.parse_response_secret(response_id)) is None:
            raise responses.make_previous_response_not_found_error(response_id, NOT_FOUND_REASON)
        try:
            chain = self._read_chain(secret)
        except ResponseNotFoundError as error:
            reason = NOT_FOUND_REASON if error.secret == secret else ANCESTOR_NOT_FOUND_REASON
            raise responses.make_previous_response_not_found_error(response_id, reason) from None
        _check_response_count(len(chain.sections))
        if chain.size_bytes > MAX_HISTORY_BYTES:
            raise make_history_too_large_error(MAX_HISTORY_BYTES)
        return chain

    def _read_referenced_items(self, item_ids: list[str], available_bytes: int) -> list[bytes]:
        """Return the JSON of each of `item_ids`. A repeated id counts again toward the limit."""
        locations = {item_id: _require_item_location(item_id) for item_id in item_ids}
        last_sections: dict[str, Section] = {}
        by_list: dict[tuple[str, Section], list[str]] = {}
        for item_id, location in locations.items():
            section = _SECTIONS[location.direction]
            last_sections[location.secret] = max(
                section, last_sections.get(location.secret, section)
            )
            by_list.setdefault((location.secret, section), []).append(item_id)
        _check_response_count(len(last_sections))
        try:
            stored = self._store.read_responses(self._account_id, last_sections, MAX_HISTORY_BYTES)
        except ResponseNotFoundError as error:
            missing_id = next(
                name for name, location in locations.items() if location.secret == error.secret
            )
            raise responses.make_item_not_found_error(missing_id, NOT_FOUND_REASON) from None
        found = {}
        for (secret, section), names in by_list.items():
            members = parse_json(stored[secret][section])
            for name in names:
                if locations[name].index >= len(members):
                    raise responses.make_item_not_found_error(name, NOT_FOUND_REASON)
                found[name] = orjson.dumps(members[locations[name].index])
        if sum(len(found[item_id]) for item_id in item_ids) > available_bytes:
            raise make_history_too_large_error(MAX_HISTORY_BYTES)
        return [found[item_id] for item_id in item_ids]


def get_raw_input_items(request: ResponsesRequest) -> list[JsonObject]:
    if isinstance(request.input, str):
        return [{"role": "user", "content": request.input}]
    return list(request.input_as_sent or ())


def _serialize_request(request: ResponsesRequest) -> bytes:
    """Return the JSON of every field of `request` that stays in memory with its stored items."""
    values = [value for name, value in request if name not in ("input", "tools")]  # see *_as_sent
    return orjson.dumps(values, default=dict)


def _decode_item_lists(lists: list[bytes], request_json: bytes = b"") -> list[list[JsonObject]]:
    """Parse the JSON `lists`, after checking them and `request_json` against the body limits.

    Parsed text needs up to four times its serialized size in memory.
    """
    _check_conversation_size(b",".join([*lists, request_json]))
    return [parse_json(items) for items in lists]


def _check_conversation_size(data: bytes) -> None:
    if has_too_many_values(data):
        raise _make_conversation_too_large_error(f"{MAX_JSON_VALUES:,} JSON values")
    if len(data) > MAX_TEXT_BYTES:
        media_bytes = sum(found.end() - found.start() for found in _BASE64.finditer(data))
        if len(data) - media_bytes > MAX_TEXT_BYTES:
            raise _make_conversation_too_large_error(_TEXT_LIMIT)


def check_text_size(request: Request) -> None:
    """Raise a 413 if the text of `request` exceeds `MAX_TEXT_BYTES`, before planning copies it.

    The check before parsing cannot distinguish media from text that resembles base64.
    """
    size = len(orjson.dumps([request.tools, request.json_format]))
    for message in request.messages:
        size += len(message.reasoning) + sum(len(call.arguments) for call in message.tool_calls)
        size += sum(len(part) for part in message.parts if isinstance(part, str))
    if size > MAX_TEXT_BYTES:
        raise _make_conversation_too_large_error(_TEXT_LIMIT)


def _make_conversation_too_large_error(limit: str) -> errors.ApiError:
    return errors.make_too_large_error(
        f"With its stored items, a conversation may contain at most {limit}"
    )


def _require_item_location(item_id: str) -> ids.ItemLocation:
    if (location := ids.parse_item_location(item_id)) is None:
        raise responses.make_item_not_found_error(item_id, NOT_FOUND_REASON)
    return location


def _check_response_count(response_count: int) -> None:
    if response_count > MAX_RESPONSES:
        raise errors.make_too_large_error(
            f"A request may continue or refer to at most {MAX_RESPONSES:,} stored responses; "
            f"this one needs {response_count:,}"
        )
