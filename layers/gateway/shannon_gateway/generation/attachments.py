"""Validates attachments against a model's accepted inputs. Every model accepts plain-text files."""

import re
from collections.abc import Collection
from dataclasses import replace

from shannon_gateway import errors
from shannon_gateway.conversation import Attachment, Message, Part, format_unreadable_placeholder

# Identifies binary files before anything is reserved or fetched: the base64 magic bytes of PDF,
# Office, RTF, PNG and JPEG files, or their file extensions in a URL.
_BINARY_FILE_PATTERN = re.compile(
    r"data:[^,]{0,200},(?:JVBERi|UEsDB|0M8R4|e1xydG|iVBORw|/9j/)"
    r"|(?i:https?://[^/]{1,255}/[^?#]{0,2000}\.(?:pdf|docx?|xlsx?|pptx?|png|jpe?g)(?:[?#]|\Z))"
)


def validate_attachments(
    messages: list[Message], model_id: str, accepted_inputs: Collection[str]
) -> list[Message]:
    """Return `messages` with each attachment checked against `accepted_inputs`, or raise a 400."""
    validated = []
    for message in messages:
        for part in message.parts:
            if isinstance(part, Attachment):
                parts = [
                    _validate_part(part, message, model_id, accepted_inputs)
                    for part in message.parts
                ]
                message = replace(message, parts=parts)
                break
        validated.append(message)
    return validated


def replace_or_reject_attachment(kind: str, message: Message, model_id: str) -> str:
    """Raise a 400 for unsupported `kind`, or return a placeholder if `message` is a tool result.

    An agent cannot remove a tool result from its history, so a 400 would fail every later request.
    """
    if message.role == "tool" or message.tool_call_id:  # an unpaired result has role "user"
        return format_unreadable_placeholder(kind)
    error_message = f"{model_id} does not accept {kind} input"
    raise (
        errors.make_unreadable_image_error if kind == "image" else errors.make_invalid_request_error
    )(error_message)


def _validate_part(
    part: Part, message: Message, model_id: str, accepted_inputs: Collection[str]
) -> Part:
    if not isinstance(part, Attachment):
        return part
    if part.kind not in accepted_inputs:
        if part.kind == "image" or _BINARY_FILE_PATTERN.match(part.url):
            return replace_or_reject_attachment(part.kind, message, model_id)
        part = replace(part, kind="text")
    if message.role not in ("user", "tool"):
        raise errors.make_invalid_request_error(
            f"{part.where}: send images and files in a user message"
        )
    return part
