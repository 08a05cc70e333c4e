name: Paddock finish
description: Ends the claims of this run, completes its reports, and starts another run where work is left.
inputs:
  token:
    description: Needs contents, pull-requests, statuses, deployments, issues and actions to write.
    default: ${{ github.token }}
  workflow:
    description: The file of the workflow to dispatch where work is left.
    default: sync.yml
  alert:
    description: "true opens, edits or closes the operator's issue."
    default: "false"
  findings:
    description: The output of the reconcile action. Empty means that it did not finish.
  ranking:
    description: The result of the leaderboard job, where the run has one.
runs:
  using: node24
  main: ../../dist/actions/finish.js
