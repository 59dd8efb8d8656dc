"""No API key, prompt or model output reaches the log, the table or the data directory."""

import json
import os
import socket
import sys
from base64 import b64encode
from contextlib import suppress
from urllib.parse import urlsplit

import docx
import pytest

from tests.api.dialects import CHAT, DIALECTS, HOSTED, TIER_3
from tests.fuzz.bodies import SEEDS
from tests.fuzz.mutation import replace_node, walk_nodes
from tests.media.files import edit_zip, make_data_url, make_png, save_to_bytes
from tests.support import steps, wait_until
from tests.support.gateway import write_config
from tests.support.web_site import serve_web_site

CANARY = "quetzal0wombat1"  # 15 bytes, so repeats have one base64 encoding
CRASH_TARGETS = {
    "planning": "shannon_gateway.generation.message_normalizer.normalize_messages",
    "processing": "shannon_gateway.generation.output_processor.OutputProcessor.process_chunks",
    "responding": "shannon_gateway.api.http_context.HttpContext._send_headers",
}
# Runs the real command with injected exceptions whose messages quote the call's arguments.
_CRASHING_SCRIPT = """#!{python}
import pkgutil, sys
from shannon_cli.main import main

def inject_crash(target):
    owner, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original = getattr(owner, name)
    def call_or_crash(*args):
        if target in repr((args, [getattr(arg, "environ", 0) for arg in args])):
            raise RuntimeError(repr(args) + {canary!r})
        return original(*args)
    setattr(owner, name, call_or_crash)

for target in {targets!r}:
    inject_crash(target)
main()
"""


def _send_every_field(api_client):
    """Send each seed body with each of its strings and objects replaced in turn by `CANARY`."""
    for dialect, seed in zip(DIALECTS, SEEDS.values(), strict=True):
        body = json.loads(seed)
        for path, old in walk_nodes(body):
            if isinstance(old, str | dict):
                api_client.http.post(dialect.path, json=replace_node(body, path, CANARY))


def _send_malformed_requests(api_client, url):
    headers = {"content-type": "application/json"}
    for content in (f'{{"a": "{CANARY}', CANARY.encode() + b"\xff", f'["{CANARY}"' + ",[" * 2000):
        assert api_client.http.post(CHAT.path, content=content, headers=headers).status_code == 400
    for target in (
        f"/{CANARY}",
        f"/v1/models/{CANARY}",
        f"/v1/usage?after={CANARY}",
        f"/console/{CANARY}",
    ):
        api_client.http.get(target, params={"key": api_client.api_key, "after": CANARY})
    api_client.http.request(CANARY, CHAT.path)
    for key in (CANARY, f"{api_client.api_key}0", api_client.api_key[:-1] + "x"):
        assert api_client.http.get(
            "/v1/balance", headers={"authorization": f"Bearer {key}"}
        ).is_error
    head = (
        f"POST {CHAT.path} HTTP/1.1\r\nx-api-key: {api_client.api_key}\r\n"
        "content-type: application/json\r\n"
    )
    for rest in (
        f"{CANARY}\r\n\r\n",
        f"content-length: {CANARY}\r\n\r\n",
        f"content-length: 99\r\n\r\n{CANARY}",
        f"transfer-encoding: chunked\r\n\r\n{CANARY}\r\n",
        f"transfer-encoding: {CANARY}\r\n\r\n",
    ):
        _send_raw_request(url, head + rest)
    _send_raw_request(url, f"GET //[{CANARY}?key={api_client.api_key} HTTP/1.1\r\n\r\n")
    _send_raw_request(url, f"GET / HTTP/1.1\r\n {CANARY}\r\n\r\n")


def _send_raw_request(url, text):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=20) as connection:
        connection.sendall(text.encode())
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while connection.recv(2**16):
                pass


def _inject_backend_faults(api_client, vllm):
    output_steps = [steps.Reasoning(CANARY), CANARY, steps.ToolCall(CANARY, CANARY)]
    scripts = [
        output_steps,
        [steps.HttpError(400, CANARY)],
        [steps.HttpError(500, CANARY)],
        [steps.ErrorFrame(CANARY, CANARY)],
        [*output_steps, steps.ErrorFrame(CANARY, 400)],
        [*output_steps, steps.Raw(f"data: {CANARY}\n\n".encode())],
        [*output_steps, steps.Chunk({"usage": {"prompt_tokens": CANARY}})],
        [*output_steps, steps.Finish(CANARY)],
        [*output_steps, steps.Disconnect],
    ]
    for index, script in enumerate(scripts * 2):
        vllm.queue_script(*script)
        DIALECTS[index % 3].post(api_client, CANARY, tools=[CANARY], stream=index >= len(scripts))
    vllm.queue_script(CANARY, gate := steps.Gate())
    with api_client.http.stream("POST", CHAT.path, json=CHAT.build_body(CANARY, stream=True)):
        wait_until(lambda: gate.arrival_count)
    assert vllm.last_request.disconnected.wait(20)
    vllm.context_window, vllm.supports_tokenize = 16, False
    assert "too long" in CHAT.post(api_client, f"{CANARY} " * 99).text
    assert "too long" in CHAT.count_tokens(api_client, f"{CANARY} " * 99).text
    vllm.reset()


def _send_search_requests(api_client, site):
    search_results = {
        "results": [{"title": CANARY, "url": f"https://{CANARY}.test", "content": CANARY}]
    }
    for page in (
        (200, search_results),
        (500, CANARY.encode()),
        (200, CANARY.encode()),
        lambda _: None,
    ):
        site.pages["/search"] = page
        api_client.post_chat(CANARY, web_search=True)
    site.pages["/search"] = lambda request: request.wfile.write(
        f"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n{CANARY}\r\n\r\n{{}}".encode()
    )
    api_client.post_chat(CANARY, web_search=True)
    assert CANARY.encode() in site.requests[0].body


def _send_attachments(api_client, site):
    (document := docx.Document()).add_paragraph(CANARY)
    word, text = save_to_bytes(document), CANARY.encode() * 3
    broken_word = edit_zip(word, {"word/document.xml": f"<{CANARY}>"})
    files = [
        text,
        word,
        broken_word,
        b"%PDF-1.7\n" + text,
        make_png()[:40] + text,
        b"PK\3\4" + text,
    ]
    urls = [*map(make_data_url, files), f"data:;base64,{CANARY}!", f"{site.url}/{CANARY}"]
    statuses = set()
    for url in urls:
        part = {"type": "input_file", "filename": CANARY, "file_url": url}
        body = {"model": TIER_3, "input": [{"role": "user", "content": [part]}]}
        body["input"].append({"role": "user", "content": CANARY})
        statuses.add(api_client.http.post("/v1/responses", json=body).status_code)
    assert statuses == {200, 400}


def _trigger_crashes(api_client, vllm):
    assert api_client.post_chat(CRASH_TARGETS["planning"], model=HOSTED).status_code == 500
    vllm.queue_script(
        CANARY, steps.Pause(0.05), steps.Delta({"content": CRASH_TARGETS["processing"]})
    )
    assert "server_error" in api_client.post_chat(CANARY, stream=True).text


@pytest.fixture
def crashing_command(tmp_path):
    path = tmp_path / "shannon-gateway"
    path.write_text(
        _CRASHING_SCRIPT.format(
            python=sys.executable, canary=CANARY, targets=[*CRASH_TARGETS.values()]
        )
    )
    path.chmod(0o700)
    return path


def test_keys_and_content_are_never_logged_or_stored(serve, vllm, crashing_command):
    with serve_web_site() as site:
        environment = os.environ | {"PYTHONWARNINGS": "always", "SHANNON_BACKEND_KEY": CANARY}
        config = write_config(
            crashing_command.with_name("gateway.toml"), {"limits": {"requests_per_minute": 9999}}
        )
        options = ("--search-url", site.url, "--config", config)
        server = serve(*options, command=crashing_command, env=environment)
        api_client = server.create_client()
        _send_every_field(api_client)
        _send_malformed_requests(api_client, server.url)
        _inject_backend_faults(api_client, vllm)
        _send_search_requests(api_client, site)
        _send_attachments(api_client, site)
        _trigger_crashes(api_client, vllm)
    assert api_client.get_balance()["reserved"] == 0
    stored = _read_all_files(server.data_dir)  # before shutdown removes the SQLite journal
    server.stop()
    output = server.read_output()
    for cause in ("authentication", "context_length", "backend", "search", "internal"):
        assert f'"Cause.{cause}"' in output
    assert api_client.account_id.encode() in stored
    for secret in (CANARY, b64encode(CANARY.encode()).decode(), api_client.api_key[-48:-1]):
        assert [line for line in output.splitlines() if secret in line] == []
        assert secret.encode() not in stored + _read_all_files(server.data_dir)


def test_uncaught_exception_is_logged_without_its_message(serve, crashing_command):
    server = serve(command=crashing_command)
    response = server.create_client().http.get("/health", params={"q": CRASH_TARGETS["responding"]})
    assert (response.status_code, CANARY in server.read_output()) == (500, False)


def _read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
