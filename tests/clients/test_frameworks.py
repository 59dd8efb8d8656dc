"""Five frameworks with their default settings, as their tutorials use them. See frameworks/."""

import json
import shutil
from pathlib import Path

import pytest

from tests.api.dialects import HOSTED, LITE
from tests.clients import plain_model

SCRIPTS = Path(__file__).with_name("frameworks")
GREETING = "Hello there, friend."
FRAMEWORK_VARIANTS = [
    ("ai_sdk.mjs", "responses"),
    ("ai_sdk.mjs", "chat"),
    ("openai_agents.py", "session"),
    ("openai_agents.py", "previous_response_id"),
    ("langchain.py", "chat"),
    ("langchain.py", "previous_response_id"),
    ("langchain.py", "messages"),
    ("pydantic_ai.py", "openai"),
    ("pydantic_ai.py", "openai-chat"),
    ("pydantic_ai.py", "anthropic"),
    ("instructor.py", "openai"),
    ("instructor.py", "anthropic"),
]


@pytest.fixture
def run_script(user, vllm, frameworks_python):
    vllm.respond = plain_model.generate_response

    def run_in_project(path, *arguments):
        program = "node" if path.suffix == ".mjs" else frameworks_python
        return user.run_command(
            program, path, *arguments, profile=user.read_docs_snippet("Frameworks", "sh")
        )

    return run_in_project


@pytest.mark.parametrize("model", [LITE, HOSTED])
@pytest.mark.parametrize(("script", "variant"), FRAMEWORK_VARIANTS)
def test_chat_stream_tool_loop_structured_output_and_second_turn(
    run_script, user, script, variant, model
):
    shutil.copytree(SCRIPTS, user.project, dirs_exist_ok=True)

    results = json.loads(run_script(user.project / f"with_{script}", model, variant))

    expected = {
        "chat": GREETING,
        "stream": ["Hello", " there,", " friend."],
        "second_turn": "You are Ada.",
        "tool_loop": "The tool says: Sunny in Oslo",
        "structured": plain_model.PERSON,
    }
    if script == "instructor.py":  # instructor always returns an object
        expected |= dict.fromkeys(("stream", "tool_loop"), plain_model.PERSON)
    assert results == expected
    assert {
        record["status"] for record in user.api_client.http.get("/v1/usage").json()["data"]
    } == {"completed"}


@pytest.mark.parametrize(
    ("heading", "expected_output"),
    [
        ("Vercel AI SDK", GREETING),
        ("OpenAI Agents SDK", GREETING),
        ("LangChain", GREETING),
        ("Pydantic AI", GREETING),
        ("Instructor", "name='Ada' age=36"),
    ],
)
def test_documented_snippet_runs(run_script, user, heading, expected_output):
    language, name = ("js", "hello.mjs") if "Vercel" in heading else ("python", "hello.py")
    assert (
        run_script(user.write_file(name, user.read_docs_snippet(heading, language)))
        == f"{expected_output}\n"
    )
