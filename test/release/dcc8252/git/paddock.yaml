store:
  url: s3://weights/t-8f879ce773
  endpoint: http://127.0.0.1:38699
hub:
  endpoint: http://127.0.0.1:34723
clusters:
  main:
    namespace: t-8f879ce773
    gpu:
      cost_per_hour: 2.5
gateway:
  poll_s: 600
pipeline:
  poll_s: 0.5
  retry_minutes: 0
  max_parallel: 1
score:
  judge: http://127.0.0.1:37913
  min_samples: 10
  target_standard_error: 0.3
evaluation:
  judge:
    url: http://127.0.0.1:35429
    model: arbiter
leaderboard:
  min_battles: 10
retirement:
  keep_best: 1
  battle_budget: 30
