"""Request models for Responses input items."""

from typing import Annotated, Any, Literal

from pydantic import Field

from shannon_gateway.conversation import JsonObject
from shannon_gateway.dialects import fields
from shannon_gateway.dialects.fields import (
    Array,
    Noted,
    Other,
    Refusal,
    RequestModel,
    ToolArray,
    TypeDiscriminator,
)
from shannon_gateway.dialects.replayed_reasoning import ReasoningPart
from shannon_gateway.dialects.responses.tools import AnyTool, ToolUpdate


class InputText(RequestModel):
    schema_description = "Text."

    type: Literal["input_text", "output_text", "text"]
    text: str = Field(description="What the model reads.")


class InputImage(RequestModel):
    schema_description = "An image."

    type: Literal["input_image"] = Field(json_schema_extra={"x-needs": "image"})
    image_url: str | None = Field(
        default=None, description="An `http(s)` URL, or a `data:` URL with base64."
    )


class InputFile(RequestModel):
    schema_description = "A document or a plain-text file."

    type: Literal["input_file"] = Field(json_schema_extra={"x-needs": "file"})
    file_data: str | None = Field(
        default=None, description="The file in base64, or as a `data:` URL."
    )
    file_url: str | None = Field(
        default=None, description="An `http(s)` URL from which the gateway fetches the file."
    )
    filename: str | None = Field(default=None, description="The file's name.")


class SealedText(RequestModel):
    schema_description = "A message between agents, as Codex sends it."

    type: Literal["encrypted_content"]
    encrypted_content: str = Field(description="Read as text, unless OpenAI has encrypted it.")


InputPart = Annotated[
    InputText | Refusal | InputImage | InputFile | SealedText | ReasoningPart | Other,
    TypeDiscriminator(),
]


class MessageItem(RequestModel):
    schema_description = "A message. `type` may be left out."

    type: Literal["message", None] = None
    role: Literal["system", "developer", "user", "assistant"] = Field(
        description="Who speaks. `developer` is read as `system`."
    )
    content: str | Array[InputPart] = Field(description="Text, or a list of parts.")


class AgentMessage(RequestModel):
    schema_description = "A message from another agent, which the model reads as user text."

    type: Literal["agent_message"]
    author: str | None = Field(default=None, description="The agent that wrote it.")
    recipient: str | None = Field(default=None, description="The agent that it is for.")
    content: str | Array[InputPart] = Field(description="Text, or a list of parts.")


class Thought(RequestModel):
    text: str = Field(description="A piece of the reasoning.")


class ReasoningItem(RequestModel):
    schema_description = "The reasoning of an earlier reply."

    type: Literal["reasoning"]
    content: Array[Thought] | None = Field(default=None, description="The reasoning in full.")
    summary: Array[Thought] | None = Field(
        default=None, description="Read where there is no `content`."
    )


class CallItem(RequestModel):
    call_id: str = Field(description="The id that the tool's output repeats.")
    name: str = Field(description="The tool that was called.")
    namespace: str | None = Field(default=None, description="The namespace that holds the tool.")


class FunctionCallItem(CallItem):
    schema_description = "A function call of an earlier reply."

    type: Literal["function_call"]
    arguments: str | None = Field(
        default=None, description="The arguments, as a JSON object in a string."
    )


class CustomCallItem(CallItem):
    schema_description = "A custom tool's call in an earlier reply."

    type: Literal["custom_tool_call"]
    input: str = Field(description="The text that the tool was given.")


class BuiltInCallItem(RequestModel):
    schema_description = "A built-in tool's call in an earlier reply."

    type: Literal["shell_call", "local_shell_call", "apply_patch_call", "tool_search_call"]
    call_id: str | None = Field(default=None, description="The id that the tool's output repeats.")
    action: JsonObject | None = Field(default=None, description="What a shell was to run.")
    operation: JsonObject | None = Field(
        default=None, description="What `apply_patch` was to change."
    )
    arguments: Any = Field(default=None, description="What `tool_search` was to find.")
    execution: str | None = Field(
        default=None, description="A search that a `server` ran is left out."
    )


class OutputItem(RequestModel):
    schema_description = "What a tool returned."

    type: Literal[
        "function_call_output",
        "custom_tool_call_output",
        "local_shell_call_output",
        "apply_patch_call_output",
    ]
    call_id: str | None = Field(
        default=None,
        description="The call that this answers. Without one, the model reads the output as user "
        "text.",
    )
    id: str | None = Field(
        default=None, description="Stands for `call_id` in a `local_shell_call_output`."
    )
    name: str | None = Field(
        default=None, description="The tool's name, which the model is told where there is no call."
    )
    status: str | None = Field(
        default=None, description="With `failed`, the model is told that the tool failed."
    )
    output: str | Array[InputPart] | None = Field(
        default=None, description="Text, or a list of parts."
    )


class ShellOutputItem(RequestModel):
    schema_description = "What a `shell` returned."

    type: Literal["shell_call_output"]
    call_id: str = Field(description="The call that this answers.")
    output: Array[JsonObject] = Field(
        description="For each command, its `stdout`, `stderr` and `outcome`."
    )


class ToolsItem(RequestModel):
    schema_description = "More tools, as the client adds them or a `tool_search` found them."

    type: Literal["additional_tools", "tool_search_output"]
    tools: ToolArray[AnyTool] = Field(description="The tools to offer from here on.")
    call_id: str | None = Field(default=None, description="The search that this answers.")
    execution: str | None = Field(
        default=None, description="Whether the `client` or a `server` searched."
    )


class TextFormat(RequestModel):
    type: Literal["text", "json_object", "json_schema"] = Field(
        description="Free text, any JSON object, or one that follows `schema`."
    )
    name: str | None = Field(default=None, description="A name for the format.")
    description: str | None = Field(
        default=None, description="Tells the model what the format is for."
    )
    schema_: JsonObject | None = Field(
        default=None, alias="schema", description="The JSON Schema that the answer follows."
    )


class TextOptions(RequestModel):
    format: TextFormat | None = Field(
        default=None,
        description="Asks for a JSON answer.",
        json_schema_extra={"x-needs": "response_format"},
    )


class ConfigurationUpdate(RequestModel):
    schema_description = "Changes settings from here on. It wins over the request's own fields."

    type: Literal["configuration_update"]
    reasoning: fields.EffortOptions | None = Field(
        default=None, description="The new reasoning effort."
    )
    text: TextOptions | None = Field(default=None, description="The answer's new format.")
    tools: ToolUpdate | None = Field(default=None, description="Changes to the tools.")


class ItemReference(RequestModel):
    schema_description = "An item of a stored response. `type` may be left out."

    type: Literal["item_reference", None] = None
    id: str = Field(description="The item's id.")


def infer_item_type(item: JsonObject) -> str:
    is_reference = "id" in item and item.keys() <= {"id", "type"}
    return item.get("type") or ("item_reference" if is_reference else "message")


Item = Annotated[
    MessageItem
    | AgentMessage
    | ReasoningItem
    | FunctionCallItem
    | CustomCallItem
    | BuiltInCallItem
    | OutputItem
    | ShellOutputItem
    | ToolsItem
    | ConfigurationUpdate
    | ItemReference
    | Noted,
    TypeDiscriminator(infer_item_type),
]
