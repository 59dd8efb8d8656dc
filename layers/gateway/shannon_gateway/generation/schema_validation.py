"""Validates a model's output against the client's JSON Schemas. Imported on first use.

A schema can make validation take exponential time, through a pattern or through nested `$ref`s,
and native code cannot be interrupted. So the validator runs in a child process with CPU and memory
limits (`schema_worker.py`), which later requests reuse. Output that cannot be validated is
accepted: otherwise a schema could make every response free.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import orjson

from shannon_gateway import errors
from shannon_gateway.conversation import JsonObject, ToolCall
from shannon_gateway.generation.message_normalizer import is_json_object
from shannon_gateway.generation.planner import GenerationPlan
from shannon_gateway.generation.result import FinalOutput

_MAX_IDLE_WORKERS = 2  # Lambda needs one; the sandbox serves requests in parallel
_MAX_REUSE_BYTES = 256 * 2**10  # after a larger job, the worker would retain too much memory
_WORKER_PATH = Path(__file__).with_name("schema_worker.py")


class ValidationAbortedError(Exception):
    """The worker exited without a result, usually because it exceeded a limit."""


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-S", _WORKER_PATH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a traceback may quote the output
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def send_line(self, line: bytes) -> bytes:
        """Send `line` and return the response line, or b"" if the process has exited."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._process.stdin.write(line)
            self._process.stdin.flush()
        except BrokenPipeError:
            return b""
        return self._process.stdout.readline()

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


_idle_workers: list[_Worker] = []


def find_violation(plan: GenerationPlan, final_output: FinalOutput) -> str | None:
    """Describe the first schema violation in a strict tool's call, or in a complete JSON answer."""
    request = plan.effective_request
    schemas = {tool.name: tool.parameters for tool in request.tools if tool.strict}
    outputs = [
        (f"the arguments of {errors.truncate_text(call.name)}", call.name, call.arguments)
        for call in final_output.events
        if isinstance(call, ToolCall) and schemas.get(call.name)
    ]
    is_partial = final_output.reason != "stop" or final_output.stop_string
    if request.json_format and not (is_partial or request.continues_answer):
        if request.json_format.schema is None:  # `json_object`, which needs no worker
            return None if is_json_object(final_output.text) else "the answer is not a JSON object"
        schemas = {"answer": request.json_format.schema}
        outputs = [("the answer", "answer", final_output.text)] if schemas["answer"] else []
    if not outputs:
        return None
    return _call_worker(
        {"schemas": {key: schemas[key] for _, key, _ in outputs}, "outputs": outputs}
    )


def _call_worker(job: JsonObject) -> str | None:
    try:
        worker = _idle_workers.pop()
    except IndexError:
        worker = _Worker()
    line = orjson.dumps(job, option=orjson.OPT_APPEND_NEWLINE)
    response = worker.send_line(line)
    if response and len(line) <= _MAX_REUSE_BYTES and len(_idle_workers) < _MAX_IDLE_WORKERS:
        _idle_workers.append(worker)
    else:
        worker.close()
    if not response:
        raise ValidationAbortedError
    violation: str | None = orjson.loads(response)
    return violation


@atexit.register
def _close_idle_workers() -> None:
    while _idle_workers:
        _idle_workers.pop().close()
