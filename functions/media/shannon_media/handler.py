"""The media function's handler.

in:   {"attachments": [{"kind", "url", "filename"}], "account", "room_bytes", "sees_images"}
out:  {"parts": [[text or {"media_type", "base64"}]]}, one list for each attachment,
      where a null `base64` means that the image is unchanged;
or:   {"refused": {"index", "status", "cause"}}

If a request's attachments need several events, these keys make them share one budget:
  "is_measurement"     returns only {"spent_bytes", "image_sizes"};
  "other_image_sizes"  the "image_sizes" of the other events, which count toward the image size cap;
  "cap_bytes"          that cap, which every result with "parts" also has.

An attachment of kind "text" yields an empty list unless it is plain text.
"""

import logging
from contextlib import closing

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import Budget, TooLargeError, UnreadableError
from shannon_gateway.conversation import JsonObject
from shannon_gateway.observability import log_failure, log_uncaught_errors
from shannon_media import documents, images
from shannon_media.cache import ExtractionResult, ResultCache
from shannon_media.download import Downloader
from shannon_media.extracted_content import ContentPart, ExtractedContent
from shannon_media.images import EncodedImage
from shannon_media.sources import load_urls

_result_cache = ResultCache()


@log_uncaught_errors
def handle(event: JsonObject, context: object) -> JsonObject:
    attachments = event["attachments"]
    reader = _AttachmentReader(event)
    part_lists: list[list[ContentPart]] = []
    try:
        with closing(
            load_urls([attachment_json["url"] for attachment_json in attachments], Downloader())
        ) as files:
            for attachment, data in zip(attachments, files, strict=True):
                part_lists.append(reader.read_attachment(attachment, data))
        image_sizes, budget = _list_shrinkable_sizes(part_lists), reader.budget
        if event.get("is_measurement"):
            spent_bytes = event["room_bytes"] - budget.remaining_bytes
            return {"spent_bytes": spent_bytes, "image_sizes": image_sizes}
        if (cap_bytes := event.get("cap_bytes")) is None:
            image_sizes += event.get("other_image_sizes", ())
            cap_bytes = images.compute_size_cap(image_sizes, budget.remaining_bytes)
        part_lists = [
            [reader.shrink_part(part, cap_bytes) for part in parts] for parts in part_lists
        ]
    except UnreadableError as error:
        index = min(len(part_lists), len(attachments) - 1)
        return {"refused": {"index": index, "status": error.status, "cause": str(error)}}
    return {
        "cap_bytes": cap_bytes,
        "parts": [
            [_serialize_part(part, attachment["url"]) for part in parts]
            for attachment, parts in zip(attachments, part_lists, strict=True)
        ],
    }


class _AttachmentReader:
    """Extracts one request's attachments and shrinks their images, caching both per account."""

    def __init__(self, event: JsonObject) -> None:
        self._account_id = event.get("account")  # None disables caching
        self._supports_images = event["sees_images"]
        self.budget = Budget(event["room_bytes"])

    def read_attachment(self, attachment: JsonObject, data: bytes) -> list[ContentPart]:
        kind, filename = attachment["kind"], attachment.get("filename")

        def read_uncached() -> ExtractionResult:
            budget_copy = self.budget.copy()
            content = ExtractedContent(budget_copy, supports_images=self._supports_images)
            parts = _extract_parts(kind, filename, data, content)
            return ExtractionResult(
                parts, self.budget.remaining_bytes - budget_copy.remaining_bytes
            )

        result = _result_cache.get_or_compute(
            self._account_id, data, [kind, filename, self._supports_images], read_uncached
        )
        self.budget.consume_bytes(result.spent_bytes)
        return list(result.parts)

    def shrink_part(self, part: ContentPart, cap_bytes: int) -> ContentPart:
        if isinstance(part, str) or part.json_bytes <= (
            max_bytes := max(cap_bytes, part.floor_bytes)
        ):
            return part
        self.budget.check_limits()
        result = _result_cache.get_or_compute(
            self._account_id,
            part.data,
            max_bytes,
            lambda: ExtractionResult([images.shrink_image(part, max_bytes)]),
        )
        return result.parts[0]


def _list_shrinkable_sizes(part_lists: list[list[ContentPart]]) -> list[images.ImageSize]:
    return [
        (part.json_bytes, part.min_bytes)
        for parts in part_lists
        for part in parts
        if isinstance(part, EncodedImage) and part.json_bytes > part.min_bytes
    ]


def _extract_parts(
    kind: str, filename: str | None, data: bytes, content: ExtractedContent
) -> list[ContentPart]:
    try:
        if not data:
            raise UnreadableError("the file is empty")
        if kind == "text" and not documents.is_plain_text(data):
            return []
        if kind == "image" or images.is_image(data):
            _read_image(data, content)
        else:
            documents.read_document(data, filename, content)
        return content.finalize_parts()
    except UnreadableError:
        raise
    except MemoryError:
        raise TooLargeError(f"reading needs more than the limit of {limits.MEMORY_MB} MB") from None
    except Exception as error:
        # Parsers raise arbitrary exceptions for a corrupt file, with messages that may quote it.
        log_failure(error, "file rejected", level=logging.WARNING, metric="DamagedFiles")
        raise UnreadableError("the file is damaged or incomplete") from None


def _read_image(data: bytes, content: ExtractedContent) -> None:
    content.add_image(image := images.read_image(data))
    if image.is_first_frame:
        content.add_text("[Only the first frame of this animation is shown]")


def _serialize_part(part: ContentPart, url: str) -> str | JsonObject:
    if isinstance(part, str):
        return part
    encoded = part.to_base64()
    return {
        "media_type": part.media_type,
        "base64": None if encoded == url.partition(",")[2] else encoded,
    }
