"""Every attachment part type, sent through the official SDKs in each dialect."""

import json
from functools import partial

import anthropic
import docx
import openai
import openpyxl
import pptx
import pytest

from shannon_cli.sandbox import gateway as sandbox
from shannon_gateway.attachments.client import MediaClient
from tests.media.files import (
    encode_base64,
    make_data_url,
    make_noise_image,
    make_png,
    save_to_bytes,
)
from tests.media.pdfs import draw_text, make_pdf
from tests.support.gateway import run_gateway
from tests.support.web_site import serve_web_site

MODEL = "shannon-3"
PDF = make_pdf([draw_text(50, 700, "Quarterly figures")])


def make_office_files():
    document, book, deck = docx.Document(), openpyxl.Workbook(), pptx.Presentation()
    document.add_paragraph("Quarterly figures")
    book.active["A1"] = "Quarterly figures"
    deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = "Quarterly figures"
    return {
        "docx": save_to_bytes(document),
        "xlsx": save_to_bytes(book),
        "pptx": save_to_bytes(deck),
    }


FILES = {"pdf": PDF, "csv": b"Quarterly figures,1\r\n", **make_office_files()}


def make_messages(parts, text_type="text"):
    return [{"role": "user", "content": [*parts, {"type": text_type, "text": "Explain"}]}]


def send_chat(api_client, *parts):
    api_client.openai.chat.completions.create(model=MODEL, messages=make_messages(parts))


def send_messages(api_client, *parts):
    api_client.anthropic.messages.create(model=MODEL, max_tokens=99, messages=make_messages(parts))


def send_responses(api_client, *parts):
    api_client.openai.responses.create(model=MODEL, input=make_messages(parts, "input_text"))


def make_source(url):
    header, _, data = url.partition(";base64,")
    return (
        {"type": "base64", "media_type": header[5:], "data": data}
        if data
        else {"type": "url", "url": url}
    )


def make_input_file(url):
    return {"type": "input_file", "file_data" if url.startswith("data:") else "file_url": url}


IMAGE_FORMS = {
    "chat": (send_chat, lambda url: {"type": "image_url", "image_url": {"url": url}}),
    "messages": (send_messages, lambda url: {"type": "image", "source": make_source(url)}),
    "responses": (send_responses, lambda url: {"type": "input_image", "image_url": url}),
}
FILE_FORMS = {
    "chat": (send_chat, lambda url: {"type": "file", "source": make_source(url)}),
    "messages": (send_messages, lambda url: {"type": "document", "source": make_source(url)}),
    "responses": (send_responses, make_input_file),
}
each_dialect = pytest.mark.parametrize("dialect", IMAGE_FORMS)


@pytest.fixture(scope="module")
def site():
    with serve_web_site() as server:
        server.pages = {
            f"/{name}": (200, data) for name, data in {**FILES, "png": make_png()}.items()
        }
        server.url = f"http://files.test:{server.server_port}"
        yield server


@pytest.fixture(scope="module")
def _gateway(_vllm, _faults, site, tmp_path_factory):
    """A gateway whose media function treats `site` as a public host."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            sandbox,
            "MediaLambda",
            partial(sandbox.MediaLambda, handler="tests.media.public_site:handle"),
        )
        with run_gateway(tmp_path_factory.mktemp("gateway"), _vllm, _faults) as running:
            patch.undo()
            yield running


def get_last_backend_content(vllm):
    return vllm.last_request.body["messages"][-1]["content"]


def make_image_part(data):
    return {"type": "image_url", "image_url": {"url": make_data_url(data, "image/png")}}


@each_dialect
def test_the_backend_gets_an_images_bytes(api_client, vllm, site, dialect):
    send, part = IMAGE_FORMS[dialect]
    send(api_client, part(make_data_url(make_png(), "image/jpeg")), part(f"{site.url}/png"))
    assert get_last_backend_content(vllm)[:-1] == [make_image_part(make_png())] * 2


@each_dialect
@pytest.mark.parametrize("kind", FILES)
def test_the_backend_gets_a_documents_text(api_client, vllm, site, dialect, kind):
    send, part = FILE_FORMS[dialect]
    send(
        api_client, part(make_data_url(FILES[kind], "application/pdf")), part(f"{site.url}/{kind}")
    )
    assert get_last_backend_content(vllm).count("Quarterly figures") == 2


@pytest.mark.parametrize(
    "file_data", [encode_base64(PDF), make_data_url(PDF, "application/pdf")], ids=["bare", "url"]
)
def test_openai_file_data_part_is_extracted(api_client, vllm, file_data):
    file = {"type": "file", "file": {"filename": "q3.pdf", "file_data": file_data}}
    send_chat(api_client, {"type": "text", "text": "Before"}, file)
    assert (
        get_last_backend_content(vllm)
        == "Before\n\n[Document: q3.pdf]\n\n[Page 1]\nQuarterly figures\n"
        "[End of document]\n\nExplain"
    )


def test_image_in_a_tool_result_is_forwarded_and_counted(api_client, vllm):
    image = {"type": "image", "source": make_source(make_data_url(make_png(), "image/png"))}
    history = [
        {"role": "user", "content": "Look"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "t", "content": [image]}],
        },
    ]
    count = api_client.anthropic.messages.count_tokens(model=MODEL, messages=history)
    response = api_client.anthropic.messages.create(model=MODEL, max_tokens=99, messages=history)
    assert make_image_part(make_png()) in get_last_backend_content(vllm)
    assert count.input_tokens == response.usage.input_tokens


@each_dialect
@pytest.mark.parametrize("forms", [IMAGE_FORMS, FILE_FORMS], ids=["image", "file"])
def test_damaged_part_error_names_its_path_and_is_not_charged(api_client, vllm, dialect, forms):
    send, part = forms[dialect]
    before = api_client.get_balance()
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as caught:
        send(
            api_client,
            part(make_data_url(make_png(), "image/png")),
            part(make_data_url(make_png()[:50], "image/png")),
        )
    assert "[0].content[1]: the file is damaged" in caught.value.message
    is_dropped_by_claude_code = "Could not process image" in caught.value.message
    assert is_dropped_by_claude_code == (dialect == "messages" and forms is IMAGE_FORMS)
    assert (api_client.get_balance(), vllm.requests) == (before, [])


def test_loopback_url_is_rejected_by_default(make_gateway, site):
    site.requests.clear()
    with pytest.raises(openai.BadRequestError, match="could not be fetched"):
        send_chat(
            make_gateway().create_client(), IMAGE_FORMS["chat"][1](f"http://{site.address}/png")
        )
    assert site.requests == []


def test_a_body_near_32_mib_is_scaled_to_fit_the_backend(api_client, vllm):
    send_chat(
        api_client,
        *[
            make_image_part(
                save_to_bytes(make_noise_image(seed, (2000, 2000)), "PNG", compress_level=0)
            )
            for seed in (1, 2)
        ],
    )
    sizes = [len(part["image_url"]["url"]) for part in get_last_backend_content(vllm)[:-1]]
    assert len(sizes) == 2
    assert 2**20 < sum(sizes) < 6 * 2**20


def test_a_document_too_large_for_the_backend_is_a_413(api_client, vllm):
    with pytest.raises(openai.APIStatusError, match="6 MiB") as caught:
        send_chat(api_client, FILE_FORMS["chat"][1](make_data_url(b"words " * 1_100_000)))
    assert (caught.value.status_code, vllm.requests) == (413, [])


def test_a_text_only_request_never_calls_the_media_function(api_client, monkeypatch):
    calls = []
    monkeypatch.setattr(
        sandbox.MediaLambda, "_invoke_function", lambda self, event: calls.append(event)
    )
    assert (api_client.post_chat().status_code, calls) == (200, [])


def test_invocation_includes_the_account_id_for_caching(gateway, monkeypatch):
    accounts, invoke = [], MediaClient._invoke_function

    def record_account(reader, payload):
        accounts.append(json.loads(payload)["account"])
        return invoke(reader, payload)

    monkeypatch.setattr(MediaClient, "_invoke_function", record_account)
    first_client, second_client = gateway.create_client(), gateway.create_client()
    for api_client in (first_client, first_client, second_client):
        send_chat(api_client, make_image_part(make_png()))
    assert accounts[0] == accounts[1] != accounts[2]
