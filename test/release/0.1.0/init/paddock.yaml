# yaml-language-server: $schema=schemas/settings.schema.json
# Nothing is deployed until a cluster is named. `paddock doctor` tries what is set here.

# store: s3://my-bucket/weights
# clusters:
#   h100:
#     gpu: { memory_gib: 80, cost_per_hour: 2.5 }
# policy:
#   max_gpus: 16

# The names in cluster/runners/, or the labels of your own runners.
runners: { upload: paddock-upload, cluster: paddock-cluster }
