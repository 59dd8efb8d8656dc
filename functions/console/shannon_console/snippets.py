"""Generates runnable curl, Python and JavaScript snippets for an API request.

`files` maps each marker in the body to the name of the file whose base64 content replaces it.
"""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from shannon_console.context import get_context
from shannon_console.markup import highlight_code
from shannon_gateway.conversation import JsonObject

FILE_MARKER = re.compile("file-[0-9a-f]{32}")
_EXTRA_BODY_FIELDS = ("web_search",)
_MAX_LINE_CHARS = 72
_MAX_ARGUMENT_CHARS = 8000  # Linux allows 128 KiB per argument, and other systems less

FileNamesByMarker = Mapping[str, str]


@dataclass(frozen=True)
class Snippet:
    label: str
    language: str
    code: str

    @property
    def html(self) -> Markup:
        return highlight_code(self.code, self.language)


def build_chat_snippets(base_url: str, body: JsonObject, files: FileNamesByMarker) -> list[Snippet]:
    return [
        build_curl_snippet(f"{base_url}/v1/chat/completions", body, files),
        Snippet("Python", "python", _build_python_code(base_url, body, files)),
        Snippet("JavaScript", "javascript", _build_javascript_code(base_url, body, files)),
    ]


def build_curl_snippet(
    url: str,
    body: JsonObject | None,
    files: FileNamesByMarker,
    *,
    method: str = "POST",
    needs_key: bool = True,
) -> Snippet:
    lines = [f"curl {'-N ' if body and body.get('stream') else ''}{shlex.quote(url)}"]
    if body is None and method != "GET":
        lines.append(f"-X {method}")
    if needs_key:
        lines.append(f'-H "Authorization: Bearer ${_get_key_variable()}"')
    if body is not None:
        data = shlex.quote(_format_literal(body, json.dumps).replace("\n", "\n  "))
        data = _replace_file_markers(
            data, files, lambda n: f"""'"$(base64 < {shlex.quote(n)} | tr -d '\\n')"'"""
        )
        lines.append('-H "Content-Type: application/json"')
        # Printf is a shell builtin, so it has no argument size limit.
        if is_piped := files or len(data) > _MAX_ARGUMENT_CHARS:
            lines[0] = f"printf %s {data} | {lines[0]}"
        lines.append(f"-d {'@-' if is_piped else data}")
    return Snippet("curl", "bash", " \\\n  ".join(lines) + "\n")


def build_anthropic_snippet(base_url: str, body: JsonObject) -> Snippet:
    code = f"""\
import os

from anthropic import Anthropic

client = Anthropic(
    base_url={_quote_string(base_url)},
    api_key=os.environ["{_get_key_variable()}"],
)

message = client.messages.create(
{_format_keyword_arguments(body)})
print("".join(block.text for block in message.content if block.type == "text"))
"""
    return Snippet("Python", "python", code)


def _build_python_code(base_url: str, body: JsonObject, files: FileNamesByMarker) -> str:
    sdk_fields = {name: value for name, value in body.items() if name not in _EXTRA_BODY_FIELDS}
    if extra := {name: body[name] for name in _EXTRA_BODY_FIELDS if name in body}:
        sdk_fields["extra_body"] = extra
    arguments = _replace_file_markers(
        _format_keyword_arguments(sdk_fields),
        files,
        lambda name: f'" + b64encode(Path({_quote_string(name)}).read_bytes()).decode() + "',
    )
    imports = "from base64 import b64encode\nfrom pathlib import Path\n" if files else ""
    output = (
        'for chunk in reply:\n    print(chunk.choices[0].delta.content or "", end="", flush=True)'
        if body.get("stream")
        else "print(reply.choices[0].message.content)"
    )
    return f"""\
import os
{imports}
from openai import OpenAI

client = OpenAI(
    base_url={_quote_string(f"{base_url}/v1")},
    api_key=os.environ["{_get_key_variable()}"],
)

reply = client.chat.completions.create(
{arguments})
{output}
"""


def _build_javascript_code(base_url: str, body: JsonObject, files: FileNamesByMarker) -> str:
    argument = _replace_file_markers(
        _format_literal(body, json.dumps),
        files,
        lambda name: f'" + readFileSync({_quote_string(name)}, "base64") + "',
    )
    imports = 'import { readFileSync } from "node:fs";\n' if files else ""
    output = (
        "for await (const chunk of reply) {\n"
        '  process.stdout.write(chunk.choices[0].delta.content ?? "");\n}'
        if body.get("stream")
        else "console.log(reply.choices[0].message.content);"
    )
    return f"""\
{imports}import OpenAI from "openai";

const client = new OpenAI({{
  baseURL: {_quote_string(f"{base_url}/v1")},
  apiKey: process.env.{_get_key_variable()},
}});

const reply = await client.chat.completions.create({argument});
{output}
"""


def _get_key_variable() -> str:
    return get_context().config.brand.api_key_variable


def _format_keyword_arguments(body: JsonObject) -> str:
    indent = " " * 4
    return "".join(
        f"{indent}{name}={_format_literal(body[name], repr, indent, indent)},\n" for name in body
    )


def _format_literal(
    value: Any, format_scalar: Callable[[Any], str], indent_unit: str = "  ", indent: str = ""
) -> str:
    """Format `value` as a literal in JSON layout, which is valid in all three languages.

    `format_scalar` formats numbers, booleans and null.
    """
    if not isinstance(value, dict | list):
        return _quote_string(value) if isinstance(value, str) else format_scalar(value)
    inner_indent = indent + indent_unit
    if isinstance(value, dict):
        items = [
            f"{_quote_string(k)}: {_format_literal(v, format_scalar, indent_unit, inner_indent)}"
            for k, v in value.items()
        ]
    else:
        items = [_format_literal(item, format_scalar, indent_unit, inner_indent) for item in value]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if (
        indent
        and len(line := ", ".join(items)) + len(inner_indent) <= _MAX_LINE_CHARS
        and "\n" not in line
    ):
        return opening + line + closing
    return f"{opening}\n{inner_indent}" + f",\n{inner_indent}".join(items) + f"\n{indent}{closing}"


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _replace_file_markers(
    code: str, files: FileNamesByMarker, format_file_read: Callable[[str], str]
) -> str:
    return FILE_MARKER.sub(
        lambda match: format_file_read(files[match[0]]) if match[0] in files else match[0], code
    )
