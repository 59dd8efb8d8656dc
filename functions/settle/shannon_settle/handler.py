"""Entry point of the settle function, which applies settlements queued during a table outage."""

import os
from functools import cache
from pathlib import Path

from shannon_gateway.clients import AwsClients
from shannon_gateway.config import load_config
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import Ledger
from shannon_gateway.observability import log_uncaught_errors
from shannon_settle.batch import SettleFunction


@log_uncaught_errors
def handle(event: JsonObject, _context: object) -> JsonObject:
    return _create_function()(event)


@cache
def _create_function() -> SettleFunction:
    """Create the batch handler on first invocation: Lambda logs an import error's message."""
    config = load_config(Path(os.environ["SHANNON_CATALOG"]))
    return SettleFunction(Ledger(AwsClients(boto3_only=True), os.environ["SHANNON_TABLE"], config))
