# yaml-language-server: $schema=../../schemas/submission.schema.json
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: fp8
formatter: chatml
generation_params:
  temperature: 0.7
  stopping_words: ["\n", "<|im_end|>"]
  max_input_tokens: 256
  max_output_tokens: 16
  best_of: 1
stress: # Short enough for a CPU
  requests: 6
  timeout_s: 60
  load: none
evaluation: { against: source, samples: 3 }
