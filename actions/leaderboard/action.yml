name: Paddock leaderboard
description: Rates the battles, retires the losers and commits the leaderboard. It reads AWS_*, and KUBECONFIG or KUBECONFIG_TEXT, from the environment.
inputs:
  token:
    description: Needs write access to contents, pull-requests, statuses and deployments.
    default: ${{ github.token }}
runs:
  using: node24
  main: ../../dist/actions/leaderboard.js
