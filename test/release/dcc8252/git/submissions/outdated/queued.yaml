model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation:
  texts: submissions/texts.jsonl
  samples: 3
generation_params:
  temperature: 0.12
serving:
  vllm_args:
    max-num-seqs: 12
