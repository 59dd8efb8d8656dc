"""The other gateways as targets: one worker each, with no database and no telemetry.

locks/ pins them and their dependencies, since their telemetry settings change between versions.
"""

import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from benchmarks import http1, model, network
from benchmarks.client import HttpClient
from benchmarks.dialects import CHAT, DIALECTS
from benchmarks.process import Process
from benchmarks.responses import BenchmarkError
from benchmarks.target import CACHE_DIRECTORY, RunningTarget, Stubs, Target, install_python

_LOCK_DIRECTORY = Path(__file__).with_name("locks")
_LITELLM_VERSION = "1.108.22"
_LITELLM_OFFLINE_VARIABLES = (
    "LITELLM_TELEMETRY_DISABLED",
    "LITELLM_LOCAL_MODEL_COST_MAP",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS",
    "LITELLM_LOCAL_BLOG_POSTS",
    "LITELLM_LOCAL_POLICY_TEMPLATES",
)
_TENSORZERO_CONFIG = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false

[models.small]
routing = ["stub"]

[models.small.providers.stub]
type = "openai"
api_base = "{url}"
model_name = "{model}"
api_key_location = "none"
"""
_TENSORZERO_PROGRAM = """
import signal, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file="tensorzero.toml",
    clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False,
)
print("serving at", gateway.base_url, flush=True)
signal.pause()
"""


class UnavailableError(Exception):
    """This machine cannot run the peer."""


def build_litellm_target() -> Target:
    program = install_litellm()

    @contextmanager
    def start_target(stubs: Stubs, directory: Path) -> Iterator[RunningTarget]:
        process, port, key = start_litellm(program, _get_model_url(stubs), directory)
        yield from _connect_when_ready(
            process, lambda: HttpClient(port, {"Authorization": f"Bearer {key}"})
        )

    return Target("litellm", _LITELLM_VERSION, model.NAME, DIALECTS, start_target)


def install_litellm() -> Path:
    return _install_into_venv("litellm", _LITELLM_VERSION) / "bin/litellm"


def start_litellm(program: Path, model_url: str, directory: Path) -> tuple[Process, int, str]:
    """Start LiteLLM for `model_url`, and return its process, port and API key."""
    route = {
        "model": f"hosted_vllm/{model.NAME}",
        "api_base": model_url,
        "use_chat_completions_api": True,
    }
    config = {"model_list": [{"model_name": model.NAME, "litellm_params": route}]}
    (directory / "litellm.yaml").write_bytes(orjson.dumps(config))
    port, key = _find_free_port(), f"sk-{secrets.token_hex(24)}"
    options = ["--config=litellm.yaml", f"--host={http1.HOST}", f"--port={port}"]
    environment = dict.fromkeys(_LITELLM_OFFLINE_VARIABLES, "True") | {
        "LITELLM_MASTER_KEY": key,
        "LITELLM_MODE": "PRODUCTION",  # this and LITELLM_LOG follow its performance guide
        "LITELLM_LOG": "ERROR",
    }
    return Process([program, *options], environment, directory), port, key


def build_tensorzero_target(version: str = "2026.6.0") -> Target:
    venv = _install_into_venv("tensorzero", version)

    @contextmanager
    def start_target(stubs: Stubs, directory: Path) -> Iterator[RunningTarget]:
        config = _TENSORZERO_CONFIG.format(url=_get_model_url(stubs), model=model.NAME)
        (directory / "tensorzero.toml").write_text(config)
        environment = {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1"}
        process = Process([venv / "bin/python", "-c", _TENSORZERO_PROGRAM], environment, directory)
        yield from _connect_when_ready(
            process, lambda: HttpClient(_read_port_from_log(process.log), {}, "/openai")
        )

    return Target("tensorzero", version, "tensorzero::model_name::small", (CHAT,), start_target)


def build_portkey_target() -> Target:
    node, npm = shutil.which("node"), shutil.which("npm")
    if not network.can_isolate():
        raise UnavailableError(
            "it listens on every interface, and no network namespace can be made"
        )
    if not (node and npm):
        raise UnavailableError("it needs Node.js and npm")
    manifest = orjson.loads((_LOCK_DIRECTORY / "package.json").read_bytes())
    version = manifest["dependencies"]["@portkey-ai/gateway"]
    prefix = CACHE_DIRECTORY / f"portkey-{version}"
    npm_flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    prefix.mkdir(parents=True, exist_ok=True)
    for name in "package.json", "package-lock.json":
        shutil.copy(_LOCK_DIRECTORY / name, prefix)
    _install_once(prefix, [npm, "ci", *npm_flags, f"--prefix={prefix}"])
    program = prefix / "node_modules/@portkey-ai/gateway/build/start-server.js"

    @contextmanager
    def start_target(stubs: Stubs, directory: Path) -> Iterator[RunningTarget]:
        if not network.is_isolated():
            raise BenchmarkError("Portkey requires a loopback-only network namespace")
        port = _find_free_port()
        process = Process([node, program, f"--port={port}", "--headless"], {}, directory)
        route = {"x-portkey-provider": "openai", "x-portkey-custom-host": _get_model_url(stubs)}
        yield from _connect_when_ready(process, lambda: HttpClient(port, route))

    # Node.js JIT-compiles only hot code, so it needs a longer warm-up.
    return Target("portkey", version, model.NAME, (CHAT,), start_target, warm_up_multiplier=10)


def _connect_when_ready(
    process: Process, connect: Callable[[], HttpClient]
) -> Iterator[RunningTarget]:
    with closing(process), closing(process.retry_until_ready(connect)) as client:
        yield RunningTarget(process, client)


def _get_model_url(stubs: Stubs) -> str:
    return f"http://{http1.HOST}:{stubs.model_port}/v1"


def _find_free_port() -> int:
    with http1.create_listener() as listener:
        return http1.get_port(listener)


def _read_port_from_log(log: Path) -> int:
    if match := re.search(r"serving at http://127\.0\.0\.1:(\d+)/", log.read_text()):
        return int(match[1])
    raise ConnectionRefusedError


def _install_into_venv(name: str, version: str) -> Path:
    venv = CACHE_DIRECTORY / f"{name}-{version}"
    if not (venv / "bin/python").exists():  # also if its base interpreter was removed
        shutil.rmtree(venv, ignore_errors=True)
    pip = ["-m", "pip", "install", "--disable-pip-version-check", "--compile"]
    pip += [f"--requirement={_LOCK_DIRECTORY / name}.txt", f"{name}=={version}"]
    _install_once(venv, [install_python(), "-m", "venv", venv], [venv / "bin/python", *pip])
    return venv


def _install_once(directory: Path, *commands: list[str | Path]) -> None:
    if (marker_file := directory / "installed").exists():
        return
    print(f"Installing {directory}", file=sys.stderr)
    directory.mkdir(parents=True, exist_ok=True)
    for command in commands:
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise BenchmarkError(f"Could not install {directory.name}:\n{result.stderr[-2000:]}")
    marker_file.touch()
