"""Entry point of the prepare function, which only CloudFormation invokes.

Libraries are imported during the invocation, so that a failed import is reported to CloudFormation,
which would otherwise wait for its timeout.
"""

from typing import Any

from shannon_prepare.response import send_response


def handle(event: dict[str, Any], context: object) -> None:
    try:
        from shannon_prepare.custom_resource import handle_invocation
    except Exception as error:
        reason = f"The prepare function failed to import its modules: {error!r}"
        # A deletion has no work to do, and its failure would block the rollback.
        send_response(event, None if event["RequestType"] == "Delete" else reason)
        raise
    handle_invocation(event, context)
