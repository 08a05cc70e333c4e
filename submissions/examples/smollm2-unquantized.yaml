# yaml-language-server: $schema=../../schemas/submission.schema.json
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: none
evaluation: { cases: cases.jsonl, samples: 3 }
# The rest only keeps a run short on a CPU.
generation_params: { max_input_tokens: 256, max_output_tokens: 16 }
stress: { requests: 6, timeout_s: 60, load: none }
