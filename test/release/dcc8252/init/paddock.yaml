# yaml-language-server: $schema=schemas/settings.schema.json
# Nothing is deployed until a cluster is configured. `paddock init --store URL` does that, and `paddock doctor` tests it.

# store: s3://my-bucket/weights
# clusters:
#   h100:
#     gpu: { memory_gib: 80, cost_per_hour: 2.5 }
# policy:
#   max_gpus: 16

# Runner labels for each kind of job: the scale sets in cluster/runners/, or the labels of your own runners.
runners: { upload: paddock-cluster, cluster: paddock-cluster }
