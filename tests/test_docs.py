"""Tests that the manual's examples run, its commands exist and its links resolve."""

import os
import re
import shlex
import subprocess
import tomllib

import click
import openpyxl
import pytest

from shannon_cli.main import main
from shannon_gateway.config import load_config
from tests.support import ROOT
from tests.support.gateway import write_config
from tests.support.web_site import serve_web_site

PAGES = {
    path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
ANSWER = "Paris [1]."
# `make test-clients` installs these, and runs their examples.
FRAMEWORK = re.compile(r"^(from|import) (agents|instructor|langchain|pydantic_ai)", re.MULTILINE)


def parametrize_code_blocks(language, should_include=lambda path, code: True):
    cases = [
        pytest.param(code, id=f"{path.stem}-{index}")
        for path, text in sorted(PAGES.items())
        for index, code in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
        if should_include(path, code)
    ]
    assert cases
    return pytest.mark.parametrize("code", cases)


def substitute_url_and_key(api_client, code):
    code = re.sub(r"http://127\.0\.0\.1:8080|https://llm\.example\.com", api_client.url, code)
    return code.replace("YOUR_API_KEY", api_client.api_key)


@parametrize_code_blocks("python", lambda path, code: not FRAMEWORK.search(code))
def test_python_examples_print_answer(code, make_gateway, vllm, tmp_path, monkeypatch, capsys):
    vllm.respond = lambda body: [ANSWER]
    monkeypatch.chdir(tmp_path)
    workbook = openpyxl.Workbook()
    workbook.active.append(["North", 12])
    workbook.save("q3.xlsx")
    with serve_web_site() as site:
        site.pages["/search"] = (200, {"results": [{"title": "Paris", "url": "https://a.example"}]})
        api_client = make_gateway(
            {"search": {"provider": "searxng", "url": site.url}}
        ).create_client()
        monkeypatch.setenv("SHANNON_API_KEY", api_client.api_key)
        exec(substitute_url_and_key(api_client, code), {"client": api_client.openai})
    assert "Paris" in capsys.readouterr().out


@parametrize_code_blocks("sh", lambda path, code: code.startswith("curl"))
def test_curl_examples_print_answer(code, api_client, vllm):
    vllm.queue_script(ANSWER)
    environment = os.environ | {"SHANNON_API_KEY": api_client.api_key}
    output = subprocess.check_output(
        ["sh", "-c", substitute_url_and_key(api_client, code)], env=environment
    )
    assert ANSWER.encode() in output


@parametrize_code_blocks("toml", lambda path, code: path.stem != "clients")
def test_toml_examples_merge_into_default_config(code, tmp_path):
    config = load_config(write_config(tmp_path / "gateway.toml", tomllib.loads(code)))
    assert config != load_config(ROOT / "gateway.toml")


@parametrize_code_blocks("sh", lambda path, code: "shannon-gateway " in code)
def test_command_lines_parse(code, monkeypatch):
    monkeypatch.setenv("SHANNON_API_KEY", "key")
    lines = re.findall(r"^shannon-gateway (.*)", code, re.MULTILINE)
    for line in lines:
        command, arguments = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), arguments.pop(0))
        command.make_context(line, arguments)
    assert lines


def test_make_targets_exist():
    documented_targets = {
        target for text in PAGES.values() for target in re.findall(r"`make ([a-z][\w-]*)", text)
    }
    assert documented_targets <= set(
        re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    )


def test_relative_links_and_anchors_resolve():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), f"{path.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
            anchors = [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
            assert anchor in ["", *anchors], f"{path.name} links to {target}#{anchor}"
