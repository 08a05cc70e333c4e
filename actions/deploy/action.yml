name: Paddock deploy
description: Starts services and stresses them in turn. It reads HF_TOKEN, AWS_*, and KUBECONFIG or KUBECONFIG_TEXT, from the environment.
inputs:
  token:
    description: Needs contents, pull-requests, statuses and deployments to write.
    default: ${{ github.token }}
  ids:
    description: The versions of one leg, as the plan action gave them.
    required: true
runs:
  using: node24
  main: ../../dist/actions/deploy.js
