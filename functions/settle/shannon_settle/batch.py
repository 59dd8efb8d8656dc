"""Processes a batch of SQS messages from the settlement queue."""

import logging
from typing import Any

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from shannon_gateway import errors
from shannon_gateway.clients import get_error_code
from shannon_gateway.ledger import Ledger
from shannon_gateway.observability import log_failure


class _SkippedError(Exception):
    """The record was not attempted, because the table failed earlier in its batch."""


class SettleFunction:
    """Applies each message, and returns the ids of failed ones so that SQS redelivers them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def __call__(self, event: dict[str, Any], _context: object = None) -> dict[str, Any]:
        is_table_down = False

        def apply_record(record: SQSRecord) -> None:
            nonlocal is_table_down
            # Fail fast: each attempt may take seconds, so a batch could exceed the timeout.
            if is_table_down:
                raise _SkippedError
            try:
                self._ledger.apply_settlement(record.body)
            except Exception as error:
                is_table_down = isinstance(error, errors.ApiError) and error.cause == "ledger"
                log_failure(
                    error,
                    "settlement deferred",
                    level=logging.WARNING,
                    metric="DeferredSettlements",
                    message_id=record.message_id,
                    ledger_error=get_error_code(error) if is_table_down else None,
                )
                raise

        # The error for a wholly failed batch would quote each exception's message.
        processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
        return dict(process_partial_response(event, apply_record, processor))
