"""A vLLM stub with slots, a bounded queue and priorities.

Each request has a thread and a `ModelJob` with its timestamps. A job waits until it is first in
priority order and a slot is free, then streams the script in its prompt. As in vLLM, `capacity`
counts running and waiting jobs, priority neither bypasses it nor preempts a running job, and a
disconnect removes the job. tests/vllm/test_queue.py checks these properties against real vLLM.
"""

import itertools
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from benchmarks import model
from benchmarks.workloads import Script
from shannon_cli.sandbox.emulators.server import send_json_response

PROMPT_TOKENS = 500

_MODEL_LIST = {"data": [{"id": model.NAME, "owned_by": "vllm"}]}
_BUSY_MESSAGE = (
    "The engine is currently busy and cannot accept new requests. "
    "Please try again later or on a different instance."
)
_BUSY_ERROR_BODY = orjson.dumps(
    {"error": {"message": _BUSY_MESSAGE, "type": "Service Unavailable", "param": None, "code": 503}}
)
_LABEL = re.compile(rb"<label ([\w-]+)>")
_DISCONNECT_POLL_SECONDS = 0.1  # how often a blocked job checks for a disconnect


@dataclass(eq=False)
class ModelJob:
    label: str  # parsed from the prompt, as in `<label light-3>`
    priority: int
    arrived_at: float = field(default_factory=time.monotonic)
    started: float | None = None
    is_rejected: bool = False
    has_slot: threading.Event = field(default_factory=threading.Event)


class QueueingModel:
    """A WSGI app. While `finish_allowed` is clear, each response blocks before its last token."""

    def __init__(self, slots: int, capacity: int) -> None:
        self.jobs: list[ModelJob] = []
        self.waiting: list[ModelJob] = []
        self.running: list[ModelJob] = []
        self.finish_allowed = threading.Event()
        self.finish_allowed.set()
        self._slots = slots
        self._capacity = capacity
        self._lock = threading.Lock()
        # vLLM checks capacity before and after sending headers, so a burst gets both error forms.
        self._rejects_by_status = itertools.cycle([True, False])

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/v1/models":
            return send_json_response(start_response, 200, orjson.dumps(_MODEL_LIST))
        if environ["PATH_INFO"] != "/v1/chat/completions":
            return send_json_response(start_response, 404, b"{}")
        body = environ["wsgi.input"].read()
        request, label = orjson.loads(body), _LABEL.search(body)
        job = self._admit_job(label[1].decode() if label else "", request.get("priority", 0))
        if job.is_rejected and next(self._rejects_by_status):
            return send_json_response(start_response, 503, _BUSY_ERROR_BODY)
        write = start_response("200 OK", [("Content-Type", "text/event-stream")])
        if job.is_rejected:
            return [_encode_frame(_BUSY_ERROR_BODY), _encode_frame(b"[DONE]")]
        has_running_usage = bool(request.get("stream_options", {}).get("continuous_usage_stats"))
        try:
            with suppress(OSError):
                write(b"")  # send the headers before waiting for a slot
                is_disconnected = environ["shannon.is_client_disconnected"]
                _wait_for_event(job.has_slot, is_disconnected)
                self._stream_script(
                    Script.from_body(body), has_running_usage, write, is_disconnected
                )
        finally:
            self._remove_job(job)
        return []

    def _admit_job(self, label: str, priority: int) -> ModelJob:
        with self._lock:
            is_full = len(self.running) + len(self.waiting) >= self._capacity
            self.jobs.append(job := ModelJob(label, priority, is_rejected=is_full))
            if not is_full:
                self.waiting.append(job)
                self._fill_slots()
        return job

    def _remove_job(self, job: ModelJob) -> None:
        with self._lock:
            (self.running if job.has_slot.is_set() else self.waiting).remove(job)
            self._fill_slots()

    def _fill_slots(self) -> None:
        while self.waiting and len(self.running) < self._slots:
            job = min(self.waiting, key=lambda job: (job.priority, job.arrived_at))
            self.waiting.remove(job)
            self.running.append(job)
            job.started = time.monotonic()
            job.has_slot.set()

    def _stream_script(
        self,
        script: Script,
        has_running_usage: bool,
        write: Callable[[bytes], object],
        is_disconnected: Callable[[], bool],
    ) -> None:
        role, *tokens, usage, done = model.generate_events(script, PROMPT_TOKENS, has_running_usage)
        write(_encode_frame(role))
        started_at = time.monotonic()
        for count, token in enumerate(tokens, start=1):
            time.sleep(max(0, started_at + count * script.gap_ms / 1000 - time.monotonic()))
            if count == len(tokens):
                _wait_for_event(self.finish_allowed, is_disconnected)
            write(_encode_frame(token))
        write(_encode_frame(usage) + _encode_frame(done))


def _wait_for_event(event: threading.Event, is_disconnected: Callable[[], bool]) -> None:
    while not event.wait(_DISCONNECT_POLL_SECONDS):
        if is_disconnected():
            raise ConnectionResetError


def _encode_frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data
