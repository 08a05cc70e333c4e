name: Paddock plan
description: Updates the records to match the merged files, claims the work and checks new versions. It reads HF_TOKEN and AWS_* from the environment.
inputs:
  token:
    description: Needs write access to contents, pull-requests, statuses and deployments, and read access to actions.
    default: ${{ github.token }}
  request:
    description: sync, retry, redeploy, resubmit, evaluate or wake.
    default: sync
  targets:
    description: The ids, names or files of a request other than sync, separated by spaces or commas. A redeploy also takes all, folders and globs.
  confirm:
    description: "true allows a teardown of more than five services that are also more than half of the live ones."
    default: "false"
  dry-run:
    description: "true shows the plan and changes nothing."
    default: "false"
outputs:
  active:
    description: "true if the other jobs should run: a cluster is configured, and this is not a dry run."
  legs:
    description: The job matrix, a JSON list with one {ids, upload, parts, publish} for each set of weights that has work.
  score:
    description: "true if a version needs scoring, or may need it after the matrix jobs."
  max-parallel:
    description: pipeline.max_parallel of paddock.yaml.
  upload-runner:
    description: runners.upload of paddock.yaml, as JSON.
  cluster-runner:
    description: runners.cluster of paddock.yaml, as JSON.
runs:
  using: node24
  main: ../../dist/actions/plan.js
