name: Paddock publish
description: Publishes stored weights on the Hub. It reads HF_TOKEN and AWS_* from the environment.
inputs:
  token:
    description: Needs contents, pull-requests, statuses and deployments to write.
    default: ${{ github.token }}
  ids:
    description: The versions of one leg, as the plan action gave them.
    required: true
runs:
  using: node24
  main: ../../dist/actions/publish.js
