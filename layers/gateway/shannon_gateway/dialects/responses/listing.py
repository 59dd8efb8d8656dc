"""Builds the pages of `GET /v1/responses/{id}/input_items`."""

from collections.abc import Iterable, Mapping

from shannon_gateway import errors
from shannon_gateway.conversation import JsonObject
from shannon_gateway.dialects.responses import ids
from shannon_gateway.dialects.responses.items import infer_item_type

MAX_LIMIT = 100
DEFAULT_LIMIT = 20


def build_page(
    items: Iterable[tuple[ids.ItemLocation, JsonObject]], query: Mapping[str, str]
) -> JsonObject:
    """Return the page of `items` that `query` selects. `items` must be ordered oldest first."""
    limit, order = query.get("limit", str(DEFAULT_LIMIT)), query.get("order", "desc")
    if limit not in map(str, range(1, MAX_LIMIT + 1)):
        raise errors.make_invalid_request_error(
            f"limit: expected a number from 1 to {MAX_LIMIT}; got '{errors.truncate_text(limit)}'"
        )
    if order not in ("asc", "desc"):
        raise errors.make_invalid_request_error(
            f"order: expected asc or desc; got '{errors.truncate_text(order)}'"
        )
    items_by_id = _index_by_id(items)
    item_ids = list(items_by_id) if order == "asc" else list(reversed(items_by_id))
    if (after := query.get("after")) is not None:
        if after not in items_by_id:
            raise errors.make_invalid_request_error(
                f"after: no item has the id '{errors.truncate_text(after)}'"
            )
        item_ids = item_ids[item_ids.index(after) + 1 :]
    page_ids = item_ids[: int(limit)]
    return {
        "object": "list",
        "data": [_normalize_item(item_id, items_by_id[item_id]) for item_id in page_ids],
        "first_id": page_ids[0] if page_ids else None,
        "last_id": page_ids[-1] if page_ids else None,
        "has_more": len(item_ids) > len(page_ids),
    }


def _index_by_id(items: Iterable[tuple[ids.ItemLocation, JsonObject]]) -> dict[str, JsonObject]:
    """Return `items` by id, replacing any id that is missing, duplicated or not gateway-issued."""
    items_by_id: dict[str, JsonObject] = {}
    for location, item in items:
        item_id = item.get("id")
        if (
            not isinstance(item_id, str)
            or item_id in items_by_id
            or not ids.parse_item_location(item_id)
        ):
            item_id = ids.format_item_id(infer_item_type(item), location)
        items_by_id[item_id] = item
    return items_by_id


def _normalize_item(item_id: str, item: JsonObject) -> JsonObject:
    """Return `item` with request shorthands expanded, as the SDKs' types require."""
    normalized = item | {"id": item_id, "type": infer_item_type(item)}
    normalized["status"] = item.get("status") or "completed"
    if normalized["type"] == "message" and isinstance(text := item["content"], str):
        is_assistant = item["role"] == "assistant"
        part = (
            {"type": "output_text", "annotations": []} if is_assistant else {"type": "input_text"}
        )
        normalized["content"] = [{**part, "text": text}]
    return normalized
