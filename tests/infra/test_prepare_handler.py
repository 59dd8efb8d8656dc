"""The prepare function's response when its libraries cannot be imported."""

import json
import subprocess
import sys

import pytest

from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.support import ROOT

PROGRAM = "import json, sys, shannon_prepare.handler as h; h.handle(json.loads(sys.argv[1]), None)"


@pytest.mark.parametrize(("request_type", "status"), [("Create", "FAILED"), ("Delete", "SUCCESS")])
def test_failed_import_is_reported_to_cloudformation(request_type, status):
    responses = []

    def record_response(environ, start_response):
        responses.append(json.loads(environ["wsgi.input"].read()))
        return send_json_response(start_response, 200, b"")

    with serve_wsgi(record_response) as url:
        event = dict.fromkeys(("StackId", "RequestId", "LogicalResourceId"), "id")
        event |= {"RequestType": request_type, "ResponseURL": url}
        # -S omits site-packages, so no library can be imported.
        command = [sys.executable, "-S", "-c", PROGRAM, json.dumps(event)]
        subprocess.run(command, cwd=ROOT / "functions/prepare", env={}, capture_output=True)
    [response] = responses
    assert response["Status"] == status
    assert ("No module named" in response.get("Reason", "")) == (status == "FAILED")
