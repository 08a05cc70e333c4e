"""Runs llm-compressor's model_free_ptq on the CPU, for the goldens and the benchmark.

Takes a JSON list of {source, out, mode, groupSize, observer, adapter, ignore}, and prints the
seconds that the work took, without the imports. PEFT first merges a job's adapter.
"""

import importlib
import json
import sys
import time

from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme
from llmcompressor import model_free_ptq
from transformers import AutoModelForCausalLM

PRESETS = {"fp8": "FP8_DYNAMIC", "fp8-block": "FP8_BLOCK", "w4a16": "W4A16"}
LEFT_WIDE = ["lm_head", "re:.*embed_tokens$", r"re:.*mlp\.gate$"]


def scheme_of(mode: str, group_size: int | None) -> QuantizationScheme:
    scheme = preset_name_to_scheme(PRESETS[mode], ["Linear"])
    if group_size is not None:
        scheme.weights.group_size = group_size
    return scheme


def merge(base: str, adapter: str, out: str) -> str:
    from peft import PeftModel

    model = AutoModelForCausalLM.from_pretrained(base, dtype="auto")
    PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(out)
    return out


def main() -> None:
    jobs = json.loads(sys.argv[1])
    if any("adapter" in job for job in jobs):
        importlib.import_module("peft")
    start, cpu_start = time.perf_counter(), time.process_time()
    for job in jobs:
        source = job["source"]
        if "adapter" in job:
            source = merge(source, job["adapter"], f"{job['out']}/merged")
        scheme = scheme_of(job["mode"], job.get("groupSize"))
        scheme.weights.observer = job.get("observer", scheme.weights.observer)
        ignore = job.get("ignore", LEFT_WIDE)
        model_free_ptq(source, job["out"], scheme, ignore=ignore, device="cpu")
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    print(json.dumps({"seconds": seconds, "own_cpu": cpu}))


if __name__ == "__main__":
    main()
