"""Has PEFT make an adapter of each kind and merge it, compares merges, or trains real adapters."""

import json
import sys
import warnings
from pathlib import Path

import peft
import torch
import transformers as t
from tiny_configs import MODELS, TEXT

warnings.simplefilter("ignore")
LLAMA = t.LlamaConfig(**TEXT)
TIED = MODELS["LlamaForCausalLM"]
EXPERTS = {
    "target_modules": ["q_proj"],
    "target_parameters": ["experts.gate_up_proj", "experts.down_proj"],
}
TABLES = ["embed_tokens", "lm_head"]
# The base's config, the adapter's settings, and any other dtypes or vocabulary.
KINDS = {
    "plain": (LLAMA, {}),
    "f16 base": (LLAMA, {}, {"dtype": torch.float16}),
    "f32 base": (LLAMA, {}, {"dtype": torch.float32}),
    "bf16 factors": (LLAMA, {}, {"factors": torch.bfloat16}),
    "f16 factors": (LLAMA, {}, {"factors": torch.float16}),
    "rsLoRA with patterns": (
        LLAMA,
        {
            "use_rslora": True,
            "rank_pattern": {"q_proj": 3, r"layers\.1\.mlp\..*": 16},
            "alpha_pattern": {"^model.layers.0.self_attn.q_proj": 5, "q_proj": 40},
        },
    ),
    "DoRA": (LLAMA, {"use_dora": True}),
    "embedding and head": (LLAMA, {"target_modules": [*TABLES, "v_proj"]}),
    "embedding, tied": (TIED, {"target_modules": ["embed_tokens"]}),
    "head, tied": (TIED, {"target_modules": ["lm_head"]}),
    "saved modules in f32": (
        LLAMA,
        {"modules_to_save": ["lm_head", "model.norm"]},
        {"factors": torch.float32},
    ),
    "saved embedding, tied": (TIED, {"modules_to_save": ["embed_tokens"]}),
    "saved head, tied": (TIED, {"modules_to_save": ["lm_head"]}),
    "saved tables, kept tied": (TIED, {"modules_to_save": TABLES, "ensure_weight_tying": True}),
    "grown vocabulary": (LLAMA, {"modules_to_save": TABLES}, {"vocabulary": 323}),
    "grown vocabulary, tied": (TIED, {"target_modules": ["embed_tokens"]}, {"vocabulary": 323}),
    "trainable tokens": (LLAMA, {"trainable_token_indices": [321, 7]}, {"vocabulary": 323}),
    "biases": (
        MODELS["Qwen2ForCausalLM"],
        {"target_modules": ["q_proj"], "lora_bias": True, "bias": "all"},
    ),
    "fused experts, stored apart": (MODELS["Qwen3MoeForCausalLM"], EXPERTS),
    "fused experts, renamed": (MODELS["MixtralForCausalLM"], EXPERTS),
    "fused experts, stored fused": (MODELS["Gemma4ForCausalLM"], EXPERTS),
    "fused experts, transposed": (MODELS["Llama4ForCausalLM"], EXPERTS),
    "multimodal": (MODELS["Gemma3ForConditionalGeneration"], {}),
    "Conv1D": (t.GPT2Config(n_layer=1, n_embd=64, n_head=2, vocab_size=320), {}),
}


def load(folder, vocabulary=None):
    config = t.AutoConfig.from_pretrained(folder)
    model = getattr(t, config.architectures[0]).from_pretrained(folder, dtype="auto")
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    return model


def write_kind(folder, config, settings, base=None):
    base = base or {}
    auto = t.AutoModelForCausalLM.from_config(config)
    auto.to(base.get("dtype", torch.bfloat16)).save_pretrained(folder / "base")
    vocabulary = base.get("vocabulary")
    lora = peft.LoraConfig(**{"r": 8, "lora_alpha": 12, "target_modules": "all-linear", **settings})
    model = peft.get_peft_model(load(folder / "base", vocabulary), lora)
    for parameter in model.parameters():
        if parameter.requires_grad:
            trained = parameter.data + 0.05 * torch.randn_like(parameter)
            parameter.data = trained.to(base.get("factors", parameter.dtype))
    model.save_pretrained(folder / "adapter")
    loaded = peft.PeftModel.from_pretrained(load(folder / "base", vocabulary), folder / "adapter")
    loaded.merge_and_unload().save_pretrained(folder / "peft")


def write(root):
    torch.manual_seed(0)
    for name, kind in KINDS.items():
        write_kind(root / name, *kind)
    return list(KINDS)


def compare_kind(folder):
    base, ours, theirs = (load(folder / name).state_dict() for name in ("base", "paddock", "peft"))
    assert ours.keys() == theirs.keys()
    result = {"units": 0.0, "unequal": 0, "changed": 0}
    for name, expected in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (expected.dtype, expected.shape), name
        before = base[name] if base[name].shape == expected.shape else torch.zeros_like(expected)
        # Where a weight and its update cancel, the last place is the weight's.
        size = torch.maximum(expected.abs(), before.abs()).double()
        if expected.dtype == torch.float32:
            size = size.max()
        limits = torch.finfo(expected.dtype)
        unit = limits.eps * 2 ** size.clamp(min=limits.tiny).log2().floor()
        error = (ours[name].double() - expected.double()).abs() / unit
        result["units"] = max(result["units"], error.max().item())
        result["unequal"] += int((error > 0).sum())
        result["changed"] += int((expected != before).sum())
    return result


def compare(root):
    return {name: compare_kind(root / name) for name in KINDS}


def train(root):
    """Teaches the model in `base` the chats of each lesson in turn, and saves it after each."""
    torch.manual_seed(0)
    tokenizer = t.AutoTokenizer.from_pretrained(root / "base", padding_side="left")
    base = t.AutoModelForCausalLM.from_pretrained(root / "base", dtype=torch.float32)
    # Only the last layers learn, which halves the time.
    config = peft.LoraConfig(
        lora_alpha=32, target_modules=r".*layers\.2\d\..*_proj", task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(base, config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for name, batches in json.loads((root / "lessons.json").read_text()).items():
        for chats in batches:
            texts = [tokenizer.apply_chat_template(chat, tokenize=False).strip() for chat in chats]
            batch = tokenizer(texts, padding=True, return_tensors="pt")
            # Each answer is one token, which the end of the turn follows.
            logits = model(**batch, logits_to_keep=3).logits[:, :-1]
            loss = torch.nn.functional.cross_entropy(logits.mT, batch.input_ids[:, -2:])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    return loss.item()


def score(root):
    """For each lesson's adapter once merged, the log-probabilities of the tokens in ids.json."""
    ids = torch.tensor([json.loads((root / "ids.json").read_text())])

    def logprobs(model):
        logits = model(ids).logits[0, :-1].log_softmax(-1)
        return logits.gather(1, ids[0, 1:, None]).flatten().tolist()

    def base():
        return t.AutoModelForCausalLM.from_pretrained(root / "base", dtype=torch.float32)

    return {"base": logprobs(base())} | {
        name: logprobs(peft.PeftModel.from_pretrained(base(), root / name).merge_and_unload())
        for name in json.loads((root / "lessons.json").read_text())
    }


verbs = {"write": write, "compare": compare, "train": train, "score": score}
print(json.dumps(verbs[sys.argv[1]](Path(sys.argv[2]))))
