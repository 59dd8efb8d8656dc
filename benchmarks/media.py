"""Measures the media function's time and memory on large files: `python -m benchmarks.media`.

Each case uses a new instance, invoked through botocore as the api function invokes it.
"""

import base64
import io
import random
import re
import statistics
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import openpyxl
import psutil
from PIL import Image, ImageDraw

from shannon_cli.sandbox.emulators.media_lambda import MediaLambda
from shannon_cli.sandbox.emulators.server import serve_emulators
from shannon_gateway.attachments.client import MediaClient
from shannon_gateway.config.environment import LAMBDA_PAYLOAD_BYTES, ResourceSettings
from shannon_gateway.conversation import Attachment
from tests.media.pdfs import draw_text, make_pdf

RUN_COUNT = 3
WORDS = "the gateway reads every page of this report in order and keeps its tables whole".split()  # noqa: SIM905


def build_pdf_report(page_count: int) -> bytes:
    """Return a PDF of `page_count` pages, each with 40 lines of text and a 10-row table."""
    rng = random.Random(0)

    def build_page() -> str:
        prose = [
            draw_text(50, 800 - 13 * row, " ".join(rng.choices(WORDS, k=14))) for row in range(40)
        ]
        cells = [
            draw_text(50 + 100 * column, 240 - 14 * row, str(rng.randrange(10**5)))
            for row in range(10)
            for column in range(5)
        ]
        return "".join(prose + cells)

    return make_pdf([build_page() for _ in range(page_count)])


def build_workbook(cell_count: int) -> bytes:
    rng = random.Random(0)
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for _ in range(cell_count // 10):
        day = date(2024, 1, 1) + timedelta(rng.randrange(365))
        sheet.append(
            [day, *rng.choices(WORDS, k=3), *(rng.randrange(10**5) / 100 for _ in range(6))]
        )
    workbook.save(output := io.BytesIO())
    return output.getvalue()


def build_screenshot(index: int) -> bytes:
    image = Image.new("RGB", (1920, 1080), "white")
    for row in range(20):
        ImageDraw.Draw(image).text((20, 50 * row), f"{index} {' '.join(WORDS)}", "black")
    image.save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def build_photo(index: int) -> bytes:
    """Return a 12-megapixel JPEG, like a phone camera's."""
    noise = Image.frombytes("RGB", (200, 150), random.Random(index).randbytes(200 * 150 * 3))
    noise.resize((4032, 3024), Image.Resampling.BICUBIC).save(output := io.BytesIO(), "JPEG")
    return output.getvalue()


def iter_cases() -> Iterator[tuple[str, list[bytes]]]:
    yield "One line of text", [b"Hello"]
    for pages in (100, 1000):
        yield f"PDF, {pages:,} pages", [build_pdf_report(pages)]
    yield "PDF, 100 pages, and three photos", [build_pdf_report(100), *map(build_photo, range(3))]
    for cells in (50_000, 500_000):
        yield f"Workbook, {cells:,} cells", [build_workbook(cells)]
    screenshots = [build_screenshot(index) for index in range(200)]
    yield "50 screenshots that fit as sent", screenshots[:50]
    yield "200 screenshots that must shrink", screenshots


def measure_files(files: list[bytes]) -> tuple[float, float, float, float]:
    """Return the cold, warm and cached call durations for `files` in seconds, and the peak MB.

    The cold call starts the process. Each warm call uses a new account, so it misses the cache.
    """
    urls = [f"data:;base64,{base64.b64encode(file).decode()}" for file in files]
    attachments = [Attachment("file", "file", url) for url in urls]
    settings = ResourceSettings(table="", endpoints={}, media_function="media")
    seconds = []
    with (
        MediaLambda(allows_large_attachment=True) as function,
        serve_emulators({"lambda": function}) as aws,
    ):
        aws.get_client("lambda")
        for account in [*range(1 + RUN_COUNT), *[RUN_COUNT] * RUN_COUNT]:
            start = time.perf_counter()
            MediaClient(aws, settings).read_attachments(
                attachments, LAMBDA_PAYLOAD_BYTES, account=str(account)
            )
            seconds.append(time.perf_counter() - start)
        [instance] = psutil.Process().children()
        status = Path(f"/proc/{instance.pid}/status").read_text()
    peak_kb = int(re.findall(r"VmHWM:\s+(\d+)", status)[0])
    warm, cached = (
        statistics.median(seconds[offset : offset + RUN_COUNT]) for offset in (1, 1 + RUN_COUNT)
    )
    return seconds[0], warm, cached, peak_kb / 1024


def main() -> None:
    print(
        "| Input | Cold, s | Warm, s | A later turn, s | Peak memory, MB |\n|---|---|---|---|---|"
    )
    for name, files in iter_cases():
        cold, warm, cached, peak = measure_files(files)
        print(f"| {name} | {cold:.2f} | {warm:.2f} | {cached:.3f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
