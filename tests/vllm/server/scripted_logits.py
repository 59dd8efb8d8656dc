"""A logits processor that scripts the output, since the model cannot reason or call tools.

It only biases the script's next token, so vLLM's grammars and reasoning budget override it. The
script is read from a file, so the gateway's request reaches vLLM unmodified.
"""

import json
from pathlib import Path

from tokenizers import Tokenizer
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

LOGIT_BIAS = 200


class ScriptedLogitsProcessor(AdapterLogitsProcessor):
    def __init__(self, config, *args):
        super().__init__(config, *args)
        self._tokenizer = Tokenizer.from_file(f"{config.model_config.model}/tokenizer.json")

    def is_argmax_invariant(self):
        return False

    def new_req_logits_processor(self, _params):
        script = json.loads(Path("script.json").read_text(encoding="utf-8"))
        reasoning = self._tokenizer.encode(script["reasoning"] + "</think>").ids
        answer = self._tokenizer.encode(script["answer"] + "<|im_end|>").ids
        end_of_reasoning = reasoning[-1]

        def bias_logits(prompt, output, logits):
            if end_of_reasoning in prompt[-4:]:  # the template has turned reasoning off
                token_ids, index = answer, len(output)
            elif end_of_reasoning in output:
                token_ids, index = answer, len(output) - output.index(end_of_reasoning) - 1
            else:
                token_ids, index = reasoning, len(output)
            logits[token_ids[min(index, len(token_ids) - 1)]] += LOGIT_BIAS
            return logits

        return bias_logits
