"""Tests that the request's log entry states the cause of a ledger failure."""

import pytest

from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_gateway.ledger import ActiveReservation
from tests.support.gateway import run_gateway
from tests.support.log_lines import wait_for_request_log

PRIVATE_TEXT = "private text of a prompt"


class DenyOperationMiddleware:
    """Returns AccessDeniedException for the DynamoDB operation `denied_operation`."""

    denied_operation = None

    def wrap_app(self, _service, app):
        def check_operation(environ, start_response):
            if environ.get("HTTP_X_AMZ_TARGET") != f"DynamoDB_20120810.{self.denied_operation}":
                return app(environ, start_response)
            environ["wsgi.input"].read()
            body = b'{"__type": "com.amazon.coral.service#AccessDeniedException"}'
            return send_json_response(start_response, 400, body)

        return check_operation


@pytest.mark.parametrize(
    ("operation", "status"), [("UpdateItem", 503), ("PutItem", 200)], ids=["reserve", "settle"]
)
def test_aws_error_code_is_logged(vllm, tmp_path, caplog, operation, status):
    middleware = DenyOperationMiddleware()
    with run_gateway(tmp_path, vllm, middleware) as gateway:
        api_client = gateway.create_client()
        middleware.denied_operation = operation
        response = api_client.post_chat()
        log_entry = wait_for_request_log(caplog, response)
        middleware.denied_operation = None
    assert (response.status_code, log_entry["ledger_error"]) == (status, "AccessDeniedException")


def test_settlement_crash_is_logged_without_exception_message(make_gateway, caplog, monkeypatch):
    def raise_type_error(*_):
        raise TypeError(PRIVATE_TEXT)

    monkeypatch.setattr(ActiveReservation, "make_usage_record", raise_type_error)
    response = make_gateway().create_client().post_chat(PRIVATE_TEXT)
    log_entry = wait_for_request_log(caplog, response)
    assert (response.status_code, log_entry["FailedSettlements"]) == (200, 1)
    assert log_entry["crash"][0] == "TypeError"
    assert log_entry["crash"][-1].startswith(f"{__file__}:")
    assert PRIVATE_TEXT not in str(log_entry)
