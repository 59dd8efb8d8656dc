"""Messages content block models, and their conversion to `Message`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field

from shannon_gateway import errors
from shannon_gateway.conversation import Attachment, JsonObject, Message, Part, Role, ToolCall
from shannon_gateway.dialects import fields
from shannon_gateway.dialects.fields import Array, Noted, Other, RequestModel, TypeDiscriminator
from shannon_gateway.dialects.messages.tools import ToolChange
from shannon_gateway.dialects.provider_tool_history import format_provider_item
from shannon_gateway.dialects.replayed_reasoning import REASONING_PART_TYPES, extract_reasoning

# Omitted from the prompt: ciphertext, provider metadata, and searches, whose results the following
# answer already reflects.
_OMITTED_BLOCK_TYPES = (
    "fallback",
    "mcp_tool_listing",
    "redacted_thinking",
    "tool_search_tool_result",
    "web_search_tool_result",
)
_OMITTED_SERVER_TOOLS = ("web_search", "tool_search_tool_bm25", "tool_search_tool_regex")


class TextBlock(RequestModel):
    schema_description = "Text."

    type: Literal["text"]
    text: str = Field(description="What the model reads.")
    citations: Any = Field(
        default=None,
        description="In an earlier reply, marks a piece of a sentence. It is joined to the text "
        "around it.",
    )


class Base64Source(RequestModel):
    schema_description = "Bytes that come with the request."

    type: Literal["base64"]
    media_type: str | None = Field(
        default=None, description="Their type, such as `image/png` or `application/pdf`."
    )
    data: str = Field(description="The bytes in base64.")


class UrlSource(RequestModel):
    schema_description = "Bytes that the gateway fetches."

    type: Literal["url"]
    url: str = Field(description="An `http(s)` URL.")


class ImageBlock(RequestModel):
    schema_description = "An image."

    type: Literal["image"] = Field(json_schema_extra={"x-needs": "image"})
    source: Annotated[Base64Source | UrlSource | Other, TypeDiscriminator()] = Field(
        description="Where the image is."
    )


class TextSource(RequestModel):
    schema_description = "A document that is plain text."

    type: Literal["text"]
    data: str = Field(description="The text.")


class ContentSource(RequestModel):
    schema_description = "A document that is made of blocks."

    type: Literal["content"]
    content: str | Array[Annotated[TextBlock | ImageBlock | Other, TypeDiscriminator()]] = Field(
        description="Its text and images."
    )


class DocumentBlock(RequestModel):
    schema_description = "A document or a plain-text file."

    type: Literal["document"] = Field(json_schema_extra={"x-needs": "file"})
    source: Annotated[
        Base64Source | UrlSource | TextSource | ContentSource | Other, TypeDiscriminator()
    ] = Field(description="Where the document is.")
    title: str | None = Field(default=None, description="A title, which the model reads first.")
    context: str | None = Field(
        default=None, description="A remark on the document, which the model reads after the title."
    )


class SearchResultBlock(RequestModel):
    schema_description = "A result of your own search."

    type: Literal["search_result"]
    title: str = Field(description="The result's title.")
    source: str = Field(description="Where it was found.")
    content: Array[TextBlock] = Field(description="Its text.")


class ToolReferenceBlock(RequestModel):
    schema_description = "Tells the model that a tool is now available."

    type: Literal["tool_reference"]
    tool_name: str = Field(description="The name of one of `tools`.")


Content = TextBlock | ImageBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock | Noted


class ThinkingBlock(RequestModel):
    schema_description = "The reasoning of an earlier reply. Its signature is not checked."

    type: Literal["thinking"]
    thinking: str = Field(description="The reasoning.")


class ToolUseBlock(RequestModel):
    schema_description = "A tool call of an earlier reply."

    type: Literal["tool_use"]
    id: str = Field(description="The id that the tool's result repeats.")
    name: str = Field(description="The tool that was called.")
    input: JsonObject = Field(description="The arguments.")


class ToolResultBlock(RequestModel):
    schema_description = "What a tool returned."

    type: Literal["tool_result"]
    tool_use_id: str = Field(description="The call that this answers.")
    content: str | Array[Annotated[Content, TypeDiscriminator()]] | None = Field(
        default=None, description="Text, or a list of blocks."
    )
    is_error: bool | None = Field(
        default=None, description="With `true`, the model is told that the tool failed."
    )


class CompactionBlock(RequestModel):
    schema_description = "A provider's summary of earlier turns."

    type: Literal["compaction"]
    content: str | None = Field(
        default=None, description="The summary, which the model reads as user text."
    )
    tool_changes: Array[ToolChange] | None = Field(
        default=None, description="The changes that those turns made to the tools."
    )


Block = Annotated[
    Content | ThinkingBlock | ToolUseBlock | ToolResultBlock | ToolChange | CompactionBlock,
    TypeDiscriminator(),
]


class Turn(RequestModel):
    role: Literal["user", "assistant", "system"] = Field(
        description="Who speaks. The model continues a last `assistant` message."
    )
    content: str | Array[Block] | None = Field(
        default=None,
        description="Text, or a list of blocks. Only a `system` message may leave it out.",
    )
    output_config: fields.EffortOptions | None = Field(
        default=None, description="On a `system` message, sets the effort from here on."
    )


def convert_turn(turn: Turn, location: str) -> list[Message]:
    if isinstance(turn.content, str):
        return [Message(turn.role, [turn.content])]
    if turn.content is None and turn.role != "system":
        raise errors.make_missing_field_error(f"{location}.content")
    preceding, message = _convert_blocks(turn.content or [], turn.role, location)
    has_assistant_content = message.tool_calls or message.reasoning
    if has_assistant_content and turn.role != "assistant":
        raise errors.make_invalid_request_error(
            f"{location}: only an assistant has tool_use and thinking blocks"
        )
    return (
        preceding
        if preceding and not (message.parts or has_assistant_content)
        else [*preceding, message]
    )


def _convert_blocks(
    blocks: list[Block], role: Role, location: str
) -> tuple[list[Message], Message]:
    """Return the tool results and compaction summaries in `blocks`, and a message with the rest.

    They are returned separately because chat templates require them before the rest of the turn.
    """
    message = Message(role, [])
    preceding, reasoning_texts, text_chunks = [], [], []
    for index, block in enumerate(blocks):
        if isinstance(block, TextBlock):
            text_chunks.append(block.text)
            if index + 1 == len(blocks) or not _is_citation_split(block, blocks[index + 1]):
                message.parts.append("".join(text_chunks))
                text_chunks.clear()
        elif isinstance(block, ToolResultBlock):
            preceding.append(_convert_tool_result(block, f"{location}.content[{index}]"))
        elif isinstance(block, ThinkingBlock):
            reasoning_texts.append(block.thinking)
        elif (
            role == "assistant" and isinstance(block, Noted) and block.type in REASONING_PART_TYPES
        ):
            reasoning_texts += filter(None, [extract_reasoning(block)])
        elif isinstance(block, ToolUseBlock):
            arguments = orjson.dumps(block.input).decode()
            message.tool_calls.append(ToolCall(block.id, block.name, arguments))
        elif isinstance(block, CompactionBlock):
            preceding += [Message("user", [block.content])] if block.content else []
        else:
            message.parts += _convert_other_block(block, role, f"{location}.content[{index}]")
    message.reasoning = "\n\n".join(reasoning_texts)
    return preceding, message


def iter_tool_changes(turns: list[Turn]) -> Iterator[tuple[str, ToolChange]]:
    for index, turn in enumerate(turns):
        if isinstance(turn.content, list):
            for block in turn.content:
                if isinstance(block, ToolChange):
                    yield f"messages[{index}]", block
                elif isinstance(block, CompactionBlock):
                    yield from (
                        (f"messages[{index}]", change) for change in block.tool_changes or ()
                    )


def _is_citation_split(block: TextBlock, next_block: Block) -> bool:
    """Return whether `block` and `next_block` are one text, split at a citation boundary.

    Anthropic splits an answer wherever a citation begins or ends, even inside a sentence.
    """
    return isinstance(next_block, TextBlock) and bool(block.citations or next_block.citations)


def _convert_other_block(block: Content | ToolChange, role: Role, location: str) -> list[Part]:
    if isinstance(block, ToolChange):
        return []
    if isinstance(block, Noted) and (role != "user" or "_tool_" in block.type):
        return _convert_provider_block(block)
    return _convert_content_block(block, location, in_tool_result=False)


def _convert_provider_block(block: Noted) -> list[Part]:
    is_search = (
        block.type == "server_tool_use" and getattr(block, "name", "") in _OMITTED_SERVER_TOOLS
    )
    return [] if is_search or block.type in _OMITTED_BLOCK_TYPES else [format_provider_item(block)]


def _convert_tool_result(block: ToolResultBlock, location: str) -> Message:
    parts: list[Part] = [fields.TOOL_ERROR_TEXT] if block.is_error else []
    parts += _convert_nested_content(
        block.content or [], f"{location}.content", in_tool_result=True
    )
    return Message("tool", parts, tool_call_id=block.tool_use_id)


def _convert_nested_content(
    content: str | Sequence[Content | Other], location: str, *, in_tool_result: bool
) -> list[Part]:
    if isinstance(content, str):
        return [content]
    return [
        part
        for index, block in enumerate(content)
        for part in _convert_content_block(
            block, f"{location}[{index}]", in_tool_result=in_tool_result
        )
    ]


def _convert_content_block(
    block: Content | Other, location: str, *, in_tool_result: bool
) -> list[Part]:
    match block:
        case TextBlock():
            return [block.text]
        case ToolReferenceBlock():
            return [f"The tool {block.tool_name} is now available."]
        case SearchResultBlock():
            return [f"{block.title} ({block.source})", *(text.text for text in block.content)]
        case ImageBlock():
            return [_convert_attachment("image", block.source, location, in_tool_result)]
        case DocumentBlock():
            return _convert_document(block, location, in_tool_result)
        case Noted(type="browser_state"):
            return [format_provider_item(block)]
    error = fields.make_unsupported_type_error(location, block.type)
    return [fields.raise_or_make_placeholder(error, block.type, in_tool_result=in_tool_result)]


def _convert_document(block: DocumentBlock, location: str, in_tool_result: bool) -> list[Part]:
    heading: list[Part] = [text for text in (block.title, block.context) if text]
    if isinstance(block.source, TextSource):
        return [*heading, block.source.data]
    if isinstance(block.source, ContentSource):
        content_location = f"{location}.source.content"
        return [
            *heading,
            *_convert_nested_content(
                block.source.content, content_location, in_tool_result=in_tool_result
            ),
        ]
    return [*heading, _convert_attachment("file", block.source, location, in_tool_result)]


def _convert_attachment(
    kind: Literal["image", "file"],
    source: Base64Source | UrlSource | Other,
    location: str,
    in_tool_result: bool,
) -> Part:
    if isinstance(source, Base64Source):
        return Attachment(kind, location, fields.build_data_url(source.data, source.media_type))
    if isinstance(source, UrlSource):
        return Attachment(kind, location, source.url)
    is_file_id = source.type == "file"
    error = (
        fields.make_file_id_error(location)
        if is_file_id
        else fields.make_unsupported_type_error(location, source.type)
    )
    return fields.raise_or_make_placeholder(error, kind, in_tool_result=in_tool_result)
