"""The stored form of a reservation or waiter, with all that another process needs to commit it.

DynamoDB bills every write by the size of the whole item, so a reservation is stored in about 27
bytes. Its map key is the usage record's id in base 64. Its value is one number, whose decimal
digits are, from the left:

    worst cost | max_tokens (6) | model (4) | key slot (2) | type (1 or 4) | lease (2)

The type encodes the kind and the endpoint. The nine pairs in `_SHORT_TYPES` take one digit, 0 to
8. Every other pair takes four: kind (1) | endpoint (2) | 9.
"""

import base64
import hashlib
import secrets
from typing import Literal, NamedTuple
from zlib import crc32

from shannon_gateway.ledger.records import USAGE_PREFIX, format_usage_id_prefix, get_arrival_seconds

LEASE_SECONDS = 85  # maximum; the expiry is rounded down to a multiple of the lease step
MAX_RESERVED_TOKENS = 999_999

# Billed by tokens, billed as one coder call, or a token count, which is free and has no record.
ReservationKind = Literal["tokens", "call", "count"]

_LEASE_STEP_SECONDS = 10  # counted from the request's arrival
_MAX_LEASE_STEPS = 99
# The indexes in these three tuples are stored. Append to the first two; never change the third.
_KINDS: tuple[ReservationKind, ...] = ("tokens", "call", "count")
_ENDPOINTS = (
    "/v1/chat/completions",
    "/v1/messages",
    "/v1/responses",
    "",  # none
    "/v1/embeddings",
    "/v1/rerank",
    "/v1/completions",
)
_SHORT_TYPES: tuple[tuple[ReservationKind, str], ...] = (
    *(("tokens", endpoint) for endpoint in _ENDPOINTS[:4]),
    *(("call", endpoint) for endpoint in _ENDPOINTS[:4]),
    ("count", ""),
)
_LONG_TYPE_MARKER = 9
_WORST_COST_DIGITS = 20  # with the other 18, DynamoDB's precision of 38 digits
# A record id ends in a hash tag of the client's request id, which cancellation searches for,
# followed by random bits.
_TAG_BITS, _RANDOM_BITS = 20, 22
_SUFFIX_BITS = _TAG_BITS + _RANDOM_BITS
_SUFFIX_DIGITS = 12


class StoredReservation(NamedTuple):
    lease_expires_at: int  # Unix time from which any process may recover the reservation
    kind: ReservationKind = "tokens"
    max_tokens: int = 0
    worst_cost: int = 0
    key_slot: int = 0
    model_code: int = 0
    endpoint: str = ""
    is_format_1: bool = False  # its map key is the full record id, not `encode_record_id`

    @property
    def calls(self) -> int:
        return int(self.kind == "call")


def compute_model_code(model: str) -> int:
    """Return a 4-digit hash of `model`, from which an `expired` record gets its model name."""
    return crc32(model.encode()) % 10**4


def compute_lease_expiry(now: float, record_id: str) -> int:
    """Return the expiry of a lease taken at `now`, in whole steps from the request's arrival."""
    arrived_at = get_arrival_seconds(record_id)
    steps = int(now + LEASE_SECONDS - arrived_at) // _LEASE_STEP_SECONDS
    return arrived_at + min(steps, _MAX_LEASE_STEPS) * _LEASE_STEP_SECONDS


def hash_request_id(request_id: str) -> str:
    return hashlib.sha256(request_id.encode(errors="replace")).hexdigest()[:16]


def generate_record_id(arrived_at: float, request_id: str) -> str:
    suffix = _compute_request_tag(request_id) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)
    return f"{format_usage_id_prefix(arrived_at)}{suffix:012x}"


def filter_by_request_id(record_ids: list[str], request_id: str) -> list[str]:
    """Return the `record_ids` tagged with `request_id`. One in 2**20 is a false positive."""
    tag = _compute_request_tag(request_id)
    return [
        record_id
        for record_id in record_ids
        if int(record_id[-_SUFFIX_DIGITS:], 16) >> _RANDOM_BITS == tag
    ]


def get_arrival_ms(record_id: str) -> int:
    return int(record_id[len(USAGE_PREFIX) : -_SUFFIX_DIGITS])


def encode_record_id(record_id: str) -> str:
    packed = get_arrival_ms(record_id) << _SUFFIX_BITS | int(record_id[-_SUFFIX_DIGITS:], 16)
    return base64.b64encode(packed.to_bytes(12)).decode().lstrip("A")


def decode_record_id(map_key: str) -> str:
    arrival_ms, suffix = divmod(
        int.from_bytes(base64.b64decode(map_key.rjust(16, "A"))), 1 << _SUFFIX_BITS
    )
    return f"{USAGE_PREFIX}{arrival_ms:013d}{suffix:012x}"


def pack_reservation(record_id: str, reservation: StoredReservation) -> str:
    """Encode `reservation` as a decimal number. Raise ValueError if a field overflows.

    The lease is in the lowest digits, so a renewal always increases the number.
    """
    lease_steps = (
        reservation.lease_expires_at - get_arrival_seconds(record_id)
    ) // _LEASE_STEP_SECONDS
    digits = (
        _format_field("worst_cost", reservation.worst_cost, _WORST_COST_DIGITS)
        + _format_field("max_tokens", reservation.max_tokens, 6)
        + _format_field("model_code", reservation.model_code, 4)
        + _format_field("key_slot", reservation.key_slot, 2)
        + _encode_type(reservation.kind, reservation.endpoint)
        + _format_field("lease_steps", lease_steps, 2)
    )
    return digits.lstrip("0") or "0"


def unpack_reservation(record_id: str, digits: str) -> StoredReservation:
    """Decode `digits` from `pack_reservation`. Raise ValueError for an unknown kind or endpoint."""
    rest, steps = divmod(int(digits), 100)
    rest, kind, endpoint = _decode_type(rest)
    rest, key_slot = divmod(rest, 100)
    rest, model = divmod(rest, 10**4)
    worst_cost, max_tokens = divmod(rest, 10**6)
    lease_expires_at = get_arrival_seconds(record_id) + steps * _LEASE_STEP_SECONDS
    return StoredReservation(
        lease_expires_at, kind, max_tokens, worst_cost, key_slot, model, endpoint
    )


def _format_field(name: str, value: int, digit_count: int) -> str:
    if not 0 <= value < 10**digit_count:
        raise ValueError(f"reservation {name}: expected 0 to {10**digit_count - 1}; got {value}")
    return str(value).zfill(digit_count)


def _encode_type(kind: ReservationKind, endpoint: str) -> str:
    if (kind, endpoint) in _SHORT_TYPES:
        return str(_SHORT_TYPES.index((kind, endpoint)))
    if endpoint not in _ENDPOINTS:
        raise ValueError(f"reservation endpoint: expected one of {_ENDPOINTS}; got {endpoint!r}")
    kind_digit = _format_field("kind_index", _KINDS.index(kind), 1)
    endpoint_digits = _format_field("endpoint_index", _ENDPOINTS.index(endpoint), 2)
    return f"{kind_digit}{endpoint_digits}{_LONG_TYPE_MARKER}"


def _decode_type(value: int) -> tuple[int, ReservationKind, str]:
    """Return `value` without its trailing type digits, and the kind and endpoint they encode."""
    rest, short_type = divmod(value, 10)
    if short_type != _LONG_TYPE_MARKER:
        return rest, *_SHORT_TYPES[short_type]
    rest, endpoint_index = divmod(rest, 100)
    rest, kind_index = divmod(rest, 10)
    if kind_index >= len(_KINDS) or endpoint_index >= len(_ENDPOINTS):
        raise ValueError(
            f"unknown reservation type: {kind_index=}, {endpoint_index=}; upgrade the gateway"
        )
    return rest, _KINDS[kind_index], _ENDPOINTS[endpoint_index]


def _compute_request_tag(request_id: str) -> int:
    return int(hash_request_id(request_id), 16) % (1 << _TAG_BITS)
