"""The client that invokes the media function. It never parses file contents.

A stored conversation's attachments may exceed Lambda's payload limit, so they are sent in batches.
The batches share one size budget and one image size cap, so the result is that of a single call.
"""

import time
from collections.abc import Sequence
from functools import partial

import orjson
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from shannon_gateway import errors
from shannon_gateway.attachments import limits
from shannon_gateway.clients import AwsClients, retry_closed_connection
from shannon_gateway.config.environment import ResourceSettings
from shannon_gateway.conversation import Attachment, Image, JsonObject

_ENVELOPE_BYTES = 1024
_IMAGE_SIZES_BYTES = 16 * 2**10  # for `other_image_sizes`, of at most 768 images that can shrink


class MediaClient:
    def __init__(self, aws: AwsClients, settings: ResourceSettings) -> None:
        self._aws = aws
        self._function = settings.media_function
        self._max_payload_bytes = settings.media_payload_bytes

    def read_attachments(
        self,
        attachments: Sequence[Attachment],
        available_bytes: int,
        *,
        account: str,
        supports_images: bool = True,
    ) -> list[list[str | Image]]:
        """Return the text and images of each attachment, in at most `available_bytes` of JSON.

        An attachment of kind "text" that is not plain text returns an empty list. The media
        function caches results per `account`, which may be any string that is unique to the
        account.
        """
        if not attachments:
            return []
        if len(attachments) > limits.MAX_ATTACHMENTS:
            raise errors.make_too_large_error(
                f"The request has {len(attachments)} images and files; "
                f"the limit is {limits.MAX_ATTACHMENTS}"
            )
        max_bytes = self._max_payload_bytes - _ENVELOPE_BYTES
        budget_bytes = min(available_bytes, max_bytes)
        event = {"account": account, "room_bytes": budget_bytes, "sees_images": supports_images}
        deadline = time.monotonic() + limits.READ_TIMEOUT_SECONDS

        def invoke_batch(indexes: list[int], **options: object) -> JsonObject:
            batch = [attachments[index] for index in indexes]
            return self._invoke_batch(batch, event | options, deadline)

        first_batch, *other_batches = _split_batches(attachments, max_bytes - _IMAGE_SIZES_BYTES)
        image_sizes = []
        for batch in other_batches:
            measurement = invoke_batch(batch, room_bytes=budget_bytes, is_measurement=True)
            budget_bytes -= measurement["spent_bytes"]
            image_sizes += measurement["image_sizes"]
        result = invoke_batch(first_batch, room_bytes=budget_bytes, other_image_sizes=image_sizes)
        parts_by_index = dict(zip(first_batch, result["parts"], strict=True))
        for batch in other_batches:
            part_lists = invoke_batch(batch, cap_bytes=result["cap_bytes"])["parts"]
            parts_by_index.update(zip(batch, part_lists, strict=True))
        return [
            [_parse_part(part, attachment) for part in parts_by_index[index]]
            for index, attachment in enumerate(attachments)
        ]

    def _invoke_batch(
        self, batch: list[Attachment], event: JsonObject, deadline: float
    ) -> JsonObject:
        if time.monotonic() > deadline:
            raise errors.make_too_large_error(
                "Reading the images and files takes longer than the limit of "
                f"{limits.READ_TIMEOUT_SECONDS} seconds"
            )
        result = self._invoke_function(orjson.dumps({"attachments": batch} | event))
        if rejection := result.get("refused"):
            raise _make_rejection_error(
                batch[rejection["index"]], rejection["status"], rejection["cause"]
            )
        return result

    def _invoke_function(self, payload: bytes) -> JsonObject:
        try:
            invoke = self._aws.get_client("lambda").invoke
            response = retry_closed_connection(
                partial(invoke, FunctionName=self._function, Payload=payload)
            )
            result: JsonObject = orjson.loads(response["Payload"].read())
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code in ("RequestEntityTooLargeException", "RequestTooLargeException"):
                raise errors.make_too_large_error(
                    f"An image or file is {len(payload):,} bytes, which exceeds the limit of "
                    f"{self._max_payload_bytes:,} bytes; send it by URL"
                ) from None
            if code == "TooManyRequestsException":
                message = "Too many files are being read. Please retry."
                raise errors.make_unavailable_error("media", message, 2) from None
            raise _make_media_error() from None
        except (BotoCoreError, HTTPError, orjson.JSONDecodeError):
            raise _make_media_error() from None
        if "FunctionError" in response:
            raise _make_crash_error(result.get("errorType"))
        return result


def _split_batches(attachments: Sequence[Attachment], max_bytes: int) -> list[list[int]]:
    """Return batches of indexes of `attachments`. One that exceeds `max_bytes` is alone.

    URLs to fetch are in the first batch, which is the only one that is sent once.
    """
    batches: list[list[int]] = []
    remaining_bytes = 0
    are_inline = [attachment.url[:5].lower() == "data:" for attachment in attachments]
    for index in sorted(range(len(attachments)), key=are_inline.__getitem__):
        if (size_bytes := len(orjson.dumps(attachments[index])) + 1) > remaining_bytes:
            batches.append([])
            remaining_bytes = max_bytes
        batches[-1].append(index)
        remaining_bytes -= size_bytes
    return list(map(sorted, batches))


def _parse_part(part: str | JsonObject, attachment: Attachment) -> str | Image:
    if isinstance(part, str):
        return part
    # The media function omits the data of an unchanged image, so reuse the request's.
    return Image(part["media_type"], part["base64"] or attachment.url.partition(",")[2])


def _make_rejection_error(attachment: Attachment, status: int, cause: str) -> errors.ApiError:
    name = f" ({attachment.filename[:200]})" if attachment.filename else ""
    message = f"{attachment.where}{name}: {cause}"
    if status == 400 and attachment.kind == "image":
        return errors.make_unreadable_image_error(message)
    return errors.make_invalid_request_error(message, status)


def _make_crash_error(error_type: str | None) -> errors.ApiError:
    """Return the error for a function crash of `error_type`.

    A timeout or out-of-memory error would recur with the same files, so it is a non-retryable 413.
    """
    if error_type in ("Sandbox.Timedout", "Runtime.OutOfMemory"):
        return errors.make_too_large_error(
            f"Reading the images and files takes more than the limit of "
            f"{limits.TIMEOUT_SECONDS} seconds or {limits.MEMORY_MB} MB of memory"
        )
    return _make_media_error()


def _make_media_error() -> errors.ApiError:
    return errors.make_service_error(
        "media", "The images and files could not be read. Please retry."
    )
