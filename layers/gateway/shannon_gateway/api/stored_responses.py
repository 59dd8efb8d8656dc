"""The operations on stored responses: continue, retrieve, list input items and delete.

This module is imported lazily, when a request first needs the store.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import orjson

from shannon_gateway import errors
from shannon_gateway.api.http_context import HttpContext
from shannon_gateway.conversation import Attachment, JsonObject, Request
from shannon_gateway.dialects import Renderer, responses
from shannon_gateway.dialects.responses import ResponsesRequest, get_input_items, ids, listing
from shannon_gateway.exact_json import parse_json
from shannon_gateway.ledger import Ledger
from shannon_gateway.observability import LogRecord
from shannon_gateway.response_store import (
    ANCESTOR_NOT_FOUND_REASON,
    NOT_FOUND_REASON,
    BucketError,
    History,
    NewTurn,
    ResponseNotFoundError,
    ResponseStore,
    Section,
    check_text_size,
    get_raw_input_items,
)

_RETRY_SECONDS = 1
# Storage is not billed, so its size is limited per charged balance token. An image or a file has
# far more bytes per token than text: the largest fits at 256 tokens and the lowest default price.
_FREE_BYTES = 64 * 2**10
_BYTES_PER_TOKEN = 2**10
_ATTACHMENT_BYTES_PER_TOKEN = 48 * 2**10


class StoredResponses:
    """Each `account_id` has been authenticated before the store is read or written for it."""

    def __init__(self, store: ResponseStore, ledger: Ledger) -> None:
        self._store = store
        self._ledger = ledger

    def parse_request(
        self, body: ResponsesRequest, account_id: str, log: LogRecord
    ) -> tuple[Request, Renderer]:
        if has_references := responses.has_stored_references(body):
            history = History(self._store, account_id)
            with _translate_bucket_errors(log):
                items, turn = history.load_conversation(body)
        else:
            items, turn = get_input_items(body), NewTurn(get_raw_input_items(body), [])
        store_response = (
            None if body.store is False else partial(self._store_response, turn, account_id, log)
        )
        request, renderer = responses.parse_items(body, items, store_response)
        if has_references:
            check_text_size(request)
        turn.attachment_bytes = sum(
            len(part.url)
            for message in request.messages
            for part in message.parts
            if isinstance(part, Attachment)
        )
        return request, renderer

    def retrieve_response(self, http_context: HttpContext, account_id: str) -> None:
        with self._resolve_path_secret(http_context) as secret:
            if http_context.parse_query().get("stream") == "true":
                raise errors.make_invalid_request_error(
                    "stream is not supported for a stored response"
                )
            sections = self._store.read_responses(account_id, {secret: Section.RESPONSE})[secret]
        output = orjson.Fragment(sections[Section.OUTPUT])
        http_context.send_json(parse_json(sections[Section.RESPONSE]) | {"output": output})

    def list_input_items(self, http_context: HttpContext, account_id: str) -> None:
        with self._resolve_path_secret(http_context) as secret:
            charge_reads = partial(self._ledger.charge_object_reads, account_id)
            items = History(self._store, account_id).iter_input_items(secret, charge_reads)
            http_context.send_json(listing.build_page(items, http_context.parse_query()))

    def delete_response(self, http_context: HttpContext, account_id: str) -> None:
        with self._resolve_path_secret(http_context) as secret:
            self._store.delete_response(account_id, secret)
        http_context.send_json(
            {"id": ids.format_response_id(secret), "object": "response.deleted", "deleted": True}
        )

    def _store_response(
        self, turn: NewTurn, account_id: str, log: LogRecord, response: JsonObject
    ) -> bool:
        """Store `response`. Return False if it is too large or the write fails.

        The client then still receives the response, with `store: false`.
        """
        secret = ids.parse_response_secret(response["id"])
        assert secret
        try:
            sections = turn.serialize_sections(response)
            cost = response["usage"]["balance_tokens"]
            if sum(map(len, sections)) > _calculate_max_stored_bytes(cost, turn.attachment_bytes):
                return False
            self._store.write_response(account_id, secret, sections)
        except Exception as error:  # the response is already billed, so it must not fail
            is_s3_error = isinstance(error, BucketError)
            log.store_error = str(error) if is_s3_error else type(error).__name__
            return False
        return True

    @contextmanager
    def _resolve_path_secret(self, http_context: HttpContext) -> Iterator[str]:
        """Yield the secret of the response id in the path. Convert a missing response to a 404."""
        response_id = http_context.path_parameters["id"]
        if (secret := ids.parse_response_secret(response_id)) is None:
            raise _make_response_not_found_error(response_id, NOT_FOUND_REASON)
        try:
            with _translate_bucket_errors(http_context.log_record):
                yield secret
        except ResponseNotFoundError as error:
            reason = NOT_FOUND_REASON if error.secret == secret else ANCESTOR_NOT_FOUND_REASON
            raise _make_response_not_found_error(response_id, reason) from None


def _calculate_max_stored_bytes(cost: int, attachment_bytes: int) -> int:
    paid_attachment_bytes = min(attachment_bytes, _ATTACHMENT_BYTES_PER_TOKEN * cost)
    return _FREE_BYTES + _BYTES_PER_TOKEN * cost + paid_attachment_bytes


def _make_response_not_found_error(response_id: str, reason: str) -> errors.ApiError:
    return errors.make_not_found_error(
        f"Response with id '{errors.truncate_text(response_id)}' not found. {reason}"
    )


@contextmanager
def _translate_bucket_errors(log: LogRecord) -> Iterator[None]:
    try:
        yield
    except BucketError as error:
        log.store_error = str(error)
        message = "Stored responses cannot be reached. Please retry."
        raise errors.make_unavailable_error("store", message, _RETRY_SECONDS) from None
