"""The runtime loop: receive an invocation, call the app, and stream its response."""

import gc
import importlib
import os
import sys
from wsgiref.types import WSGIApplication

from shannon_runtime.api import Invocation, RuntimeApi
from shannon_runtime.log_hooks import install_log_hooks
from shannon_runtime.logs import log_failure
from shannon_runtime.request import to_environ
from shannon_runtime.response import WsgiResponse


def main() -> None:
    # Automatic collection triggers on object counts, not bytes. It would rescan a long history many
    # times, yet let the reference cycles of a few rejected requests keep their large bodies in
    # memory.
    gc.disable()
    install_log_hooks()
    api = RuntimeApi(os.environ["AWS_LAMBDA_RUNTIME_API"])
    try:
        app = _load_app(os.environ["_HANDLER"])
    except Exception as error:
        log_failure(error, "start failed")
        api.report_init_error(error)
        sys.exit(1)
    gc.freeze()  # exclude import-time objects from collection
    while True:
        _serve_invocation(app, api, api.wait_for_invocation())
        gc.collect(0)  # only the objects that this invocation allocated


def _load_app(handler: str) -> WSGIApplication:
    module, _, name = handler.rpartition(".")
    app: WSGIApplication = getattr(importlib.import_module(module), name)
    return app


def _serve_invocation(app: WSGIApplication, api: RuntimeApi, invocation: Invocation) -> None:
    if invocation.trace_id:
        os.environ["_X_AMZN_TRACE_ID"] = invocation.trace_id
    else:
        os.environ.pop("_X_AMZN_TRACE_ID", None)
    stream = api.create_response_stream(invocation)
    try:
        WsgiResponse(stream).run_app(app, to_environ(invocation.pop_event()))
    except Exception as error:
        if not (stream.is_abandoned and isinstance(error, OSError)):  # the app logs that
            log_failure(error, function_request_id=invocation.request_id)
        stream.report_error(error)


if __name__ == "__main__":
    main()
