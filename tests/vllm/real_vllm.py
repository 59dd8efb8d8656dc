"""Installs vLLM and a tiny model under build/, and serves it on the CPU."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

from shannon_cli.sandbox.hub_download import clamp_hub_timeouts
from tests.support import ROOT, wait_until
from tests.support.api_client import create_http_client
from tests.support.offline import relay_connections, run_offline

TEST_DIRECTORY = Path(__file__).parent
INSTALL_DIRECTORY = ROOT / "build" / "vllm"
CONTEXT_WINDOW = 1024
BLOCK_TOKENS = 128
BUDGETS = {"low": 4, "medium": 8, "high": 16}
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
SPARE_TOKENS = ["<repo_name>", "<reponame>", "<file_sep>", "<filename>"]
OPTIONS = f"""
    --max-model-len {CONTEXT_WINDOW} --enable-prompt-tokens-details --enable-scale-out
    --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser qwen3_coder
    --enforce-eager --dtype float32 --kv-cache-memory-bytes 500000000 -cc {{"custom_ops":["none"]}}
    --worker-cls torch_kernels.Worker --logits-processors scripted_logits:ScriptedLogitsProcessor
""".split()
OPT_OUT_VARIABLES = ["TORCHDYNAMO_DISABLE", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"]


def install_vllm():
    requirements, installed = (
        TEST_DIRECTORY / "requirements.txt",
        INSTALL_DIRECTORY / "requirements.txt",
    )
    if installed.exists() and installed.read_bytes() == requirements.read_bytes():
        return
    subprocess.run([sys.executable, "-m", "venv", "--clear", INSTALL_DIRECTORY], check=True)
    for step in (
        ["install", "--constraint", requirements, "torch==2.13.0"],
        ["install", "--no-deps", "--requirement", requirements],
        ["uninstall", "--yes", "triton"],  # with it, vLLM picks kernels that need a GPU
    ):
        subprocess.run([INSTALL_DIRECTORY / "bin" / "pip", "--quiet", *step], check=True)
    _fetch_model(INSTALL_DIRECTORY / "model")
    shutil.copy(requirements, installed)


def _fetch_model(directory):
    files = ["*config.json", "tokenizer.json", "model.safetensors"]
    clamp_hub_timeouts()
    snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=directory, allow_patterns=files
    )
    # The parsers need each tag to be one token, and one that is not dropped from the text.
    for path in directory.glob("tokenizer*.json"):
        text = path.read_text(encoding="utf-8")
        for spare_token, tag in zip(SPARE_TOKENS, TAGS, strict=True):
            text = text.replace(f'"{spare_token}"', f'"{tag}"')
        path.write_text(
            json.dumps(json.loads(text, object_hook=_unmark_special_tag)), encoding="utf-8"
        )


def _unmark_special_tag(entry):
    return entry | {"special": False} if entry.get("content") in TAGS else entry


def format_tool_call(name, **arguments):
    """Return a call of tool `name` in the model's raw markup."""
    values = "".join(
        f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in arguments.items()
    )
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


class RealVllm:
    def __init__(self, *extra_options, log="server.log"):
        self._options = [*OPTIONS, *extra_options]
        self._log = INSTALL_DIRECTORY / log

    def __enter__(self):
        with ExitStack() as stack:
            # Not under pytest's temporary directory: Unix socket paths have a length limit.
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.set_script("")
            log = stack.enter_context(self._log.open("w"))
            options = {
                "cwd": self._directory,
                "stdout": log,
                "stderr": log,
                "env": self._build_environment(),
            }
            self.process = stack.enter_context(run_offline(self._build_command(), **options))
            listener = socket.create_server(("127.0.0.1", 0))
            root = f"http://127.0.0.1:{listener.getsockname()[1]}"
            stack.enter_context(relay_connections(listener, str(self._directory / "socket")))
            self.url, self.http = f"{root}/v1", stack.enter_context(create_http_client(root))
            wait_until(self._is_ready, 600)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def set_script(self, answer, reasoning="Let me see."):
        """Set the `answer` and `reasoning` that later requests are biased towards."""
        script = json.dumps({"answer": answer, "reasoning": reasoning})
        (self._directory / "script.json").write_text(script, encoding="utf-8")

    def _build_command(self):
        template = ["--chat-template", TEST_DIRECTORY / "server" / "template.jinja"]
        socket_options = ["--uds", self._directory / "socket"]
        return [
            INSTALL_DIRECTORY / "bin" / "vllm",
            "serve",
            INSTALL_DIRECTORY / "model",
            *socket_options,
            *template,
            *self._options,
        ]

    def _build_environment(self):
        return dict.fromkeys(OPT_OUT_VARIABLES, "1") | {
            "PATH": os.environ["PATH"],
            "HOME": str(self._directory),
            "TMPDIR": str(self._directory),
            "PYTHONPATH": str(TEST_DIRECTORY / "server"),
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_HOST_IP": "127.0.0.1",
            # Spin-waiting threads are about 100 times slower on a loaded machine.
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": "1",
        }

    def _is_ready(self):
        assert self.process.poll() is None, f"vLLM has exited; see {self._log}"
        with suppress(httpx.TransportError):
            return (self._directory / "socket").exists() and self.http.get("/health").is_success
        return False
