model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation: none
generation_params:
  temperature: 0.3
active: false
