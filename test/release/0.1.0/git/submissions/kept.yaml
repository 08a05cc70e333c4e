model_repo: Org/Model
stress:
  requests: 2
  load: none
generation_params:
  temperature: 1.5
serving:
  vllm_args:
    max-num-seqs: 5
