model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation: none
generation_params:
  temperature: 0.15
serving:
  vllm_args:
    max-num-seqs: 15
  replicas: 2
