"""Renders a backend's request body through a real chat template, as vLLM and Transformers do."""

import json
import re
import shutil
import subprocess
import sys
from datetime import date
from functools import cache
from pathlib import Path

from filelock import FileLock
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tests.support import ROOT

_INSTALL_DIRECTORY = ROOT / "build" / "templates"
_CONTINUATION_MARKER = "OPEN_END"
_SPECIAL_TOKEN = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c[^<>]+\uff5c>|\uff5cDSML\uff5c")


@cache
def load_template_source(name):
    requirements, installed = (
        Path(__file__).with_name("requirements.txt"),
        _INSTALL_DIRECTORY / "requirements.txt",
    )
    _INSTALL_DIRECTORY.parent.mkdir(exist_ok=True)
    with FileLock(_INSTALL_DIRECTORY.with_suffix(".lock")):
        if not (installed.exists() and installed.read_bytes() == requirements.read_bytes()):
            shutil.rmtree(_INSTALL_DIRECTORY, ignore_errors=True)
            options = [
                "--quiet",
                "--no-deps",
                "--no-compile",
                "--target",
                _INSTALL_DIRECTORY,
                "-r",
                requirements,
            ]
            subprocess.run([sys.executable, "-m", "pip", "install", *options], check=True)
            shutil.copy(requirements, installed)
    return (_INSTALL_DIRECTORY / "trl" / "chat_templates" / f"{name}.jinja").read_text(
        encoding="utf-8"
    )


def render_prompt(name, body):
    messages = [_convert_message(message) for message in body["messages"]]
    if is_continuation := body.get("continue_final_message"):
        messages[-1]["content"] += _CONTINUATION_MARKER
    tools = [
        tool | {"function": {"description": None} | tool["function"]}
        for tool in body.get("tools", ())
    ]
    options = {name: body[name] for name in ["reasoning_effort"] if name in body}
    text = _compile_template(name).render(
        messages=messages,
        tools=tools or None,
        add_generation_prompt=body.get("add_generation_prompt", True),
        bos_token="<|bos|>",
        eos_token="<|eos|>",
        **options | body.get("chat_template_kwargs", {}),
    )
    return text[: text.rindex(_CONTINUATION_MARKER)] if is_continuation else text


def estimate_max_tokens(text):
    """Return an upper bound on the token count of `text` for any tokenizer.

    Each byte counts as a token, except in special tokens and English words. Generated content has
    no lower-case words, so only the template's own text is discounted.
    """
    text = _SPECIAL_TOKEN.sub("#", text)
    return len(re.sub(r" ?[A-Z]?[a-z]{2,4}", "#", text).encode())


@cache
def _compile_template(name):
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {
        "raise_exception": _raise_template_error,
        "strftime_now": date(2027, 1, 2).strftime,
    }
    # `generation` only marks text for training.
    return environment.from_string(
        re.sub(r"(\{%-? *(?:end)?)generation", r"\1with", load_template_source(name))
    )


def _convert_message(message):
    message = dict(message)
    if "reasoning" in message:
        message["reasoning_content"] = message["reasoning"]
    if isinstance(message["content"], list):
        parts = message["content"]
        message["content"] = [p if p["type"] == "text" else {"type": "image"} for p in parts]
    if "tool_calls" in message:
        message["tool_calls"] = [_parse_call_arguments(call) for call in message["tool_calls"]]
    return message


def _parse_call_arguments(call):
    function = call["function"]
    return call | {"function": function | {"arguments": json.loads(function["arguments"])}}


def _to_json(value, ensure_ascii=False, **options):
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_template_error(message):
    raise TemplateError(message)
