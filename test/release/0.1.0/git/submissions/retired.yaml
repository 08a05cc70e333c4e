model_repo: Org/Model
stress:
  requests: 2
  load: none
generation_params:
  temperature: 0.6
