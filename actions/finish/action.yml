name: Paddock finish
description: Releases this run's claims, completes its reports, and starts another run if work is left.
inputs:
  token:
    description: Needs write access to contents, pull-requests, statuses, deployments, issues and actions.
    default: ${{ github.token }}
  workflow:
    description: The workflow file to dispatch if work is left.
    default: sync.yml
  alert:
    description: "true opens, edits or closes the alert issue for the operator."
    default: "false"
  findings:
    description: The output of the reconcile action. Empty means that it did not finish.
  ranking:
    description: The result of the leaderboard job, if the run has one.
runs:
  using: node24
  main: ../../dist/actions/finish.js
