"""`make TYPE FOLDER` saves a tiny model. `compare A B` prints the cosine of two models' logits."""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

torch.manual_seed(0)
command, first, second = sys.argv[1:]

if command == "make":
    config = AutoConfig.for_model(
        first,
        vocab_size=264,
        hidden_size=256,
        intermediate_size=256,
        moe_intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_experts=4,
        num_experts_per_tok=2,
    )
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(second)
else:
    tokens = torch.randint(0, 256, (1, 32))
    logits = [
        AutoModelForCausalLM.from_pretrained(folder)(tokens).logits.float().flatten()
        for folder in (first, second)
    ]
    print(torch.cosine_similarity(*logits, dim=0).item())
