"""Scores texts with transformers, whose server gives no log-probabilities of a prompt.

Usage: logprobs.py FOLDER DTYPE COUNT FILE
FILE holds each text's token ids, and is replaced by the result.
"""

import gc
import json
import os
import sys
from pathlib import Path


def main(folder: str, dtype: str, count: str, path: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    gc.freeze()
    gc.enable()

    def score(ids: list[int]) -> list[dict[str, object]]:
        logits = model(torch.tensor([ids]), use_cache=False).logits[0, :-1]
        logprobs = logits.float().log_softmax(-1).clamp_(min=-9999)
        values, tokens = logprobs.topk(int(count))
        return [
            {
                "logprob": logprobs[place, actual].item(),
                "likeliest": list(zip(tokens[place].tolist(), values[place].tolist(), strict=True)),
            }
            for place, actual in enumerate(ids[1:])
        ]

    file = Path(path)
    file.write_text(json.dumps([score(ids) for ids in json.loads(file.read_text())]))


if __name__ == "__main__":
    # Collecting garbage while torch loads, and unloading it, would each take about a second.
    gc.disable()
    main(*sys.argv[1:])
    os._exit(0)
