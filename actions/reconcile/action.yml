name: Paddock reconcile
description: Deletes torn-down services, repairs drift and probes live endpoints. It reads KUBECONFIG or KUBECONFIG_TEXT from the environment.
inputs:
  token:
    description: Needs write access to contents, pull-requests, statuses and deployments.
    default: ${{ github.token }}
  confirm:
    description: "true allows a teardown of more than five services that are also more than half of the live ones."
    default: "false"
  gc:
    description: "true also deletes unused weights, with AWS_* from the environment."
    default: "false"
outputs:
  findings:
    description: A JSON list of the problems found, such as services that are down or stuck.
runs:
  using: node24
  main: ../../dist/actions/reconcile.js
