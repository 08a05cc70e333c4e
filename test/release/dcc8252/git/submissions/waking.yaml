model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation: none
generation_params:
  temperature: 0.5
idle_minutes: 0
