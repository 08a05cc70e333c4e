"""Quantizes a model folder with llm-compressor or AutoRound. Its one argument is a job's JSON file.

Both write compressed-tensors. If the model or the calibration file is at fault, the cause is
written to the job's `error_file`.
"""

import json
import random
import re
import sys
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file

AutoClass: TypeAlias = type[transformers.AutoModelForCausalLM]

SEED = 0
HEADS_AND_ROUTERS = re.compile(r"(^|\.)(lm_head|embed_out|gate|router|shared_expert_gate)($|\.)")
TOWERS = re.compile(r"vision|visual|audio|multi_modal_projector")


class InputError(Exception):
    """Running again will not help until the input changes."""


@dataclass(frozen=True)
class Job:
    engine: str
    method: str
    preset: str
    source: str
    out: str
    error_file: str
    group_size: int | None = None
    zero_points: bool = False
    calibration: str | None = None
    samples: int = 0
    sample_tokens: int = 0
    iterations: int = 0


def report(step: str) -> None:
    print(f"paddock: {step}", flush=True)


def model_class(job: Job) -> AutoClass:
    try:
        config = transformers.AutoConfig.from_pretrained(job.source, trust_remote_code=False)
    except ValueError as error:
        raise InputError(
            f"transformers {transformers.__version__} does not recognize its config"
        ) from error
    loaders: list[tuple[Container[type], AutoClass]] = [
        (
            transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
            transformers.AutoModelForImageTextToText,
        ),
        (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.AutoModelForCausalLM),
    ]
    for configs, loader in loaders:
        if type(config) in configs:
            return loader
    raise InputError(f"{config.model_type} is not a causal language model")


def unquantized_modules(model: torch.nn.Module) -> list[str]:
    """The Linear modules that are not quantized."""
    linears = [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]
    skipped = [name for name in linears if HEADS_AND_ROUTERS.search(name) or TOWERS.search(name)]
    if len(skipped) == len(linears):
        raise InputError("it has no Linear projection")
    return skipped


def calibration_windows(job: Job, tokenizer: transformers.PreTrainedTokenizerBase) -> torch.Tensor:
    """Shuffles the file's entries with a fixed seed, joins them and cuts equal-length samples."""
    with open(job.calibration or "", encoding="utf-8") as lines:
        entries = [json.loads(line) for line in lines]
    random.Random(SEED).shuffle(entries)
    tokens: list[int] = []
    for entry in entries:
        if len(tokens) >= job.samples * job.sample_tokens:
            break
        if "text" in entry:
            tokens += tokenizer.encode(entry["text"])
            continue
        try:
            text = tokenizer.apply_chat_template(entry["messages"], tokenize=False)
        except Exception as error:
            raise InputError(f"its chat template fails on the calibration file: {error}") from error
        tokens += tokenizer.encode(text, add_special_tokens=False)
    count = min(job.samples, len(tokens) // job.sample_tokens)
    if count == 0:
        raise InputError(
            f"the calibration file has {len(tokens)} tokens, and a sample takes {job.sample_tokens}"
        )
    report(f"note: Calibrating on {count} samples of {job.sample_tokens} tokens.")
    return torch.tensor(tokens[: count * job.sample_tokens]).view(count, job.sample_tokens)


def damping(model: torch.nn.Module, tokens: int) -> float:
    """The fewer tokens for each input, the less GPTQ should trust how the inputs correlate."""
    linears = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    width: int = max(layer.in_features for layer in linears)
    return min(max(width / tokens, 0.01), 1.0)


def finish_config(job: Job, skipped: list[str], dtype: torch.dtype) -> None:
    """Loading may rename a module, so `ignore` lists both its saved and its loaded name."""
    path = Path(job.out, "config.json")
    config = json.loads(path.read_text(encoding="utf-8"))
    quantization = config["quantization_config"]
    quantization["ignore"] = sorted({*quantization["ignore"], *skipped})
    config["dtype"] = str(dtype).removeprefix("torch.")
    path.write_text(json.dumps(config, indent=2), encoding="utf-8")


def restore_dtype(job: Job, dtype: torch.dtype) -> None:
    """On a CPU without bf16, AutoRound widens the unquantized tensors to f32."""

    def f32_names(shard: Path) -> set[str]:
        with safe_open(shard, "pt") as file:
            names = file.keys()
            return {name for name in names if file.get_slice(name).get_dtype() == "F32"}

    source_shards = Path(job.source).glob("*.safetensors")
    source_f32 = {name for shard in source_shards for name in f32_names(shard)}
    for shard in Path(job.out).glob("*.safetensors"):
        if widened := f32_names(shard) - source_f32:
            tensors = load_file(shard)
            tensors |= {name: tensors[name].to(dtype) for name in widened}
            save_file(tensors, shard.with_suffix(".draft"), metadata={"format": "pt"})
            shard.with_suffix(".draft").replace(shard)


def run_llm_compressor(job: Job, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform import AWQModifier
    from llmcompressor.utils import load_context

    if not torch.cuda.is_available():
        # AWQ pins its cache in memory, which torch refuses without a GPU.
        torch.Tensor.pin_memory = lambda tensor: tensor
    loader = model_class(job)
    with load_context(loader):
        model = loader.from_pretrained(job.source, dtype="auto", trust_remote_code=False)
    scheme = preset_name_to_scheme(job.preset, ["Linear"])
    if job.group_size:
        scheme.weights.group_size = job.group_size
    skipped = unquantized_modules(model)
    options = {"config_groups": {"group_0": scheme}, "ignore": skipped}
    recipe, dataset = [QuantizationModifier(**options)], None
    if job.calibration:
        windows = calibration_windows(job, tokenizer)
        rows = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in windows]
        dataset = torch.utils.data.DataLoader(rows)
        if job.method == "gptq":
            recipe = [GPTQModifier(**options, dampening_frac=damping(model, windows.numel()))]
        elif job.method == "awq":
            recipe.insert(0, AWQModifier())
    oneshot(model=model, processor=tokenizer, recipe=recipe, dataset=dataset)
    report("Saving")
    model.save_pretrained(job.out, save_compressed=True, max_shard_size="5GB")
    finish_config(job, skipped, model.dtype)


def run_auto_round(job: Job, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
    from auto_round import AutoRound

    model = model_class(job).from_pretrained(job.source, dtype="auto", trust_remote_code=False)
    skipped, dtype = unquantized_modules(model), model.dtype
    # Without a calibration file, turn tuning off. Otherwise AutoRound downloads a data set.
    tuning: dict[str, object] = {"iters": 0, "disable_opt_rtn": True}
    if job.calibration:
        windows = calibration_windows(job, tokenizer)
        tuning = {
            "iters": job.iterations,
            "dataset": list(windows.split(1)),
            "nsamples": len(windows),
            "seqlen": job.sample_tokens,
            "batch_size": min(8, len(windows)),
        }
    rounder = AutoRound(
        model,
        tokenizer,
        scheme="W4A16",
        group_size=job.group_size,
        sym=not job.zero_points,
        layer_config={name: {"bits": 16} for name in skipped},
        scale_dtype=dtype,
        device_map="auto" if torch.cuda.is_available() else "cpu",
        enable_torch_compile=False,
        seed=SEED,
        **tuning,
    )
    rounder.quantize_and_save(f"{job.out}-parent", format="llm_compressor")
    # AutoRound saves into a subfolder whose name it chooses.
    Path(rounder.output_dir).rename(job.out)
    restore_dtype(job, dtype)
    finish_config(job, skipped, dtype)


def main(job: Job) -> int:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    report(f"note: {job.engine} runs on {device}.")
    report("Loading the model")
    torch.manual_seed(SEED)
    try:
        model_class(job)
        tokenizer = transformers.AutoTokenizer.from_pretrained(job.source, trust_remote_code=False)
        (run_auto_round if job.engine == "auto-round" else run_llm_compressor)(job, tokenizer)
    except InputError as error:
        Path(job.error_file).write_text(str(error), encoding="utf-8")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Job(**json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))))
