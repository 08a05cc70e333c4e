"""Prints models' KL divergence from their source, over the whole vocabulary and in f32.

Takes a JSON file with lists of texts, the source's folder, and the folders of the models.
"""

import json
import math
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MAX_TOKENS = 512


def widen(model: torch.nn.Module, _: object) -> None:
    """The first call unpacks the weights, and NVFP4's come out in 16 bits."""
    torch.nn.Module.float(model)


def predictions(folder: str, sets: list[list[torch.Tensor]]) -> list[torch.Tensor]:
    """For each set, the log-probabilities of every token that follows another."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if any(report.values()):
        raise RuntimeError(f"{folder} did not load whole: {report}")
    model.register_forward_pre_hook(widen)
    return [
        torch.cat([model(ids[None, :-1]).logits[0].log_softmax(-1) for ids in texts])
        for texts in sets
    ]


def main(texts_file: str, source: str, *folders: str) -> None:
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(source)
    sets = [
        [torch.tensor(tokenizer.encode(text)[:MAX_TOKENS]) for text in texts]
        for texts in json.loads(Path(texts_file).read_text(encoding="utf-8"))
    ]
    actual = torch.cat([ids[1:] for ids in sets[0]])
    references = predictions(source, sets)
    results = []
    for folder in folders:
        own = references if folder == source else predictions(folder, sets)
        divergences = [
            torch.nn.functional.kl_div(q, p, reduction="batchmean", log_target=True).item()
            for p, q in zip(references, own, strict=True)
        ]
        loss = torch.nn.functional.nll_loss(own[0], actual).item()
        tokens = [len(p) for p in references]
        results.append({"kl": divergences, "perplexity": math.exp(loss), "tokens": tokens})
    # All at the end, because the caller keeps only the end of the output.
    print("", *map(json.dumps, results), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
