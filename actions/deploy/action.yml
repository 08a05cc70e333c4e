name: Paddock deploy
description: Deploys, stresses and evaluates versions, one at a time. It reads HF_TOKEN, AWS_*, PADDOCK_JUDGE_KEY, and KUBECONFIG or KUBECONFIG_TEXT, from the environment.
inputs:
  token:
    description: Needs write access to contents, pull-requests, statuses and deployments.
    default: ${{ github.token }}
  ids:
    description: The version ids of one matrix job, from the plan action's legs output.
    required: true
runs:
  using: node24
  main: ../../dist/actions/deploy.js
