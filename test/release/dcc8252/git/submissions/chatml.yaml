model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation:
  texts: submissions/texts.jsonl
  samples: 3
  against: org-model_v3
formatter: chatml
