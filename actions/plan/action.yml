name: Paddock plan
description: Commits what the merged files ask for, claims the work and checks it. It reads HF_TOKEN and AWS_* from the environment.
inputs:
  token:
    description: Needs contents, pull-requests, statuses and deployments to write, and actions to read.
    default: ${{ github.token }}
  request:
    description: sync, retry, redeploy or resubmit.
    default: sync
  targets:
    description: The ids or files of a retry, a redeploy or a resubmit, between spaces or commas.
  confirm:
    description: "true allows a teardown of more than five services and more than half of those live."
    default: "false"
  dry-run:
    description: "true shows the plan and changes nothing."
    default: "false"
outputs:
  active:
    description: "true where the other jobs should run: there is a cluster, and it is no dry run."
  legs:
    description: A JSON list of {ids, upload, publish}, one for each set of weights that has work.
  score:
    description: "true where a version awaits its score, or may once the legs are done."
  max-parallel:
    description: pipeline.max_parallel of paddock.yaml.
  upload-runner:
    description: runners.upload of paddock.yaml, as JSON.
  cluster-runner:
    description: runners.cluster of paddock.yaml, as JSON.
runs:
  using: node24
  main: ../../dist/actions/plan.js
