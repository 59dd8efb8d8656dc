"""The documentation pages match the API's paths, fields, errors and behavior."""

import html
import inspect
import json
import os
import re
import subprocess
import sys

import pytest

from shannon_console.markup import render_markdown
from shannon_gateway import errors
from tests.support import ROOT


def iter_field_descriptions(value):
    if isinstance(value, dict):
        for name, field in value.get("properties", {}).items():
            if name != "type" and field.get("description"):
                yield name, field["description"]
        value = list(value.values())
    for member in value if isinstance(value, list) else ():
        yield from iter_field_descriptions(member)


def test_reference_describes_every_openapi_path_and_field(make_console_client, deployment):
    client = make_console_client()
    document = client.get(f"{deployment.url}/openapi.json").json()
    page = client.get("reference").text
    fields = set(iter_field_descriptions(document))
    assert len(fields) > 200
    assert [path for path in document["paths"] if f"<code>{path}</code>" not in page] == []
    missing = {name for name, text in fields if render_markdown(text) not in page}
    assert missing <= {"error", "code", "message"}  # the error table documents these
    anchors = re.findall(r' id="(.+?)"', page)
    assert len(anchors) == len(set(anchors))


def test_reference_lists_every_api_error(make_console_client):
    table = html.unescape(make_console_client().get("reference").text.partition('id="errors"')[2])
    source = inspect.getsource(errors)
    sources = [*(ROOT / "layers/gateway").rglob("*.py"), *(ROOT / "functions").rglob("*.py")]
    product_source = "".join(path.read_text() for path in sources)
    statuses = re.findall(r"ApiError\((\d+)", source)
    messages = re.findall(r'message = "(.+)"', source)
    codes = re.findall(r'(?:\bcode ?= ?|_request\(\w+, \d+, )"(\w+)"', product_source)
    assert min(map(len, (statuses, messages, codes))) > 3
    assert [text for text in (*statuses, *messages, *codes) if f">{text}<" not in table] == []


@pytest.mark.parametrize(("field", "value"), [("temperature", 0.3), ("top_p", 0.3), ("seed", 3)])
def test_field_is_forwarded_only_for_documented_models(
    make_console_client, gateway, api_client, vllm, field, value
):
    page = make_console_client(f"{gateway.url}/console/").get("reference").text
    support_html = re.search(
        rf'<code>{field}</code> <span.*?"model-support">(.*?)</div>', page, re.DOTALL
    )[1]
    forwarding_models = []
    for model in api_client.http.get("/v1/models").json()["data"]:
        api_client.post_chat(model=model["id"], **{field: value}).raise_for_status()
        if vllm.last_request.body.get(field) == value:
            forwarding_models.append(model["id"])
    assert re.findall("<code>(.*?)</code>", support_html) == forwarding_models


def test_documentation_examples_run(make_console_client, api_client):
    def fetch_code_blocks(path):
        matches = re.findall(
            r"<pre[^>]*>(.*?)</pre>", make_console_client().get(path).text, re.DOTALL
        )
        return [html.unescape(re.sub("<[^>]+>", "", block)) for block in matches]

    def run_code(command, code):
        env = os.environ | {"SHANNON_API_KEY": api_client.api_key}
        return subprocess.check_output([command, "-c", code], env=env, text=True)

    responses = [json.loads(run_code("sh", code)) for code in fetch_code_blocks("reference")]
    assert len(responses) > 10
    # Four examples use a placeholder for a response id or a request id.
    assert [response["error"]["type"] for response in responses if response.get("error")] == [
        "not_found_error"
    ] * 4
    assert (
        run_code(sys.executable, fetch_code_blocks("quickstart")[-1]) == "Hello from the model.\n"
    )
