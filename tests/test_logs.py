"""Every function logs in one format, and none logs an exception's message."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from shannon_runtime.logs import build_metric_fields
from tests.support import ROOT

PRIVATE_TEXT = "text-of-a-prompt"
# As in Lambda's own loop: a root handler exists first, and an uncaught error is printed.
PRELUDE = f"""
import logging, os, threading, traceback, warnings
from types import SimpleNamespace
from unittest import mock

logging.basicConfig()

def raise_error(*args, **kwargs):
    raise ValueError(os.environ["PRIVATE_TEXT"])

def invoke_handler(handle, event):
    try:
        return handle(event, SimpleNamespace(aws_request_id="invocation-1"))
    except Exception:
        traceback.print_exc()

def send_get(app, path):
    from shannon_runtime.request import to_environ
    body = app(to_environ({{"httpMethod": "GET", "path": path}}), lambda *args: None)
    list(body), body.close()

os.environ["SHANNON_CATALOG"] = {str(ROOT / "gateway.toml")!r}
"""
ENVIRONMENT = {
    "PRIVATE_TEXT": PRIVATE_TEXT,
    "AWS_LAMBDA_FUNCTION_NAME": "function",
    "AWS_DEFAULT_REGION": "us-east-1",
    "SHANNON_SERVICE": "shannon-test",
    "SHANNON_TABLE": "table",
    "SHANNON_ENDPOINTS": "{}",
    "SHANNON_MEDIA_FUNCTION": "media",
    "SHANNON_KEY_SECRET": "keys",
    "SHANNON_PUBLIC_URL": "https://localhost",
    "SHANNON_OIDC_ISSUER": "https://localhost",
    "SHANNON_OIDC_CLIENT_ID": "client",
}
# For each function: a program that injects failures, and each entry's message and metrics.
PROGRAMS = {
    "api": (
        """
        from shannon_api.handler import app
        with mock.patch("shannon_gateway.api.router.Router.dispatch_request", raise_error):
            send_get(app, "/health")
        """,
        [("request", ["Cause.internal", "Outcome.failed", "Requests"])],
    ),
    "console": (
        """
        with mock.patch("shannon_gateway.clients.AwsClients.get_secret", return_value="secret"):
            from shannon_console.handler import app
        app.before_request(raise_error)
        with mock.patch("shannon_console.app.render_template", side_effect=[KeyError(), ""]):
            send_get(app, "/console/models")
        """,
        [
            ("request failed", ["ConsoleFailures"]),
            ("unhandled failure", ["ConsoleFailures"]),  # Flask's entry for the error page
        ],
    ),
    "media": (
        """
        from shannon_media.handler import handle
        attachment = {"kind": "document", "url": "data:text/plain;base64,aGk="}
        event = {"attachments": [attachment], "room_bytes": 1000, "sees_images": True}
        for target in ("documents.read_document", "handler.load_urls"):
            with mock.patch(f"shannon_media.{target}", raise_error):
                invoke_handler(handle, event)
        """,
        [("file rejected", ["DamagedFiles"]), ("unhandled failure", [])],
    ),
    "settle": (
        """
        from shannon_settle.handler import handle
        event = {"Records": [{"messageId": "1", "body": "{}"}]}
        with mock.patch("shannon_settle.handler.load_config", raise_error):
            invoke_handler(handle, event)
        with mock.patch("shannon_gateway.ledger.Ledger.apply_settlement", raise_error):
            response = invoke_handler(handle, event)
        assert response == {"batchItemFailures": [{"itemIdentifier": "1"}]}
        """,
        [("unhandled failure", []), ("settlement deferred", ["DeferredSettlements"])],
    ),
    "prepare": (
        """
        from shannon_prepare.handler import handle
        names = "StackId RequestId LogicalResourceId RequestType ResourceProperties".split()
        with mock.patch("shannon_gateway.clients.AwsClients.get_client", raise_error):
            with mock.patch("urllib.request.urlopen", raise_error):
                event = dict.fromkeys(names, "id") | {"ResponseURL": "http://localhost"}
                invoke_handler(handle, event)
        """,
        [("deployment check failed", ["FailedDeploymentChecks"]), ("unhandled failure", [])],
    ),
}


def run_program(program):
    """Return the log entries of `program`, after checking their format and redaction."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert PRIVATE_TEXT not in result.stdout + result.stderr
    entries = [json.loads(line) for line in result.stdout.splitlines()]
    for entry in entries:
        assert list(entry)[:4] == ["level", "message", "timestamp", "service"]
        assert entry["service"] == "shannon-test"
    return entries


def get_metric_names(entry):
    directives = entry.get("_aws", {}).get("CloudWatchMetrics", [])
    return sorted(metric["Name"] for directive in directives for metric in directive["Metrics"])


@pytest.mark.parametrize("function_name", PROGRAMS)
def test_failure_is_logged_without_exception_message(function_name):
    program, expected = PROGRAMS[function_name]
    entries = run_program(program)
    assert [(entry["message"], get_metric_names(entry)) for entry in entries] == expected
    assert (entries[0].get("crash") or [entries[0]["exception_name"]])[0] == "ValueError"


def test_library_logs_and_warnings_are_logged_without_text():
    entries = run_program(
        """
        from shannon_gateway.observability import log_uncaught_errors
        log_uncaught_errors(raise_error)
        try:
            raise_error()
        except ValueError as error:
            logging.getLogger("library").exception(f"failed: {error}")
            logging.getLogger("library").warning("retrying after %r", error)
            warnings.warn(str(error))
        threading.Thread(target=raise_error).start()
        """
    )
    assert [(entry["message"], entry.get("exception_name")) for entry in entries] == [
        ("library log", "ValueError"),
        ("library log", None),
        ("library warning", None),
        ("unhandled failure", "ValueError"),
    ]


def test_observability_imports_no_library_that_media_lacks():
    run_program(
        """
        import sys
        sys.modules.update(dict.fromkeys(["boto3", "botocore", "pydantic"]))
        import shannon_gateway.observability
        """
    )


def test_concurrent_entries_share_no_metric_or_dimension():
    def build_fields(index):
        model = f"model-{index}" if index % 2 else None
        return build_metric_fields([(f"Metric{index}", "Count", index)], "service", model)

    with ThreadPoolExecutor(8) as pool:
        for index, fields in enumerate(pool.map(build_fields, range(200))):
            [directive] = fields.pop("_aws")["CloudWatchMetrics"]
            model = {"model": f"model-{index}"} if index % 2 else {}
            assert fields == {"service": "service", f"Metric{index}": index, **model}
            assert directive["Dimensions"] == [["service"], ["service", "model"]][: 1 + index % 2]
