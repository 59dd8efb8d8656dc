"""Sends a custom resource's result to CloudFormation. Imports only the standard library."""

import json
import urllib.request
from typing import Any

_MAX_REASON_CHARS = 1000  # CloudFormation limits the response to 4,096 bytes


def send_response(event: dict[str, Any], failure_reason: str | None = None) -> None:
    """Send FAILED with `failure_reason`, or SUCCESS if it is None, to the event's `ResponseURL`."""
    response = {name: event[name] for name in ("StackId", "RequestId", "LogicalResourceId")}
    response |= {"PhysicalResourceId": "table", "Status": "SUCCESS"}
    if failure_reason is not None:
        response |= {"Status": "FAILED", "Reason": failure_reason[:_MAX_REASON_CHARS]}
    body = json.dumps(response, ensure_ascii=False).encode(errors="replace")
    # The URL is presigned for a request with an empty Content-Type.
    request = urllib.request.Request(event["ResponseURL"], body, {"Content-Type": ""}, method="PUT")
    urllib.request.urlopen(request, timeout=30).close()
