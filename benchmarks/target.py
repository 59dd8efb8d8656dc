"""The interface of a benchmark target: this gateway or another one."""

import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

import platformdirs

from benchmarks.dialects import ClientDialect
from benchmarks.process import Process
from benchmarks.responses import TimedResponse
from benchmarks.stores import StoreCalls
from shannon_cdk.packaging.interpreter import ensure_lambda_python

CACHE_DIRECTORY = platformdirs.user_cache_path("shannon-gateway", appauthor=False) / "bench"
CLIENT_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "shannon-gateway-benchmark",
}


@cache
def install_python() -> Path:
    """Install Lambda's Python version for the Python targets, and return the interpreter's path."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    interpreter = ensure_lambda_python(prefix := CACHE_DIRECTORY / "python")
    # Precompile, as Lambda does: conda's bytecode is stale, and a function cannot write its own.
    for library in prefix.glob("lib/python3.??"):
        subprocess.run([interpreter, "-m", "compileall", "-qq", library], check=False)
    return interpreter


@dataclass(frozen=True)
class Stubs:
    model_port: int
    table_port: int
    bucket_port: int
    store_calls: StoreCalls


class Client(Protocol):
    def send_request(self, path: str, body: bytes, method: str = "POST") -> TimedResponse: ...


@dataclass(frozen=True)
class RunningTarget:
    process: Process
    client: Client


@dataclass(frozen=True)
class Target:
    name: str
    version: str
    model: str
    dialects: tuple[ClientDialect, ...]
    start: Callable[[Stubs, Path], AbstractContextManager[RunningTarget]]  # in an empty directory
    warm_up_multiplier: int = 1
