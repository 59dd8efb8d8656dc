"""Normalizes an image to an upright, opaque PNG or JPEG that the backend accepts.

Agents resend their screenshots on every turn, and the backend's prefix cache hits only on identical
bytes. So an image's encoding depends only on that image until the request exceeds its byte budget,
and then on one shared size cap that changes only by factors of two.
"""

import base64
import io
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL import ExifTags, Image, ImageOps, ImageStat

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import TooLargeError, UnreadableError

MAX_OUTPUT_PIXELS = 3840 * 2160
FIGURE_PIXELS = 1_000_000  # about a thousand tokens
MIN_IMAGE_BYTES = 8 * 1024

ImageSize = tuple[int, int]  # an image's `json_bytes` and `min_bytes`

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*", re.DOTALL
)
_HEIF_SIGNATURE = re.compile(
    rb"\0...ftyp(?:hei[cxms]|hev[cxms]|m[is]f1|avi[fs])", re.DOTALL
)  # HEIC, AVIF
_JSON_OVERHEAD_BYTES = 128  # JSON around an image's base64 in the backend request
_MAX_ASPECT_RATIO = 100  # Qwen's processor rejects an aspect ratio of 200
_JPEG_QUALITY = 85
_SHRUNK_QUALITY = 65
_MAX_CAP_BYTES = 4 * limits.MIB

Image.MAX_IMAGE_PIXELS = None  # read_image checks limits.MAX_PIXELS, with a clearer message
warnings.filterwarnings("ignore", module="PIL")  # keeps malformed-metadata warnings out of the log


@dataclass(frozen=True, slots=True)
class EncodedImage:
    data: bytes
    floor_bytes: int = MIN_IMAGE_BYTES  # the image is never shrunk below this size
    is_first_frame: bool = False

    @property
    def media_type(self) -> str:
        return "image/png" if self.data.startswith(b"\x89PNG") else "image/jpeg"

    @property
    def json_bytes(self) -> int:
        return _compute_json_bytes(self.data)

    @property
    def min_bytes(self) -> int:
        return min(self.json_bytes, self.floor_bytes)

    def to_base64(self) -> str:
        return base64.b64encode(self.data).decode()


def is_image(data: bytes) -> bool:
    return bool(_SIGNATURE.match(data) or _HEIF_SIGNATURE.match(data))


def read_image(data: bytes, max_pixels: int = MAX_OUTPUT_PIXELS) -> EncodedImage:
    if not is_image(data):
        raise UnreadableError("the data is not a PNG, JPEG, WebP, GIF, HEIC or AVIF image")
    image = _open_image(data)
    if image.width * image.height > limits.MAX_PIXELS:
        raise TooLargeError(
            f"the image exceeds the limit of {limits.MAX_PIXELS:,} pixels: "
            f"it has {image.width * image.height:,}"
        )
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        raise UnreadableError("the TIFF image has several pages; send it as a PDF")
    if _can_pass_through(image, max_pixels):
        _verify_integrity(image)
        return EncodedImage(data)
    is_photo = image.format in ("JPEG", "MPO", "HEIF")  # additional frames are camera previews
    is_animated = getattr(image, "is_animated", False)
    image.draft(None, _scale_dimensions(image.size, max_pixels))
    ImageOps.exif_transpose(image, in_place=True)
    flattened = _flatten_image(image)
    flattened = flattened.resize(
        _scale_dimensions(flattened.size, max_pixels), Image.Resampling.LANCZOS
    )
    if is_photo:
        return EncodedImage(_encode_jpeg(_pad_image(flattened), _JPEG_QUALITY))
    return replace(encode_image(flattened), is_first_frame=is_animated)


def encode_image(image: Image.Image, floor_bytes: int = MIN_IMAGE_BYTES) -> EncodedImage:
    """Encode `image` as PNG, or as JPEG if the PNG would be more than twice as large."""
    image = _pad_image(image)
    lossy = _encode_jpeg(image, _JPEG_QUALITY)
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=2, icc_profile=None)
    return EncodedImage(png.getvalue() if png.tell() <= 2 * len(lossy) else lossy, floor_bytes)


def compute_padded_area(width: float, height: float) -> float:
    """Return the area of `width` by `height` after padding to `_MAX_ASPECT_RATIO`."""
    return max(width * height, max(width, height) ** 2 / _MAX_ASPECT_RATIO)


def compute_size_cap(sizes: Sequence[ImageSize], spare_bytes: int) -> int:
    """Return a per-image size cap in bytes at which images of `sizes` fit in `spare_bytes`.

    Each image's `min_bytes` has already been deducted from the budget.
    """

    def count_extra_bytes(cap_bytes: int) -> int:
        return sum(max(min(size, cap_bytes) - min_size, 0) for size, min_size in sizes)

    largest_bytes = max((size for size, _ in sizes), default=0)
    if count_extra_bytes(largest_bytes) <= spare_bytes:
        return largest_bytes
    cap = _MAX_CAP_BYTES
    while count_extra_bytes(cap) > spare_bytes:
        cap //= 2
    return cap


def shrink_image(original: EncodedImage, max_bytes: int) -> EncodedImage:
    image = resized = Image.open(io.BytesIO(original.data), formats=_FORMATS).convert("RGB")
    while _compute_json_bytes(data := _encode_jpeg(resized, _SHRUNK_QUALITY)) > max_bytes:
        # Size falls more slowly than pixel count, so undershoot to save an iteration.
        pixels = (
            resized.width * resized.height * 0.8 * (max_bytes / _compute_json_bytes(data)) ** 1.25
        )
        resized = image.resize(_scale_dimensions(image.size, pixels), Image.Resampling.HAMMING)
    return EncodedImage(data)


def _open_image(data: bytes) -> Image.Image:
    if not _HEIF_SIGNATURE.match(data):
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    import pi_heif  # type: ignore[import-untyped]

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return Image.open(io.BytesIO(data), formats=("AVIF", "HEIF"))


def _can_pass_through(image: Image.Image, max_pixels: int) -> bool:
    if image.format not in ("PNG", "JPEG") or getattr(image, "is_animated", False):
        return False
    if image.width * image.height > max_pixels:
        return False
    if max(image.size) > _MAX_ASPECT_RATIO * min(image.size):
        return False
    # getexif() decodes the entire PNG if its header declares no EXIF.
    if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        return False
    if image.mode == "RGBA":  # most screenshots are RGBA but fully opaque
        return image.getchannel("A").getextrema() == (255, 255)
    return image.mode in ("RGB", "L", "P", "1") and not image.has_transparency_data


def _verify_integrity(image: Image.Image) -> None:
    """Raise if `image` is truncated or corrupt, without the cost of a full decode."""
    if image.format == "JPEG":
        image.draft(None, (1, 1))
        image.load()
    elif image.mode != "RGBA":  # _can_pass_through has already decoded an RGBA image
        image.verify()


def _flatten_image(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # a direct conversion would clip 16-bit values to white
        return image.convert("I").point(lambda value: value / 257).convert("L")
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")
    rgba_image = image if image.mode == "RGBA" else image.convert("RGBA")
    alpha = rgba_image.getchannel("A")
    # Use a dark background only if every opaque pixel is light, as in a white logo.
    opaque_mask = alpha.point(lambda value: 255 * (value > 127))
    foreground = ImageStat.Stat(rgba_image.convert("L"), opaque_mask)
    is_light = foreground.count[0] > 0 and foreground.extrema[0][0] > 200
    background = Image.new("RGB", image.size, "#303030" if is_light else "white")
    background.paste(rgba_image, mask=alpha)
    return background


def _pad_image(image: Image.Image) -> Image.Image:
    min_side = math.ceil(max(image.size) / _MAX_ASPECT_RATIO)
    if min(image.size) >= min_side:
        return image
    padded = Image.new(
        image.mode, (max(image.width, min_side), max(image.height, min_side)), "white"
    )
    padded.paste(image)
    return padded


def _scale_dimensions(size: tuple[int, int], max_pixels: float) -> tuple[int, int]:
    width, height = size
    scale = min(1, math.sqrt(max_pixels / compute_padded_area(width, height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


def _encode_jpeg(image: Image.Image, quality: int) -> bytes:
    output = io.BytesIO()
    image.save(output, "JPEG", quality=quality, optimize=True, comment=b"", xmp=b"")
    return output.getvalue()


def _compute_json_bytes(data: bytes) -> int:
    return 4 * math.ceil(len(data) / 3) + _JSON_OVERHEAD_BYTES
