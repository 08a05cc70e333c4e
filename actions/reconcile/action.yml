name: Paddock reconcile
description: Deletes what is torn down, repairs drift and probes live endpoints. It reads KUBECONFIG or KUBECONFIG_TEXT from the environment.
inputs:
  token:
    description: Needs contents, pull-requests, statuses and deployments to write.
    default: ${{ github.token }}
  confirm:
    description: "true allows a teardown of more than five services and more than half of those live."
    default: "false"
  gc:
    description: "true also deletes unused weights, with AWS_* from the environment."
    default: "false"
outputs:
  findings:
    description: A JSON list of what is dead or stuck in the clusters.
runs:
  using: node24
  main: ../../dist/actions/reconcile.js
