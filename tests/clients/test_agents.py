"""Each coding agent executes the scripted model's tool calls with its own tools."""

import itertools
import json

import pytest
from PIL import Image

from tests.support import wait_until
from tests.support.steps import Reasoning, ToolCall
from tests.support.vllm_rules import tokenize_prompt

DONE = "The work is done."
SUMMARY = "So far: some logs were read, and they hold nothing of note."


class Agent:
    status_after_overflow = 0
    logs_to_overflow = 1

    def __init__(self, user):
        self.user = user

    def run_command(self, *command, expected_status=0):
        return self.user.run_command(
            *command,
            profile=self.user.read_docs_snippet(self.name, "sh"),
            expected_status=expected_status,
        )


class ClaudeCode(Agent):
    name = "Claude Code"

    def run_task(self, task, expected_status=0):
        permissions = ["--permission-mode", "acceptEdits", "--allowedTools", "Bash"]
        return self.run_command(
            "claude", "--print", task, *permissions, expected_status=expected_status
        )

    def make_shell_call(self, command):
        return ToolCall("Bash", {"command": command})

    def make_read_call(self, path):
        return ToolCall("Read", {"file_path": str(path)})


class Codex(Agent):
    name = "Codex CLI"
    window = 131_072
    logs_to_overflow = 3  # it truncates each tool's output

    def run_task(self, task, expected_status=0):
        config = self.user.read_docs_snippet(self.name, "toml").replace("131072", str(self.window))
        self.user.write_file(".codex/config.toml", config)
        disabled_options = ["analytics.enabled", "check_for_update_on_startup", "features.plugins"]
        options = [f"--config={name}=false" for name in disabled_options]
        # Its own sandbox needs kernel features that many containers lack.
        options += ["--skip-git-repo-check", "--sandbox", "danger-full-access"]
        return self.run_command("codex", "exec", *options, task, expected_status=expected_status)

    def make_shell_call(self, command):
        return ToolCall("exec_command", {"cmd": command, "login": False})

    def make_read_call(self, path):
        if path.suffix == ".png":
            return ToolCall("view_image", {"path": str(path)})
        return self.make_shell_call(f"cat {path}")


class OpenCode(Agent):
    name = "OpenCode"
    status_after_overflow = 1  # `run` exits with 1 after any error, even if it recovered

    def run_task(self, task, expected_status=0):
        self.user.write_file(
            ".config/opencode/opencode.json", self.user.read_docs_snippet(self.name, "json")
        )
        return self.run_command("opencode", "run", task, expected_status=expected_status)

    def make_shell_call(self, command):
        return ToolCall("bash", {"command": command})

    def make_read_call(self, path):
        return ToolCall("read", {"filePath": str(path)})


@pytest.fixture(params=[ClaudeCode, Codex, OpenCode])
def agent(request, user):
    return request.param(user)


class ScriptedModel:
    """Returns `turns` in order, and answers an agent's extra title and summary requests."""

    def __init__(self, vllm, *turns):
        vllm.respond = self._generate_response
        self.remaining_turns = list(turns)
        self.prompts = []  # excludes title and summary requests

    def _generate_response(self, body):
        if "summary" in str(body["messages"][-1]["content"])[-8000:] and SUMMARY not in str(body):
            return [SUMMARY]
        if not body.get("tools"):
            return ["A title"]
        self.prompts.append(body)
        return self.remaining_turns.pop(0) if self.remaining_turns else [DONE]


def test_finishes_a_task_of_several_tool_calls(agent, user, vllm):
    text, image_path = (
        user.write_file("project/first.txt", "blue kettle ☕\n"),
        user.project / "second.png",
    )
    Image.new("RGB", (64, 64), "teal").save(image_path)
    model = ScriptedModel(
        vllm,
        [
            Reasoning("Look at both."),
            "Reading.",
            agent.make_read_call(text),
            agent.make_read_call(image_path),
        ],
        [Reasoning("Now write."), agent.make_shell_call("tr a-z A-Z < first.txt > loud.txt")],
        [agent.make_shell_call("cat loud.txt")],
    )

    assert DONE in agent.run_task("Copy first.txt to loud.txt in capitals.")

    assert (user.project / "loud.txt").read_text(encoding="utf-8") == "BLUE KETTLE ☕\n"
    history = model.prompts[-1]["messages"]
    turns = [message for message in history if message["role"] == "assistant"]
    assert [len(turn["tool_calls"]) for turn in turns] == [2, 1, 1]
    assert [turn.get("reasoning") for turn in turns] == ["Look at both.", "Now write.", None]
    results = {m["tool_call_id"]: m["content"] for m in history if m["role"] == "tool"}
    assert "blue kettle ☕" in results[turns[0]["tool_calls"][0]["id"]]
    assert "BLUE KETTLE ☕" in results[turns[2]["tool_calls"][0]["id"]]
    assert json.dumps(history).count("data:image/") == 1
    for earlier, later in itertools.pairwise(map(tokenize_prompt, model.prompts)):
        assert later[: len(earlier)] == earlier, "the prefix cache would miss"
    wait_until(lambda: user.api_client.get_balance()["reserved"] == 0)


def test_routing_key_is_stable_within_a_task_and_differs_between_tasks(agent, vllm, faults):
    def collect_routing_keys(task):
        """Run `task` and return the distinct SageMaker routing keys of its requests."""
        faults.calls.clear()
        ScriptedModel(
            vllm, [agent.make_shell_call("echo one")], [agent.make_shell_call("echo two")]
        )
        assert DONE in agent.run_task(task)
        turns = [call for call in faults.calls if call.endpoint and call.json.get("tools")]
        assert len(turns) == 3
        return {(call.prefix_id, call.body[:1024]) for call in turns}

    first, second = (
        collect_routing_keys("Count to two."),
        collect_routing_keys("Say one, and then two."),
    )

    assert len(first) == len(second) == 1
    assert first != second


def test_recovers_from_a_context_overflow(agent, user, vllm):
    """The third turn's tool results overflow the context window.

    Claude Code and OpenCode are configured with a far larger window, so only the 400 triggers
    compaction. Codex compacts based on its own count; the 400 makes it trim the summary request.
    """
    vllm.context_window = agent.window = 20_000
    for number in range(5):
        user.write_file(f"project/{number}.log", f"{number} is ok\n" * 1800)
    first, second, *more = [agent.make_shell_call(f"cat {number}.log") for number in range(5)]
    report = agent.make_shell_call("echo checked > report.txt")
    model = ScriptedModel(vllm, [first], [second], more[: agent.logs_to_overflow], [report])

    output = agent.run_task("Check the logs.", agent.status_after_overflow)

    assert any(
        len(tokenize_prompt(request.body)) > vllm.context_window for request in vllm.requests
    )
    assert DONE in output
    assert SUMMARY in str(model.prompts[-1])
    assert (user.project / "report.txt").read_text(encoding="utf-8") == "checked\n"
