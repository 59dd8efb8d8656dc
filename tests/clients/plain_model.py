"""A fake model whose output depends only on the request, so a dropped field is detected.

It calls a tool if `tool_choice` forces one or the user asks for the weather. It returns JSON only
with a `response_format`. It reads the user's name from the message history.
"""

import json
import re

from tests.support.steps import Reasoning, ToolCall

PERSON = {"name": "Ada", "age": 36}


def generate_response(body):
    return [Reasoning("Let me see."), _choose_answer(body)]


def _choose_answer(body):
    messages, choice = body["messages"], body.get("tool_choice", "auto")
    tools = [tool["function"]["name"] for tool in body.get("tools", [])]
    last = str(messages[-1]["content"])
    if (city := re.search(r"weather in (\w+)\?", last)) and "weather" in tools:
        return ToolCall("weather", {"city": city[1]})
    if isinstance(choice, dict):
        return ToolCall(choice["function"]["name"], PERSON)
    if choice == "required":
        return ToolCall(tools[-1], PERSON)
    if "response_format" in body:
        return json.dumps(PERSON)
    if messages[-1]["role"] == "tool":
        return f"The tool says: {last}"
    if "What is my name?" in last:
        name = re.search(r"My name is (\w+)", str(messages))
        was_greeted = any("Hello there" in str(message["content"]) for message in messages)
        return f"You are {name[1]}." if name and was_greeted else "I do not know."
    return "Hello there, friend."
