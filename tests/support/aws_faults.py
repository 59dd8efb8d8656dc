"""Middleware for the AWS emulators that records calls and injects faults.

    faults.fail_dynamodb("throttled", times=2)              # "down", "error", "lost reply"
    faults.fail_dynamodb("down", skip=2, operation="UpdateItem")
    faults.fail_s3("down")                                  # "error", "lost reply"
    faults.fail_sagemaker("no capacity", endpoint="small")  # endpoints are named after backends
    faults.fail_sagemaker("stream error", after_events=3)   # "bad crc", "end inside frame", "cut"
    faults.set_max_part_bytes(1)                            # payload parts of at most one byte
    faults.calls, faults.list_operations(), faults.clear_faults()

A fault applies until `clear_faults()`, or to `times` calls. A DynamoDB call has up to three
attempts, and each counts. `fail_sagemaker` also accepts "no endpoint", "internal", "unavailable"
and "lost refusal" (a ModelError without the model server's response body).
"""

import errno
import io
import json
import threading
from dataclasses import dataclass

from botocore.eventstream import EventStreamBuffer

from shannon_cli.sandbox.emulators.sagemaker import encode_payload_part, encode_stream_error
from shannon_cli.sandbox.emulators.server import send_json_response

_NO_CAPACITY = "Inference Component has no capacity to process this request."
_ERROR_RESPONSES = {
    "throttled": (400, "ProvisionedThroughputExceededException", "Throughput exceeded."),
    "error": (500, "InternalServerError", "Internal server error"),
    "no capacity": (400, "ValidationError", _NO_CAPACITY),
    "no endpoint": (400, "ValidationError", "Endpoint small of account 123456789012 not found."),
    "internal": (500, "InternalFailure", "An internal failure occurred."),
    "unavailable": (503, "ServiceUnavailable", "The service is unavailable."),
}
_TRUNCATED_MODEL_ERROR = {
    "Message": "Received client error (400) from primary and could not load the entire response "
    "body. See the log in account 123456789012 for more information.",
    "OriginalStatusCode": 400,
}
_PART = encode_payload_part(b"data: {}\n\n")
_LAST_FRAMES = {
    "stream error": encode_stream_error("The model stream broke."),
    "bad crc": _PART[:-1] + bytes([_PART[-1] ^ 1]),
    "end inside frame": _PART[:-6],
    "cut": b"",
}


@dataclass
class AwsCall:
    service: str
    operation: str
    body: bytes
    endpoint: str | None = None
    route: str | None = None  # SageMaker's CustomAttributes
    prefix_id: str | None = None  # SageMaker's PrefixAwareId

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class _Fault:
    kind: str
    match: dict
    times: int | None
    skip: int
    after_events: int = 0


class AwsFaults:
    def __init__(self):
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        self.calls = []
        self.clear_faults()

    def clear_faults(self):
        self._faults = []
        self._part_bytes = None

    def list_operations(self, service=None):
        return [call.operation for call in self.calls if service in (None, call.service)]

    def fail_dynamodb(self, kind, *, operation=None, times=None, skip=0):
        assert kind in ("down", "throttled", "error", "lost reply")
        match = {"service": "dynamodb", "operation": operation}
        self._faults.append(_Fault(kind, match, times, skip))

    def fail_s3(self, kind, *, times=None, skip=0):
        assert kind in ("down", "error", "lost reply")
        self._faults.append(_Fault(kind, {"service": "s3"}, times, skip))

    def fail_sagemaker(self, kind, *, endpoint=None, after_events=0, times=None, skip=0):
        assert kind in (*_ERROR_RESPONSES, *_LAST_FRAMES, "down", "lost refusal")
        match = {"service": "sagemaker-runtime", "endpoint": endpoint}
        self._faults.append(_Fault(kind, match, times, skip, after_events))

    def set_max_part_bytes(self, part_bytes):
        self._part_bytes = part_bytes

    def wrap_app(self, service, app):
        def intercept_call(environ, start_response):
            call = _read_call(service, environ)
            fault = self._record_call(call)
            kind = fault and fault.kind
            if kind in _ERROR_RESPONSES:
                status, code, message = _ERROR_RESPONSES[kind]
                body = json.dumps({"__type": code, "message": message}).encode()
                return send_json_response(start_response, status, body, code)
            if kind == "lost refusal":
                return send_json_response(
                    start_response, 424, json.dumps(_TRUNCATED_MODEL_ERROR).encode(), "ModelError"
                )
            if kind == "lost reply":
                app(environ, lambda *_: None)
            if kind in ("down", "lost reply"):
                environ["shannon.socket"].shutdown(2)
                raise _make_reset_error()
            if call.endpoint and (fault or self._part_bytes):
                return _Reframer(fault, self._part_bytes).run_app(app, environ, start_response)
            return app(environ, start_response)

        return intercept_call

    def _record_call(self, call):
        with self._lock:
            self.calls.append(call)
            for fault in self._faults:
                is_match = all(
                    expected in (None, getattr(call, name))
                    for name, expected in fault.match.items()
                )
                if is_match and fault.skip:
                    fault.skip -= 1
                elif is_match and fault.times != 0:
                    fault.times = fault.times and fault.times - 1
                    return fault
        return None


def _read_call(service, environ):
    body = environ["wsgi.input"].read()
    environ["wsgi.input"] = io.BytesIO(body)
    if service == "s3":
        return AwsCall(service, f"{environ['REQUEST_METHOD'].title()}Object", body)
    if service != "sagemaker-runtime":
        return AwsCall(service, environ.get("HTTP_X_AMZ_TARGET", ".Invoke").partition(".")[2], body)
    endpoint = environ["PATH_INFO"].split("/")[2]
    route = environ.get("HTTP_X_AMZN_SAGEMAKER_CUSTOM_ATTRIBUTES")
    prefix_id = environ.get("HTTP_X_AMZN_SAGEMAKER_PREFIX_AWARE_ID")
    return AwsCall(service, "InvokeEndpointWithResponseStream", body, endpoint, route, prefix_id)


def _make_reset_error():
    return ConnectionResetError(errno.ECONNRESET, "injected")


class _Reframer:
    """Re-encodes the emulator's event stream in parts of `part_bytes`, and injects `fault`."""

    def __init__(self, fault, part_bytes):
        self._fault = fault
        self._part_bytes = part_bytes or 2**20
        self._event_count = 0
        self._is_fault_injected = False

    def run_app(self, app, environ, start_response):
        def start_reframed_response(status, headers):
            self._write = start_response(status, headers)
            return self._split_frame

        try:
            return app(environ, start_reframed_response)
        except ConnectionResetError:
            if self._is_fault_injected and self._fault.kind != "cut":
                return []
            raise

    def _split_frame(self, frame):
        frames = EventStreamBuffer()
        frames.add_data(frame)
        message = next(frames, None)
        if message is None or message.headers[":message-type"] != "event":
            self._write(frame)
            return
        for line in message.payload.splitlines(keepends=True):
            if self._fault and self._event_count == self._fault.after_events:
                self._is_fault_injected = True
                self._write(_LAST_FRAMES[self._fault.kind])
                raise _make_reset_error()
            self._event_count += line == b"\n"
            offsets = range(0, len(line), self._part_bytes)
            self._write(
                b"".join(
                    encode_payload_part(line[offset : offset + self._part_bytes])
                    for offset in offsets
                )
            )
