"""Forces a model to answer from its reasoning, at the reasoning deadline or if it gave no answer.

The reasoning is sent back as text. vLLM also accepts token ids, but it ignores them if the prompt
has an image, streams the whole prompt if they end inside a character, and would have to return ids
for every request.
"""

import time
from contextlib import suppress
from dataclasses import replace

from shannon_gateway import config
from shannon_gateway.backends.errors import OverloadedError
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.protocol import IDLE, Backend, Steps
from shannon_gateway.conversation import Message

_HIGHEST_PRIORITY = -1
_POLL_INTERVAL_SECONDS = 0.1
# The poll intervals to wait before each retry: about 30 s in total.
_BACKOFF_POLL_COUNTS = (1, 2, 4, 8, *[16] * 20)
_FORCE_ANSWER_INSTRUCTION = (
    "You have already reasoned about this, as follows:\n\n{}\n\n"
    "There is no time to reason further. Give your answer now, and do not mention this note."
)


def stream_forced_answer(
    backend: Backend, prompt: Prompt, reasoning: str, used_tokens: int
) -> Steps[None]:
    """Stream an answer to `prompt` from `reasoning`, which consumed `used_tokens`.

    Most of the work is already done, so an overloaded `backend` is retried with backoff.
    """
    prompt = replace(
        prompt,
        messages=[*prompt.messages, Message("assistant", [], reasoning)],
        continues_answer=True,
        effort="off",
        reasoning_budget_tokens=0,
        max_tokens=max(1, prompt.max_tokens - used_tokens),
        priority=_HIGHEST_PRIORITY,
    )
    for poll_count in _BACKOFF_POLL_COUNTS:
        with suppress(OverloadedError):
            return (yield from backend.stream_response(prompt))
        for _ in range(poll_count):
            time.sleep(_POLL_INTERVAL_SECONDS)
            yield IDLE
    yield from backend.stream_response(prompt)


def adapt_reasoning_prefill(
    prompt: Prompt, config: config.BackendConfig, supports_prefill: bool
) -> Prompt:
    """Return `prompt` with a reasoning-only prefill converted to an instruction, if necessary.

    Qwen's templates render and close prefilled reasoning. Other templates would drop it.
    """
    *earlier, last = prompt.messages[-2:]
    if not (prompt.continues_answer and last.reasoning and not last.parts):
        return prompt
    follows_answer = any(message.role == "assistant" for message in earlier)
    if supports_prefill and config.reasoning_parser == "qwen3" and not follows_answer:
        return prompt
    instruction = Message("system", [_FORCE_ANSWER_INSTRUCTION.format(last.reasoning)])
    return replace(prompt, messages=[*prompt.messages[:-1], instruction], continues_answer=False)
