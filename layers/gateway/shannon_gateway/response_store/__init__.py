"""Stored responses: encrypted S3 objects, which can be located and decrypted only with their id."""

from shannon_gateway.response_store.bucket import Bucket, BucketError
from shannon_gateway.response_store.encryption import Section
from shannon_gateway.response_store.history import (
    ANCESTOR_NOT_FOUND_REASON,
    NOT_FOUND_REASON,
    History,
    NewTurn,
    check_text_size,
    get_raw_input_items,
)
from shannon_gateway.response_store.store import ResponseNotFoundError, ResponseStore

__all__ = [
    "ANCESTOR_NOT_FOUND_REASON",
    "NOT_FOUND_REASON",
    "Bucket",
    "BucketError",
    "History",
    "NewTurn",
    "ResponseNotFoundError",
    "ResponseStore",
    "Section",
    "check_text_size",
    "get_raw_input_items",
]
