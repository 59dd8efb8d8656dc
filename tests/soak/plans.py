"""Derives each request's content, fault and client behavior from the run's seed."""

import random
from dataclasses import dataclass, replace

from tests.api.dialects import CHAT, CODER, DIALECTS, HOSTED, LITE, TIER_3, Dialect
from tests.support import steps

SYSTEM_PROMPT = "Every request starts with these same words, " * 5  # so that some are cached

BACKEND_FAULTS = {
    "HTTP error": steps.HttpError(),
    "connection drop": steps.Disconnect(),
    "early end": steps.End(),
    "error frame": steps.ErrorFrame(),
    "abort": steps.Finish("abort"),
    "broken JSON": steps.Raw(b'data: {"choices": [\n\n'),
    "not UTF-8": steps.Raw(b"data: \xff\xfe\x00\n\n"),
    "wrong type": steps.Chunk({"choices": [{"delta": {"content": 5}}]}),
}
SAGEMAKER_FAULTS = ("down", "internal", "stream error", "bad crc", "end inside frame", "cut")
NONTERMINATING_FAULTS = ("stall", "endless comments")
CLIENT_ERRORS = {"wrong key": 401, "unknown model": 400}
# Overrides of `RequestPlan` fields.
PLAIN_REQUEST = {
    "account": -1,
    "model": HOSTED,
    "fault": None,
    "client_behavior": "reads",
    "word_count": 3,
}
STALLED_READER = PLAIN_REQUEST | {
    "client_behavior": "stops reading",
    "stream": True,
    "dialect": CHAT,
    "word_count": 256,
}
FREE_WORK_CREDIT = 3100
FREE_WORK_REQUEST = PLAIN_REQUEST | {
    "account": -2,
    "model": LITE,
    "fault": "empty answer",
    "has_extras": False,
}
_STALLED_READER_PADDING = "." * 2**15  # per word, so the response overflows socket buffers


@dataclass(frozen=True)
class Scale:
    streams: int  # clients that keep a slow stream open
    accounts: int
    word_seconds: float  # between the words of a slow stream
    limit_seconds: float  # the configured time limit of a response
    max_outage_seconds: float  # during an outage, every DynamoDB call fails
    kill_seconds: float  # between kills
    stalled_reader_share: float  # on killed instances; each lasts the whole send timeout


FULL = Scale(250, 80, 0.3, 20, 9, 10, 0.004)
QUICK = Scale(20, 10, 0.02, 4, 0.3, 2, 0)


@dataclass
class RequestPlan:
    number: int
    account: int
    dialect: Dialect
    model: str
    stream: bool
    word_count: int
    word_seconds: float
    has_extras: bool  # reasoning and a tool call
    fault: str | None
    fault_after: int  # words
    client_behavior: str  # "reads", "reads slowly", "disconnects" or "stops reading"

    @property
    def request_id(self):
        return f"request-{self.number}"

    @property
    def marker(self):
        """A string unique to this request, in its prompt and in each word of its response."""
        return f"<{self.number}>"

    @property
    def words(self):
        padding = _STALLED_READER_PADDING if self.client_behavior == "stops reading" else ""
        return [f"{self.marker}{index}é{padding} " for index in range(self.word_count)]

    @property
    def reasoning(self):
        return f"About {self.marker}" if self.has_extras else ""

    @property
    def calls(self):
        return [("look_up", {"city": self.marker})] if self.has_extras else []

    @property
    def disconnects_before_response(self):
        return self.client_behavior == "disconnects" and not self.stream

    def make_body(self):
        fault_directive = f" [SageMaker: {self.fault}]" if self.fault in SAGEMAKER_FAULTS else ""
        repeat_count = 10 if self.fault == "empty answer" else 1  # to reach the waiver limit soon
        return self.dialect.build_body(
            SYSTEM_PROMPT * repeat_count + self.marker + fault_directive,
            model="none" if self.fault == "unknown model" else self.model,
            tools=[name for name, _ in self.calls],
            limit=1000,
            stream=self.stream,
        )

    def make_script(self):
        """Return the steps with which the scripted vLLM answers this request."""
        if self.fault == "empty answer":
            return [steps.Delta({"content": " "})]
        script = [steps.Delta({"reasoning": self.reasoning})] if self.has_extras else []
        for index, word in enumerate(self.words):
            if index == self.fault_after:
                script += self._make_fault_steps()
            script += [steps.Pause(self.word_seconds), steps.Delta({"content": word})]
        script += [steps.ToolCall(*call) for call in self.calls]
        return [BACKEND_FAULTS["HTTP error"]] if self.fault == "HTTP error" else script

    def _make_fault_steps(self):
        match self.fault:
            case "stall":
                return [steps.Gate()]
            case "endless comments":
                return [steps.Raw(b": busy\n"), steps.Pause(0.03)] * 5000
            case "brief pause":
                return [steps.Pause(0.3)]
            case fault:
                return [BACKEND_FAULTS[fault]] if fault in BACKEND_FAULTS else []


def make_plan(seed, number, scale, *, is_slow, can_stall_reader):
    rng = random.Random(f"{seed} {number}")
    model = rng.choice((HOSTED, HOSTED, LITE, CODER, TIER_3))
    word_count = rng.randint(20, 50) if is_slow else rng.randint(3, 40)
    fault_weights = {
        (None,): 78,
        (*BACKEND_FAULTS,): 8,
        SAGEMAKER_FAULTS: 5,
        ("brief pause",): 5,
        (*CLIENT_ERRORS,): 3,
    }
    (faults,) = rng.choices(
        [*fault_weights, NONTERMINATING_FAULTS], [*fault_weights.values(), 1 if is_slow else 0.3]
    )
    plan = RequestPlan(
        number=number,
        # Account 0 gets enough traffic to reach its wait queue and rate limit.
        account=0 if rng.random() < 0.05 else rng.randrange(scale.accounts),
        dialect=rng.choice(DIALECTS),
        model=model,
        stream=is_slow or rng.random() < 0.5,
        word_count=word_count,
        word_seconds=scale.word_seconds if is_slow else rng.choice((0, 0, 0.002)),
        has_extras=model == HOSTED and rng.random() < 0.4,
        fault=rng.choice(faults),
        fault_after=rng.choice((0, rng.randrange(word_count))),
        client_behavior=rng.choices(("reads", "reads slowly", "disconnects"), (85, 5, 10))[0],
    )
    if plan.client_behavior == "disconnects":  # slow enough to disconnect mid-response
        plan.word_seconds = max(plan.word_seconds, 0.01)
    if can_stall_reader and rng.random() < scale.stalled_reader_share:
        return replace(plan, **STALLED_READER)
    return plan
