"""Chat Completions message models, and their conversion to `Message`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from shannon_gateway import errors
from shannon_gateway.conversation import Attachment, Message, Part, ToolCall
from shannon_gateway.dialects import fields
from shannon_gateway.dialects.fields import Array, Other, Refusal, RequestModel, TypeDiscriminator
from shannon_gateway.dialects.replayed_reasoning import ReasoningPart, join_reasoning_parts

# LangChain keeps another provider's call in `content`, and repeats it in `tool_calls`.
_CALL_PART_TYPES = ("tool_call", "tool_use", "function_call")


class TextPart(RequestModel):
    schema_description = "Text."

    type: Literal["text"]
    text: str = Field(description="What the model reads.")


class ImageUrl(RequestModel):
    url: str = Field(description="An `http(s)` URL, or a `data:` URL with base64.")


class ImagePart(RequestModel):
    schema_description = "An image."

    type: Literal["image_url"] = Field(json_schema_extra={"x-needs": "image"})
    image_url: ImageUrl | str = Field(description="Where the image is.")


class FileSource(RequestModel):
    type: Literal["base64", "url"] = Field(
        description="Whether the file comes in `data` or from `url`."
    )
    media_type: str | None = Field(
        default=None, description="The file's type, such as `application/pdf`."
    )
    data: str | None = Field(default=None, description="The file in base64.")
    url: str | None = Field(
        default=None, description="An `http(s)` URL from which the gateway fetches the file."
    )


class FileData(RequestModel):
    file_data: str | None = Field(
        default=None, description="The file in base64, or as a `data:` URL."
    )
    filename: str | None = Field(default=None, description="The file's name.")


class FilePart(RequestModel):
    schema_description = "A document or a plain-text file."

    type: Literal["file"] = Field(json_schema_extra={"x-needs": "file"})
    source: FileSource | None = Field(default=None, description="The file, by its data or URL.")
    file: FileData | None = Field(
        default=None, description="The file in OpenAI's form, in place of `source`."
    )


ContentPart = Annotated[
    TextPart | Refusal | ImagePart | FilePart | ReasoningPart | Other, TypeDiscriminator()
]


class CalledFunction(RequestModel):
    name: str = Field(description="The tool that was called.")
    arguments: str | None = Field(
        default=None, description="The arguments, as a JSON object in a string."
    )
    input: str | None = Field(default=None, description="The text that a custom tool was given.")


class PastCall(RequestModel):
    id: str = Field(description="The id that the tool's result repeats.")
    function: CalledFunction | None = Field(default=None, description="The call of a function.")
    custom: CalledFunction | None = Field(
        default=None, description="The call of a custom tool, in place of `function`."
    )


class ChatMessage(RequestModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"] = Field(
        description="Who speaks. `developer` is read as `system`, and `function` is the older "
        "form of `tool`."
    )
    content: str | Array[ContentPart] | None = Field(
        default=None,
        description="Text, or a list of parts. Only an assistant or a tool may leave it out.",
    )
    reasoning_content: str | None = Field(
        default=None, description="An assistant's reasoning, as an earlier reply had it."
    )
    reasoning: Any = Field(
        default=None, description="The same, under the name that vLLM and OpenRouter give it."
    )
    refusal: str | None = Field(
        default=None, description="An assistant's refusal, which the model reads as text."
    )
    tool_calls: Array[PastCall] | None = Field(
        default=None, description="The tools that an assistant called."
    )
    tool_call_id: str | None = Field(
        default=None, description="The call that a `tool` message answers."
    )
    function_call: CalledFunction | None = Field(
        default=None, description="The older form of `tool_calls`."
    )


def convert_message(message: ChatMessage, index: int) -> Message:
    content, role = message.content or [], message.role
    if isinstance(content, str):
        parts: list[Part] = [content]
    else:
        location, in_tool_result = f"messages[{index}].content", role == "tool"
        parts = [
            _convert_part(part, f"{location}[{part_index}]", in_tool_result)
            for part_index, part in enumerate(content)
            if role != "assistant" or _is_answer_part(part, message)
        ]
    match role:
        case "assistant":
            return _convert_assistant_message(message, parts, index)
        case "function":
            return Message("tool", parts, tool_call_id=_make_legacy_call_id(index - 1))
        case "tool":
            if message.tool_call_id is None:
                raise errors.make_missing_field_error(f"messages[{index}].tool_call_id")
            return Message("tool", parts, tool_call_id=message.tool_call_id)
    if message.content is None:
        raise errors.make_missing_field_error(f"messages[{index}].content")
    return Message("user" if role == "user" else "system", parts)


def _is_answer_part(part: ContentPart, message: ChatMessage) -> bool:
    is_repeated_call = message.tool_calls and part.type in _CALL_PART_TYPES
    return not (is_repeated_call or isinstance(part, ReasoningPart))


def _convert_assistant_message(message: ChatMessage, parts: list[Part], index: int) -> Message:
    calls = []
    for call_index, call in enumerate(message.tool_calls or ()):
        if (function := call.function or call.custom) is None:
            raise errors.make_missing_field_error(
                f"messages[{index}].tool_calls[{call_index}].function"
            )
        calls.append(_convert_tool_call(call.id, function))
    if message.function_call and not calls:
        calls.append(_convert_tool_call(_make_legacy_call_id(index), message.function_call))
    if message.refusal:
        parts.append(message.refusal)
    reasoning = message.reasoning_content or message.reasoning
    if not reasoning and isinstance(message.content, list):
        reasoning = join_reasoning_parts(message.content)
    return Message("assistant", parts, reasoning if isinstance(reasoning, str) else "", calls)


def _convert_tool_call(call_id: str, function: CalledFunction) -> ToolCall:
    if function.input is not None:
        return ToolCall(call_id, function.name, fields.encode_custom_tool_input(function.input))
    return ToolCall(call_id, function.name, function.arguments or "")


def _make_legacy_call_id(index: int) -> str:
    """Return an id for the legacy `function_call` in message `index`, which has none.

    Its result is always the next message.
    """
    return f"call_{index}"


def _convert_part(part: ContentPart, location: str, in_tool_result: bool) -> Part:
    match part:
        case TextPart(text=text) | Refusal(refusal=text):
            return text
        case ImagePart(image_url=ImageUrl(url=url) | str(url)):
            return Attachment("image", location, url)
        case FilePart(source=FileSource(type="base64", data=str(data), media_type=media_type)):
            return Attachment("file", location, fields.build_data_url(data, media_type))
        case FilePart(source=FileSource(type="url", url=str(url))):
            return Attachment("file", location, url)
        case FilePart(source=FileSource(type=source_type)):
            raise errors.make_missing_field_error(
                f"{location}.source.{'url' if source_type == 'url' else 'data'}"
            )
        case FilePart(file=FileData(file_data=str(data), filename=filename)):
            return Attachment("file", location, fields.build_data_url(data), filename)
        case FilePart(file=FileData()):
            return fields.raise_or_make_placeholder(
                fields.make_file_id_error(location), "file", in_tool_result=in_tool_result
            )
        case FilePart():
            raise errors.make_missing_field_error(f"{location}.source")
    return fields.raise_or_make_placeholder(
        fields.make_unsupported_type_error(location, part.type),
        part.type,
        in_tool_result=in_tool_result,
    )
