"""Builds test attachments and passes them to the media function's handler."""

import base64
import io
import lzma
import random
import zipfile
from pathlib import Path

from PIL import Image

from shannon_media.handler import handle

BUDGET_BYTES = 6_000_000
SAMPLES = Path(__file__).with_name("samples")


def encode_base64(data):
    return base64.b64encode(data).decode()


def make_data_url(data, media_type="application/octet-stream"):
    return f"data:{media_type};base64,{encode_base64(data)}"


def invoke_handler(
    *files,
    kind="file",
    budget_bytes=BUDGET_BYTES,
    supports_images=True,
    account=None,
    filename=None,
):
    """Invoke the handler with `files`, each given as bytes or a URL."""
    urls = [file if isinstance(file, str) else make_data_url(file) for file in files]
    attachments = [{"kind": kind, "url": url, "filename": filename} for url in urls]
    options = {"account": account, "room_bytes": budget_bytes, "sees_images": supports_images}
    return handle({"attachments": attachments, **options}, None)


def extract_parts(file, **options):
    response = invoke_handler(file, **options)
    assert "parts" in response, response
    return response["parts"][0]


def extract_lines(file, **options):
    """Return the non-empty text lines of `file`, without the start and end markers."""
    text = "\n".join(part for part in extract_parts(file, **options) if isinstance(part, str))
    return [line for line in text.splitlines() if line][1:-1]


def extract_images(file, **options):
    return [
        open_image(part) for part in extract_parts(file, **options) if not isinstance(part, str)
    ]


def get_rejection(*files, **options):
    rejection = invoke_handler(*files, **options)["refused"]
    return f"{rejection['status']} {rejection['cause']}"


def open_image(part):
    return Image.open(io.BytesIO(base64.b64decode(part["base64"])))


def save_to_bytes(document, *args, **options):
    output = io.BytesIO()
    document.save(output, *args, **options)
    return output.getvalue()


def load_sample(name):
    return lzma.decompress((SAMPLES / f"{name}.xz").read_bytes())


def make_zip(parts):
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for path, content in parts.items():
            archive.writestr(path, content)
    return output.getvalue()


def make_png(colour="red", size=(40, 30)):
    return save_to_bytes(Image.new("RGB", size, colour), "PNG")


def make_noise_image(seed, size):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


def edit_zip(package, changes):
    """Return the ZIP `package` with `changes`: {path: new text, or function of the old text}."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(package)) as old, zipfile.ZipFile(output, "w", 8) as new:
        for path in old.namelist():
            if path not in changes:
                new.writestr(path, old.read(path))
        for path, change in changes.items():
            new.writestr(path, change(old.read(path).decode()) if callable(change) else change)
    return output.getvalue()
