"""The stored form of a reservation: earlier releases' values, round trips and range checks."""

import json
import random
from pathlib import Path
from typing import get_args

import pytest

from shannon_gateway import dialects
from shannon_gateway.ledger import reservation_codec
from shannon_gateway.ledger.account_codec import decode_account
from shannon_gateway.ledger.reservation_codec import (
    ReservationKind,
    StoredReservation,
    compute_model_code,
    pack_reservation,
    unpack_reservation,
)

RECORD_ID = "use_172804320000602fa642a127a"
ARRIVAL_TIME = 1_728_043_200
ENDPOINTS = [
    *(path for path, _ in dialects.DIALECT_PATHS.values()),
    *("", "/v1/embeddings", "/v1/rerank", "/v1/completions"),
]
# The output of commit 00e48f6's `pack_reservation`, for each of its nine types.
STORED_VALUES = {
    "900000400123400008": StoredReservation(
        1728043280, "tokens", 400, 900, 0, 1234, "/v1/chat/completions"
    ),
    "901000401123512109": StoredReservation(
        1728043290, "tokens", 401, 901, 12, 1235, "/v1/messages"
    ),
    "902000402123624210": StoredReservation(
        1728043300, "tokens", 402, 902, 24, 1236, "/v1/responses"
    ),
    "1000000000000000999999999999399": StoredReservation(
        1728044190, "tokens", 999999, 1000000000000000, 99, 9999, ""
    ),
    "123848412": StoredReservation(1728043320, "call", 0, 0, 48, 1238, "/v1/chat/completions"),
    "123960513": StoredReservation(1728043330, "call", 0, 0, 60, 1239, "/v1/messages"),
    "124072614": StoredReservation(1728043340, "call", 0, 0, 72, 1240, "/v1/responses"),
    "124184715": StoredReservation(1728043350, "call", 0, 0, 84, 1241, ""),
    "124296816": StoredReservation(1728043360, "count", 0, 0, 96, 1242, ""),
}


@pytest.mark.parametrize(("value", "expected"), STORED_VALUES.items())
def test_format_2_values_keep_their_encoding(value, expected):
    assert unpack_reservation(RECORD_ID, value) == expected
    assert pack_reservation(RECORD_ID, expected) == value


def test_format_1_values_decode():
    items = json.loads(Path(__file__).with_name("format_1.json").read_text())["items"]
    [item] = [item for item in items if item.get("holds", {}).get("M")]
    account = decode_account(item)
    lite_code, coder_code = (
        compute_model_code("shannon-1.6-lite"),
        compute_model_code("shannon-coder-1"),
    )
    assert list(account.reservations.values()) == [
        StoredReservation(
            1728043771, "tokens", 400, 900, 0, lite_code, "/v1/chat/completions", True
        ),
        StoredReservation(1728043771, "call", 0, 0, 0, coder_code, "/v1/chat/completions", True),
        StoredReservation(
            1728043771, "tokens", 100, 200, 0, lite_code, "/v1/chat/completions", True
        ),
    ]
    assert account.pending_entries["topup#payment-2"].record.amount == 50


@pytest.mark.parametrize(
    ("kind", "endpoint", "value"),
    [
        ("tokens", "/v1/embeddings", "900000400123407004908"),
        ("call", "/v1/rerank", "900000400123407105908"),
        ("count", "/v1/completions", "900000400123407206908"),
    ],
)
def test_other_endpoints_take_four_type_digits(kind, endpoint, value):
    reservation = StoredReservation(ARRIVAL_TIME + 80, kind, 400, 900, 7, 1234, endpoint)
    assert pack_reservation(RECORD_ID, reservation) == value


def test_random_reservations_round_trip_with_100_endpoints(monkeypatch):
    known_endpoints = reservation_codec._ENDPOINTS
    extra_endpoints = [f"/v1/extra-{index}" for index in range(len(known_endpoints), 100)]
    monkeypatch.setattr(reservation_codec, "_ENDPOINTS", (*known_endpoints, *extra_endpoints))
    generator = random.Random(0)

    def draw_field(digit_count):
        return generator.choice((0, 10**digit_count - 1, generator.randrange(10**digit_count)))

    for _ in range(5000):
        reservation = StoredReservation(
            lease_expires_at=ARRIVAL_TIME + 10 * generator.randrange(99),
            kind=generator.choice(get_args(ReservationKind)),
            max_tokens=draw_field(6),
            worst_cost=draw_field(20),
            key_slot=draw_field(2),
            model_code=draw_field(4),
            endpoint=generator.choice(generator.choice((ENDPOINTS, extra_endpoints))),
        )
        value = pack_reservation(RECORD_ID, reservation)
        renewed = reservation._replace(lease_expires_at=reservation.lease_expires_at + 10)
        assert unpack_reservation(RECORD_ID, value) == reservation
        assert len(value) <= 38  # DynamoDB's precision
        assert int(pack_reservation(RECORD_ID, renewed)) == int(value) + 1


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("worst_cost", 10**20, "worst_cost"),
        ("worst_cost", -1, "worst_cost"),
        ("max_tokens", 10**6, "max_tokens"),
        ("max_tokens", -1, "max_tokens"),
        ("model_code", 10**4, "model_code"),
        ("key_slot", 100, "key_slot"),
        ("lease_expires_at", ARRIVAL_TIME + 1000, "lease_steps"),
        ("lease_expires_at", ARRIVAL_TIME - 1, "lease_steps"),
        ("endpoint", "/v1/unknown", "endpoint"),
    ],
)
def test_an_out_of_range_field_is_rejected(field, value, message):
    with pytest.raises(ValueError, match=f"reservation {message}: expected"):
        pack_reservation(RECORD_ID, StoredReservation(ARRIVAL_TIME)._replace(**{field: value}))


@pytest.mark.parametrize("value", ["300908", "99908"])
def test_an_unknown_stored_type_is_rejected(value):
    with pytest.raises(ValueError, match="unknown reservation type"):
        unpack_reservation(RECORD_ID, value)
