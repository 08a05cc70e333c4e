store:
  url: s3://weights/t-c83952e88a
  endpoint: http://127.0.0.1:38057
hub:
  endpoint: http://127.0.0.1:40495
clusters:
  main:
    namespace: t-c83952e88a
    gpu:
      cost_per_hour: 2.5
    replace: true
    max_gpus: 3
pipeline:
  poll_s: 0.5
  retry_minutes: 0
score:
  judge: http://127.0.0.1:36999
  min_samples: 10
  target_standard_error: 0.3
leaderboard:
  min_battles: 10
retirement:
  keep_best: 1
  battle_budget: 30
