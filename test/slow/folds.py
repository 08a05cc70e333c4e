"""Has transformers write a tiny, uneven model of each dense architecture, or judge its copies."""

import json
import sys
from pathlib import Path

import torch
import transformers as t
from tiny_configs import GEMMA_4_SMALL, MODELS, TEXT

torch.set_grad_enabled(False)
DENSE = {
    **{name: config for name, config in MODELS.items() if "expert" not in config.to_json_string()},
    "LlamaForCausalLM": t.LlamaConfig(**TEXT, attention_bias=True, mlp_bias=True),
    "Gemma4ForCausalLM": t.Gemma4TextConfig(**GEMMA_4_SMALL),
    **{
        name: MODELS[name] for name in MODELS if name.startswith("Gemma4") and "Conditional" in name
    },
}
ONE_PLUS_WEIGHT = ("Gemma2", "Gemma3", "Qwen3_5")


def unbalance(layer, offset):
    """As in a trained model, some inputs are large and their columns small."""
    for name, tensor in layer.named_parameters():
        if name.endswith("layernorm.weight"):
            tensor.copy_(0.5 + torch.rand_like(tensor) - offset)
        elif name.endswith("_proj.bias"):
            tensor.normal_(std=0.2)
        elif name.endswith("q_norm.weight") and offset == 0:
            # Gemma 4 does not scale its attention. Untrained, it magnifies every change.
            tensor /= 8
    before_mlp = getattr(layer, "pre_feedforward_layernorm", layer.post_attention_layernorm)
    for norm, block in (layer.input_layernorm, "self_attn"), (before_mlp, "mlp"):
        for name, linear in getattr(layer, block, torch.nn.Module()).named_children():
            if name.endswith("_proj"):
                step = 7 if name in ("o_proj", "down_proj") else 16
                linear.weight[:, ::step] /= 8
        if hasattr(layer, block):
            norm.weight[::16] = (norm.weight[::16] + offset) * 8 - offset


def write(root):
    torch.manual_seed(0)
    for name, config in DENSE.items():
        model = getattr(t, name)(config)
        for layer in model.get_decoder().layers:
            unbalance(layer, int(name.startswith(ONE_PLUS_WEIGHT)))
        model.save_pretrained(root / name / "source", max_shard_size="1MB")
    return list(DENSE)


def judge(root):
    def logits_of(name, folder):
        model = getattr(t, name).from_pretrained(root / name / folder, dtype=torch.float32)
        return model(torch.arange(3, 67)[None]).logits

    results = {}
    for name in DENSE:
        expected = logits_of(name, "source")
        results[name] = {
            folder: ((logits_of(name, folder) - expected).norm() / expected.norm()).item()
            for folder in ("folded", "balanced", "rtn")
        }
    return results


print(json.dumps({"write": write, "judge": judge}[sys.argv[1]](Path(sys.argv[2]))))
