model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation:
  texts: submissions/texts.jsonl
  samples: 3
