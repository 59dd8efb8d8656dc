"""Renders the request bodies on stdin with vLLM's own encoders, and writes them to a file."""

import json
import sys
from pathlib import Path

from mistral_common.protocol.instruct.request import ChatCompletionRequest as MistralRequest
from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
from mistral_common.tokens.tokenizers.base import TokenizerVersion
from vllm.tokenizers.deepseek_v4_encoding import encode_messages


def render_deepseek_v4(body):
    options, messages = body["chat_template_kwargs"], body["messages"]
    if messages[0]["role"] != "system":
        messages.insert(0, {"role": "system"})
    messages[0]["tools"] = body.get("tools")
    return encode_messages(
        messages,
        thinking_mode="thinking" if options["thinking"] else "chat",
        drop_thinking=options.get("drop_thinking", True),
        reasoning_effort="high",
    )


def validate_mistral(body):
    """Validate `body` with Mistral's tokenizer, which is stricter than the chat template."""
    request = MistralRequest.from_openai(
        messages=body["messages"],
        tools=body.get("tools"),
        continue_final_message=body.get("continue_final_message", False),
    )
    get_validator(TokenizerVersion.v13, ValidationMode.test).validate_request(request)
    return "valid"


def render_gpt_oss(body):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.parser import harmony_utils as harmony

    instructions, turns = harmony.extract_instructions_from_messages(body["messages"])
    tools = ChatCompletionRequest(messages=[], tools=body.get("tools")).tools
    messages = harmony.build_harmony_preamble(
        instructions=instructions,
        tools=tools,
        reasoning_effort=body["reasoning_effort"],
        with_custom_tools=bool(tools),
    )
    messages += harmony.parse_chat_inputs_to_harmony_messages(turns)
    return harmony.get_encoding().decode(harmony.render_for_completion(messages))


if __name__ == "__main__":
    render = {
        "deepseek_v4": render_deepseek_v4,
        "gpt_oss": render_gpt_oss,
        "mistral": validate_mistral,
    }[sys.argv[1]]
    Path(sys.argv[2]).write_text(json.dumps([render(body) for body in json.load(sys.stdin)]))
