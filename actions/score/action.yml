name: Paddock score
description: Gives each deployed version its family-friendly score. It reads HF_TOKEN, AWS_*, PADDOCK_JUDGE_KEY, and KUBECONFIG or KUBECONFIG_TEXT, from the environment.
inputs:
  token:
    description: Needs write access to contents, pull-requests, statuses, deployments and actions.
    default: ${{ github.token }}
  workflow:
    description: The workflow file to dispatch if a scored version has gone idle, and another can use its GPUs.
    default: sync.yml
runs:
  using: node24
  main: ../../dist/actions/score.js
