"""Reads the log entries of an in-process gateway."""

import json

from shannon_gateway.observability import logger
from tests.support import wait_until


def wait_for_request_log(caplog, response):
    """Return the request log entry for `response`, polling since it is written afterwards."""
    request_id = response.headers["x-request-id"]
    return wait_until(
        lambda: [entry for entry in get_request_logs(caplog) if entry["request_id"] == request_id]
    )[-1]


def get_request_logs(caplog):
    return [entry for entry in get_log_entries(caplog) if entry["message"] == "request"]


def get_log_entries(caplog):
    """Return each entry of the gateway's logger, as its formatter writes it."""
    records = [record for record in caplog.records if record.name == logger.name]
    return [json.loads(logger.registered_formatter.format(record)) for record in records]


def get_log_text(caplog):
    """Return every logger's messages, and the gateway's fields, which `caplog.text` omits."""
    return caplog.text + json.dumps(get_log_entries(caplog), ensure_ascii=False)
