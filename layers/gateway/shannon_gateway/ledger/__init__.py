"""Reservations, the rate limit, the wait queue and the audit. Start reading at `service`.

This module is the interface for request handling and reports. `ledger.admin` is the interface for
account administration. See docs/ledger.md.
"""

from shannon_gateway.ledger.authentication import AuthContext, ParsedApiKey
from shannon_gateway.ledger.record_codec import decode_usage_record
from shannon_gateway.ledger.record_queries import RecordQueries
from shannon_gateway.ledger.records import (
    FREE_STATUSES,
    MAIN_KEY,
    USAGE_ID,
    Cause,
    Status,
    TopUpRecord,
    UsageRecord,
    format_usage_id_prefix,
    get_arrival_seconds,
)
from shannon_gateway.ledger.service import Ledger
from shannon_gateway.ledger.types import ActiveReservation, Outcome, ReservationRequest, Settlement

__all__ = [
    "FREE_STATUSES",
    "MAIN_KEY",
    "USAGE_ID",
    "ActiveReservation",
    "AuthContext",
    "Cause",
    "Ledger",
    "Outcome",
    "ParsedApiKey",
    "RecordQueries",
    "ReservationRequest",
    "Settlement",
    "Status",
    "TopUpRecord",
    "UsageRecord",
    "decode_usage_record",
    "format_usage_id_prefix",
    "get_arrival_seconds",
]
