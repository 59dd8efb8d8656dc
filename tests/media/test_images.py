import base64
import json
import random
import textwrap
from itertools import pairwise
from urllib.parse import quote

import pytest
from PIL import Image

from shannon_gateway.attachments import limits
from tests.media.files import (
    encode_base64,
    extract_images,
    extract_parts,
    get_rejection,
    invoke_handler,
    make_data_url,
    make_noise_image,
    make_png,
    open_image,
    save_to_bytes,
)
from tests.media.pdfs import make_pdf


def extract_image(data):
    [output_image] = extract_images(data, kind="image")
    return output_image


def is_close_colour(pixel, colour):
    return all(abs(actual - expected) < 12 for actual, expected in zip(pixel, colour, strict=True))


@pytest.mark.parametrize(
    ("mode", "image_format"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "JPEG")]
)
def test_valid_image_passes_through_with_its_detected_media_type(mode, image_format):
    url = make_data_url(save_to_bytes(Image.new(mode, (64, 48), "red"), image_format), "image/gif")
    assert extract_parts(url, kind="image") == [
        {"media_type": f"image/{image_format.lower()}", "base64": None}
    ]


@pytest.mark.parametrize("image_format", ["WEBP", "GIF", "BMP", "TIFF"])
def test_other_formats_become_png_or_jpeg(image_format):
    output_image = extract_image(save_to_bytes(Image.new("RGB", (64, 48), "red"), image_format))
    assert output_image.format in ("PNG", "JPEG")
    assert is_close_colour(output_image.getpixel((5, 5)), (255, 0, 0))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_is_applied_once(image_format):
    image = Image.new("RGB", (80, 40), "blue")
    image.paste("red", (0, 0, 40, 40))
    exif = Image.Exif()
    exif[0x0112] = 6
    output_image = extract_image(save_to_bytes(image, image_format, exif=exif))
    assert output_image.size == (40, 80)
    assert is_close_colour(output_image.getpixel((20, 10)), (255, 0, 0))
    assert 0x0112 not in output_image.getexif()


@pytest.mark.parametrize(
    ("image", "image_format", "colour"),
    [
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("I;16", (9, 9), 0x8080), "PNG", (128, 128, 128)),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (9, 9), (0, 0)), "PNG", (255, 255, 255)),
    ],
)
def test_colour_mode_conversion_preserves_colours(image, image_format, colour):
    assert is_close_colour(
        extract_image(save_to_bytes(image, image_format)).convert("RGB").getpixel((4, 4)), colour
    )


@pytest.mark.parametrize("foreground", ["white", "black"])
def test_foreground_on_a_transparent_background_stays_visible(foreground):
    image = Image.new("RGBA", (40, 40), (0, 0, 0, 0))
    image.paste(foreground, (10, 10, 30, 30))
    darkest, lightest = extract_image(save_to_bytes(image, "PNG")).convert("L").getextrema()
    assert lightest - darkest > 200


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP"])
def test_animation_yields_its_first_frame_and_a_note(image_format):
    first, second = (Image.new("RGB", (20, 20), colour) for colour in ("red", "blue"))
    note, output_image = extract_parts(
        save_to_bytes(first, image_format, save_all=True, append_images=[second]), kind="image"
    )
    assert is_close_colour(open_image(output_image).convert("RGB").getpixel((5, 5)), (255, 0, 0))
    assert note == "[Only the first frame of this animation is shown]"


def test_large_image_is_downscaled_and_narrow_image_is_padded():
    width, height = extract_image(save_to_bytes(Image.new("RGB", (6000, 4000)), "JPEG")).size
    assert 8_000_000 < width * height <= 3840 * 2160
    assert width / height == pytest.approx(1.5, 0.01)
    assert extract_image(make_png(size=(1000, 1))).size == (1000, 10)


@pytest.mark.parametrize(
    "encode",
    [
        lambda data: "\r\n".join(textwrap.wrap(encode_base64(data), 76)) + "\n",
        lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
        lambda data: quote(encode_base64(data), safe=""),
        lambda data: make_data_url(data, "image/png"),
    ],
)
def test_base64_variants_are_decoded(encode):
    data = save_to_bytes(make_noise_image(1, (21, 20)), "PNG")
    [part] = extract_parts(f"data:image/png;base64,{encode(data)}", kind="image")
    assert part["base64"] == encode_base64(data)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"", "empty"),
        (make_pdf([""]), "not a PNG, JPEG, WebP, GIF, HEIC or AVIF"),
        (save_to_bytes(make_noise_image(1, (99, 99)), "PNG")[:9000], "damaged"),
        (save_to_bytes(make_noise_image(1, (99, 99)), "JPEG")[:3000], "damaged"),
        ("data:image/png;base64,@@@@", "not valid base64"),
        ("data:image/png,abcd", "must have the form"),
        ("file:///picture.png", "expected an http(s) URL"),
    ],
    ids=range(7),
)
def test_invalid_image_is_rejected_with_its_index_and_cause(file, cause):
    rejection = invoke_handler(make_png(), file, make_png(), kind="image")["refused"]
    assert (rejection["index"], rejection["status"]) == (1, 400)
    assert cause in rejection["cause"]


def test_image_over_the_pixel_limit_is_rejected():
    data = save_to_bytes(Image.new("1", (12_000, 10_001)), "PNG")
    assert (
        get_rejection(data, kind="image")
        == f"413 the image exceeds the limit of {limits.MAX_PIXELS:,} pixels: it has 120,012,000"
    )


def test_appending_images_rarely_reencodes_earlier_images():
    screenshots = [save_to_bytes(make_noise_image(seed, (200, 150)), "PNG") for seed in range(24)]
    turns = [
        invoke_handler(*screenshots[:count], kind="image", budget_bytes=400_000)["parts"]
        for count in range(1, 25)
    ]
    changes = sum(later[:-1] != earlier for earlier, later in pairwise(turns))
    assert 1 <= changes <= 3


@pytest.mark.parametrize("seed", range(8))
def test_images_always_fit_the_byte_budget(seed):
    rng = random.Random(seed)
    sizes = [(rng.randint(1, 500), rng.randint(1, 500)) for _ in range(rng.randint(1, 6))]
    files = [
        save_to_bytes(make_noise_image(seed, size), rng.choice(["PNG", "JPEG", "WEBP"]))
        for size in sizes
    ]
    budget_bytes = rng.randint(50_000, 400_000)
    parts = invoke_handler(*files, kind="image", budget_bytes=budget_bytes)["parts"]
    urls = [
        f"data:image/jpeg;base64,{part['base64'] or encode_base64(file)}"
        for [part], file in zip(parts, files, strict=True)
    ]
    assert (
        len(json.dumps([{"type": "image_url", "image_url": {"url": url}} for url in urls]))
        <= budget_bytes
    )


def test_images_over_budget_at_minimum_size_are_rejected():
    rejection = get_rejection(
        *[save_to_bytes(make_noise_image(1, (99, 99)), "PNG")] * 3,
        kind="image",
        budget_bytes=20_000,
    )
    assert rejection.startswith("413")
    assert "20,000 bytes" in rejection
